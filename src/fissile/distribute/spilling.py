"""Room on the host for arrays that are filled piece by piece: reused blocks, or temporary files."""

import itertools
import math
import mmap
import os
import shutil
import tempfile
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fissile.diagnostics import units
from fissile.ir.contents import aligned_empty
from fissile.ir.types import U8, DType
from fissile.runtime import devices

#: Page faults on a fresh block of these sizes can cost more than the kernel that fills it.
#: All the spare ones together are no larger than the largest.
_REUSED = range(1 << 20, 1 << 29)
_spare: deque[NDArray[Any]] = deque(maxlen=4)
#: Blocks begin at different places in a page, or loads from one would wait for stores to another.
_STAGGER, _turns = 13 * 64, itertools.count(1)


def host_array(shape: tuple[int, ...], dtype: DType, room: float = math.inf) -> NDArray[Any]:
    """A new array, which lies in a file if it has more bytes than `room`, or than fit the host."""
    size = dtype.itemsize * math.prod(shape)
    if size > min(room, devices.CPU.memory // 2):
        return np.ndarray(shape, dtype, _mapped(size))
    if size not in _REUSED:
        return aligned_empty(shape, dtype)
    block = _block(size)
    # Through a memoryview, `owner` and not `block` becomes the base of every view.
    owner = np.asarray(block.data)
    weakref.finalize(owner, _keep, block).atexit = False
    return owner.view(dtype).reshape(shape)


def can_keep(size: float) -> bool:
    return size <= devices.CPU.memory or size <= shutil.disk_usage(tempfile.gettempdir()).free


def _keep(block: NDArray[Any]) -> None:
    _spare.append(block)
    with suppress(IndexError):
        while sum([each.size for each in _spare.copy()]) > _REUSED.stop:
            _spare.popleft()


def _block(size: int) -> NDArray[Any]:
    with suppress(IndexError):
        for _ in range(len(_spare)):
            if (block := _spare.popleft()).size == size:
                return block
            _spare.append(block)
    block = aligned_empty((size + 2 * mmap.PAGESIZE,), U8)
    start = (next(_turns) * _STAGGER - block.ctypes.data) % mmap.PAGESIZE
    return block[start : start + size]


def _mapped(size: int) -> mmap.mmap:
    folder = tempfile.gettempdir()
    try:
        if size > shutil.disk_usage(folder).free:
            raise OSError("too little space is free")
        with tempfile.TemporaryFile(prefix="fissile-") as file:
            file.truncate(size)
            if hasattr(os, "posix_fallocate"):  # or else a full disk would be a signal, later
                os.posix_fallocate(file.fileno(), 0, size)
            return mmap.mmap(file.fileno(), size)
    except OSError as error:
        message = f"cannot allocate {units.exact_size(size)} in memory or in {folder}: {error}"
        raise MemoryError(message) from None
