"""Gives one real object for an array or a container that a host call has kept, each time it leaves.

    for _ in range(n):
        self.u = step(self.u)
        self.history.append(self.u)     # afterwards, `self.u is self.history[-1]`

Each leaves the program with its identity. None can change once it is kept, so the first will do.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fissile.ir.errors import Unsupported
from fissile.language.mutation.origins import LOST_VIEW

_LOST = (
    "a view of an array that a host call has kept leaves the branch or the loop which made that "
    "array, and then the call: bind a `.copy()` of the view"
)


class Kept:
    """What the host calls of one run have kept."""

    def __init__(self) -> None:
        self._objects: dict[int, Callable[[], Any]] = {}
        #: The identities of those that have left last, by their `id`.
        self._leaving: dict[int, int] = {}

    @staticmethod
    def of(table: list[Any]) -> "Kept":
        """It is the first of a run's objects on the host."""
        found: Kept = table[0] or Kept()
        table[0] = found
        return found

    def renewed(self) -> "Kept":
        self._leaving.clear()
        return self

    def original(self, identity: Any, copy: Any) -> Any:
        if (identity := int(identity)) == LOST_VIEW:
            raise Unsupported(_LOST)
        found = self._objects[identity]() if identity in self._objects else None
        found = copy if found is None else found
        self._leaving[id(found)] = identity
        return found

    def arrays(self, identities: Sequence[Any], copies: Sequence[Any]) -> list[Any]:
        """The `original` of each. A view has None for its identity, and moves with its base."""
        found = [x if key is None else self.original(key, x) for key, x in zip(identities, copies)]
        moved = [(old, new) for old, new in zip(copies, found) if old is not new]
        for at, copy in enumerate(copies):
            for old, new in moved if found[at] is copy else ():
                if np.may_share_memory(copy, old):
                    offset = copy.ctypes.data - old.ctypes.data
                    found[at] = np.ndarray(copy.shape, copy.dtype, new, offset, copy.strides)
        return found

    def keep(self, value: Any, first: Callable[[], Any]) -> None:
        """`value` has just left. `first` gives what was kept in its place by the first run."""
        if id(value) in self._leaving:
            self._objects[self._leaving[id(value)]] = first


def held(value: Any) -> Callable[[], Any]:
    """An array that nothing else holds cannot be told from a copy."""
    return weakref.ref(value) if isinstance(value, np.ndarray) else lambda: value
