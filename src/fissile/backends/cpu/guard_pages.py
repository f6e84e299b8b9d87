"""The arguments of a call under FISSILE_GUARD: copies between pages that cannot be touched."""

import ctypes
import mmap
import sys
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from fissile.backends.host.memory.guard_pages import POISON

_PAGE = mmap.PAGESIZE


def _protect(pages: NDArray[np.uint8], readable: bool) -> None:
    start, size = ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(pages.size)
    if sys.platform == "win32":
        access, old = 0x2 if readable else 0x1, ctypes.c_uint32()  # PAGE_READONLY, PAGE_NOACCESS
        is_done = ctypes.WinDLL("kernel32").VirtualProtect(start, size, access, ctypes.byref(old))
    else:
        is_done = not ctypes.CDLL(None).mprotect(start, size, mmap.PROT_READ * readable)
    if pages.size and not is_done:
        raise OSError("FISSILE_GUARD could not protect a page")


def fenced(x: NDArray[Any], at_end: bool, writeable: bool = True) -> NDArray[Any]:
    """A copy with the same strides and poison in their gaps, which touches one of its fences."""
    low, high = byte_bounds(x) if x.size else (x.ctypes.data,) * 2
    room = high - low + (low - high) % _PAGE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * _PAGE, access=mmap.ACCESS_COPY), np.uint8)
    memory[_PAGE:-_PAGE] = POISON
    first = _PAGE + (room - (high - low)) * at_end + (x.ctypes.data - low)
    copy = np.ndarray(x.shape, x.dtype, memory, first, x.strides)
    copy[...] = x
    _protect(memory[:_PAGE], False)
    _protect(memory[-_PAGE:], False)
    if not writeable:
        _protect(memory[_PAGE:-_PAGE], True)
    return copy


def call_fenced(
    call: Callable[[Sequence[Any]], list[Any]], args: Sequence[Any], written: Container[int]
) -> list[Any]:
    """The sizes decide which fence each copy touches, so that a fault can be repeated."""
    copies = [
        fenced(x, (x.size + place) % 3 > 0, place in written) if x.ndim else x
        for place, x in enumerate(args)
    ]
    try:
        return call(copies)
    finally:
        for place, (x, copy) in enumerate(zip(args, copies)):
            if place in written:
                x[...] = copy
