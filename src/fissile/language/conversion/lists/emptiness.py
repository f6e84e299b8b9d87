"""To NumPy an empty list is a vector of `float64`, whatever its items would have been.

np.array([k for k in ks if keep[k]])   ->  int64, with a check that there is an item;
                                           once that has failed, a branch with np.array([])
"""

from collections.abc import Callable, Iterator
from typing import Any

from fissile.ir.array.build import ZERO, prim
from fissile.ir.errors import Unsupported
from fissile.ir.types import F64
from fissile.language.control.branching import choose, test
from fissile.language.control.sequences import Range
from fissile.language.conversion.lists import items
from fissile.language.conversion.lists.exports import element_types
from fissile.language.conversion.lists.objects import Tuple
from fissile.language.notation import METHODS
from fissile.language.operands import node_of
from fissile.language.trace import checks
from fissile.language.trace.state import current
from fissile.language.union_dispatch import replaced
from fissile.language.values import Traced

_EMPTY_ROWS = (
    "NumPy gives lists of empty lists a type and a rank of their own: "
    "make the array with np.zeros, and fill it"
)


def has_items(length: Any) -> bool | None:
    """Whether the trace may take `length` for positive, or for zero. None if it must branch."""
    if current.world is None:
        return True
    is_positive = prim("less", ZERO, node_of(length))
    found: bool | None = current.failures.speculate(is_positive, "this list has items")
    return found


def is_typical(held: Tuple | Range, is_converted: bool = False) -> bool:
    """Whether an array of none of its items is what NumPy makes of `[]`."""
    if isinstance(held, Range):
        return is_converted
    item = items.probe(held.family)[0] if held.family.item else 0.0
    is_number = isinstance(item, int | float | complex | Traced) and not getattr(item, "ndim", 0)
    return is_number and (is_converted or element_types(item) == {F64})


def _lists(value: Any) -> Iterator[Tuple | Range]:
    if isinstance(value, Tuple | Range):
        yield value
    for part in value if type(value) in (list, tuple) else ():
        yield from _lists(part)


def _require_full_rows(held: Tuple, is_converted: bool) -> None:
    """An array is rectangular, so its first row tells."""
    row = items.probe(held.family)[0]
    if isinstance(row, Tuple) and not is_typical(row, is_converted):
        first = held[0]
        checks.require(prim("less", ZERO, node_of(first.length)), Unsupported, _EMPTY_ROWS)
        _require_full_rows(first, is_converted)


def given_to_numpy(
    args: tuple[Any, ...],
    full: Callable[..., Any],
    again: Callable[..., Any],
    is_converted: bool = False,
) -> Any:
    """`full(*args)`; or `again`, with Python's own empty list for a run-time one that is empty.

    `is_converted` says that the call names the type of the items.
    """

    def from_(lists: list[Tuple | Range]) -> Any:
        if not lists:
            return full(*args)
        held, *others = lists

        def with_items() -> Any:
            if isinstance(held, Tuple):
                _require_full_rows(held, is_converted)
            return from_(others)

        has_any = has_items(held.length)
        condition = test(held) if has_any is None else has_any
        empty: Any = () if held.cls is tuple else []
        return choose(condition, with_items, lambda: again(*replaced(args, held, empty)))

    found = [x for x in _lists(args) if not is_typical(x, is_converted)]
    return from_(found if current.world is not None else [])


METHODS["given to numpy"] = given_to_numpy
