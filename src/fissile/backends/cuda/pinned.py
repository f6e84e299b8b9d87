"""Page-locked memory on the host, which a card can copy while it computes.

Locking pages is slow, so the memory of a dead array is kept for the next.

After a `fork`, a write to a private page moves the writer to a copy, while the card goes on using
the old page. Linux avoids that from 5.9 on, by giving the child the copy of a locked page, but not
for WSL's GPU driver. So our own buffers are shared pages, which never move. An array for the user
must be private, and is locked only where that is safe.
"""

import mmap
import os
import platform
import re
import threading
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
from cuda.bindings import driver as cu
from numpy.typing import NDArray

from fissile.backends.cuda.calls import SUCCESS
from fissile.backends.host.os import resources

#: Of the host's memory: the most that is ever locked.
_SHARE = 1 / 8


def survives_fork() -> bool:
    """Whether private pages stay where the card expects them when the process forks."""
    if not hasattr(os, "fork"):
        return True
    release = platform.release()
    version = tuple(map(int, re.findall(r"\d+", release)[:2]))
    return (
        version >= (5, 9) and "microsoft" not in release.lower() and not os.path.exists("/dev/dxg")
    )


class _Block:
    def __init__(self, size: int, is_private: bool) -> None:
        how = {"flags": mmap.MAP_PRIVATE} if is_private and hasattr(mmap, "MAP_PRIVATE") else {}
        self.size, self.is_private, self.pages = size, is_private, mmap.mmap(-1, size, **how)
        self.address = np.frombuffer(self.pages, np.uint8).ctypes.data


class _Loan:
    """The base of the arrays that use a block."""

    def __init__(self, block: _Block, size: int) -> None:
        self.block, data = block, (block.address, False)
        self.__array_interface__ = {"version": 3, "data": data, "typestr": "|u1", "shape": (size,)}


class Pinned:
    """Its methods need some card's context. The memory serves every card."""

    def __init__(self, limit: int) -> None:
        self.limit, self.locked = limit, 0
        self._lock = threading.RLock()
        #: Oldest first.
        self._idle: list[_Block] = []
        #: The garbage collector adds to it, at any moment.
        self._returned: deque[_Block] = deque()

    def take(self, size: int, is_private: bool = False) -> NDArray[np.uint8] | None:
        """None if it cannot be locked. A forked child has its own copy of what `is_private`."""
        if is_private and not survives_fork():
            return None
        step = max(mmap.PAGESIZE, 1 << max(0, size.bit_length() - 3))  # wastes a fifth at most
        with self._lock:
            block = self._find(-(-size // step) * step, is_private)
        if block is None:
            return None
        loan = _Loan(block, size)
        weakref.finalize(loan, self._returned.append, block).atexit = False
        return np.asarray(loan)

    def trim(self, wanted: int = 0) -> None:
        """Unlocks idle memory until at most `wanted` bytes are locked."""
        with self._lock:
            self._collect()
            while self._idle and self.locked > wanted:
                block = self._idle.pop(0)
                cu.cuMemHostUnregister(block.address)
                self.locked -= block.size

    def _collect(self) -> None:
        while self._returned:
            self._idle.append(self._returned.popleft())

    def _find(self, size: int, is_private: bool) -> _Block | None:
        self._collect()
        fitting = (b for b in reversed(self._idle) if (b.size, b.is_private) == (size, is_private))
        if block := next(fitting, None):
            self._idle.remove(block)
            return block
        if size <= self.limit:
            self.trim(self.limit - size)
        if self.locked + size > self.limit:
            return None
        try:
            block = _Block(size, is_private)
        except OSError:
            return None
        flags = cu.CU_MEMHOSTREGISTER_PORTABLE | cu.CU_MEMHOSTREGISTER_DEVICEMAP
        if cu.cuMemHostRegister(block.address, size, flags)[0] != SUCCESS:
            return None
        with suppress(AttributeError, OSError):
            block.pages.madvise(mmap.MADV_DOFORK)  # whatever the driver has asked for
        self.locked += size
        return block


def is_pinned(data: Any) -> bool:
    while isinstance(data, np.ndarray):
        data = data.base
    return isinstance(data, _Loan)


PINNED = Pinned(int(resources.memory() * _SHARE))
