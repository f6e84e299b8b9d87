"""A list comprehension of run-time length, as the rows of an array.

np.array([f(row) for row in x])    ->  generate(len(x), i -> f(x[i]))
"""

from collections.abc import Callable, Iterable
from typing import Any

from fissile.ir.errors import Unsupported
from fissile.language.conversion.sequences import Indexed, indexed
from fissile.language.conversion.snapshot import Snapshot
from fissile.language.conversion.unrolling import unrolled
from fissile.language.indices import checked_shape
from fissile.language.notation import METHODS
from fissile.language.operands import Deferred
from fissile.language.trace.scope import mistake
from fissile.language.trace.tabulate import tabulate
from fissile.language.values import Acc, Exp


class Rows(Indexed, Deferred):
    """A list of run-time length. It can be indexed, looped over, and given to NumPy's functions."""

    def __init__(self, array: Acc) -> None:
        super().__init__(array.shape[0], array.__getitem__)
        self._array = array

    def _payload(self) -> Acc:
        return self._array

    def __getitem__(self, key: Any) -> Any:
        return Rows(self._array[key].copy()) if isinstance(key, slice) else self._array[key]

    def _refuse(self, *args: Any) -> Any:
        message = "a list of run-time length cannot be changed or joined: make an np.array of it"
        raise mistake(Unsupported, message)

    append = extend = insert = pop = sort = reverse = _refuse
    __add__ = __radd__ = __mul__ = __rmul__ = __setitem__ = _refuse


def as_given(value: Any) -> Any:
    """`value`, with an array in place of each list of run-time length in it."""
    if type(value) in (list, tuple) and any(isinstance(item, Rows) for item in value):
        return type(value)(map(as_given, value))
    return value._payload() if isinstance(value, Rows) else value


def listed(items: Any) -> Any:
    """What a comprehension visits, where Python runs it."""
    return unrolled((indexed(items) if isinstance(items, Acc) else None) or items)


def mapped(items: Any, comprehension: Callable[[Iterable[Any]], list[Any]]) -> Any:
    """`comprehension(items)`, which makes one element of each item."""
    sequence = indexed(items)
    if sequence is None or isinstance(sequence.length, int):
        return comprehension(listed(items))

    def element(position: Exp) -> Any:
        with Snapshot(comprehension) as snapshot:
            (made,) = comprehension([sequence.item(position)])
            if snapshot.changes():
                message = "a comprehension of run-time length cannot assign: use a `for` statement"
                raise mistake(Unsupported, message)
        return METHODS["asarray"](as_given(made))

    shape = checked_shape(sequence.length)
    return Rows(tabulate(shape, lambda at: element(Exp(at[0], weak=True))))
