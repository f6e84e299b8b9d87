"""Page-locked memory on the host, which a card can copy while it computes.

Locking pages is slow, so the memory of a dead array is kept for the next. It is the process's own
private memory, registered with the driver, so a forked child gets its copy of it as of any array.
"""

import mmap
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


class _Block:
    def __init__(self, size: int) -> None:
        private = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
        self.size, self.pages = size, mmap.mmap(-1, size, **private)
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

    def take(self, size: int) -> NDArray[np.uint8] | None:
        """None if no more can be locked."""
        step = max(mmap.PAGESIZE, 1 << max(0, size.bit_length() - 3))  # wastes a fifth at most
        with self._lock:
            block = self._find(-(-size // step) * step)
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

    def _find(self, size: int) -> _Block | None:
        self._collect()
        if block := next((each for each in reversed(self._idle) if each.size == size), None):
            self._idle.remove(block)
            return block
        if size <= self.limit:
            self.trim(self.limit - size)
        if self.locked + size > self.limit:
            return None
        try:
            block = _Block(size)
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
