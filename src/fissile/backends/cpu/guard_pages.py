"""The arguments of a call under FISSILE_GUARD: copies between pages that cannot be touched."""

import ctypes
import mmap
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from fissile.backends.host.memory.guard_pages import POISON

_PAGE = mmap.PAGESIZE


def _protect(pages: NDArray[np.uint8], access: int) -> None:
    start, size = ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(pages.size)
    if ctypes.CDLL(None, use_errno=True).mprotect(start, size, access):
        raise OSError(ctypes.get_errno(), "FISSILE_GUARD could not protect a page")


def fenced(x: NDArray[Any], at_end: bool, writeable: bool = True) -> NDArray[Any]:
    """A copy with the same strides and poison in their gaps, which touches one of its fences."""
    low, high = byte_bounds(x) if x.size else (x.ctypes.data,) * 2
    room = high - low + (low - high) % _PAGE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * _PAGE, mmap.MAP_PRIVATE), np.uint8)
    memory[_PAGE:-_PAGE] = POISON
    first = _PAGE + (room - (high - low)) * at_end + (x.ctypes.data - low)
    copy = np.ndarray(x.shape, x.dtype, memory, first, x.strides)
    copy[...] = x
    _protect(memory[:_PAGE], 0)
    _protect(memory[-_PAGE:], 0)
    if not writeable:
        _protect(memory[_PAGE:-_PAGE], mmap.PROT_READ)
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
