"""Inputs that share memory while one of them is written. Each is then a view of their one owner.

self.inner = self.u[1:-1]      # made outside
self.inner += 1                # the program takes `self.u` alone, and writes a window of it
"""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fissile.ir.types import ELEMENT_TYPES
from fissile.language.mutation.striding import may_overlap_itself

#: Whether strided arrays overlap is NP-hard. Past this effort they are taken to.
_EFFORT = 1 << 16


def overlap(first: Any, second: Any) -> bool:
    try:
        return bool(np.shares_memory(first, second, max_work=_EFFORT))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def owner_of(array: Any) -> NDArray[Any] | None:
    """The array of which `array` is a view that a program can follow, if there is one."""
    owner = getattr(array, "base", None)
    if not (type(array) is np.ndarray and type(owner) is np.ndarray and owner.ndim):
        return None
    is_plain = owner.flags.forc and owner.flags.writeable and owner.flags.aligned
    is_alike = owner.dtype == array.dtype and owner.dtype in ELEMENT_TYPES and array.flags.aligned
    return owner if is_plain and is_alike and not may_overlap_itself(array) else None


def placement(view: Any) -> Hashable:
    """All that a trace fixes about a view and its owner."""
    if (owner := owner_of(view)) is None:
        return None
    start = view.ctypes.data - owner.ctypes.data
    return start, view.shape, view.strides, view.flags.writeable, owner.shape, owner.strides


def entangled(arrays: Mapping[str, Any], written: Iterable[str]) -> set[str]:
    """The names of the views among `arrays` that must be written through their owners."""
    plain = {name: x for name, x in arrays.items() if type(x) is np.ndarray}
    views = {name for name, x in plain.items() if owner_of(x) is not None}
    found: set[str] = set()
    for target in plain.keys() & written:
        for other in plain if target in views else views:
            if plain[other] is not plain[target] and overlap(plain[target], plain[other]):
                found |= {target, other} & views
    return found
