"""Run-time checks for the program's own arrays that host calls have kept.

    totals[key] = np.zeros(3); totals[key] += x     # right: only the host has the array now
    history.append(u); history[-1].sort(); u[0]     # refused: the program would read its old items

The host has a copy of each. A host call may change that, unless the program goes on with its own.
"""

import weakref
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fissile.ir.errors import Line, Unsupported, at_line

_CHANGED = (
    "this assigns into an array that the function has made and stored, and still uses by another "
    "name: store a `.copy()` of it, or assign into it before you store it"
)


@dataclass(slots=True)
class _Loan:
    owner: weakref.ref[Any]
    is_in_use: bool = False
    is_changed: bool = False
    #: That of the change.
    line: Line | None = None


#: An array that a call is given, its bytes before the call, and its loan.
_Watched: TypeAlias = tuple[Any, bytes, _Loan]


def _owner(array: Any) -> Any:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


class Loans:
    """They last through restarts, since a trace may end before it has seen an array's next use."""

    def __init__(self) -> None:
        #: By the `id` of the array that owns the memory.
        self._loans: dict[int, _Loan] = {}

    def _find(self, owner: Any) -> _Loan | None:
        loan = self._loans.get(id(owner))
        return loan if loan is not None and loan.owner() is owner else None

    def note(self, array: Any, is_in_use: bool) -> None:
        """A call has kept `array`."""
        if (loan := self._find(owner := _owner(array))) is None:
            loan = self._loans[id(owner)] = _Loan(weakref.ref(owner))
        loan.is_in_use |= is_in_use
        _require_sound(loan)

    def among(self, function: Any, *given: Any) -> list[_Watched]:
        """What `compare` needs, for a call that is about to be made."""
        parts = [getattr(function, "__self__", None)]
        for each in given if self._loans else ():
            parts += each if type(each) is tuple else (each,)
        found = [(x, self._find(_owner(x))) for x in parts if isinstance(x, np.ndarray)]
        return [(x, x.tobytes(), loan) for x, loan in found if loan and not loan.is_changed]

    def compare(self, watched: list[_Watched], line: Line | None) -> None:
        for array, before, loan in watched:
            if array.tobytes() != before:
                loan.is_changed, loan.line = True, line
                _require_sound(loan)


def _require_sound(loan: _Loan) -> None:
    if loan.is_in_use and loan.is_changed:
        raise Unsupported(at_line(_CHANGED, loan.line))
