"""The compensation that `sum` gives Python's floats from Python 3.12 on, by Neumaier's method."""

import sys
from typing import Any

from fissile.ir.types import F64, I64
from fissile.language.control.branching import choose, test
from fissile.language.numbers.unions import types_of
from fissile.language.operands import WEAK_TYPES, Type
from fissile.language.trace.state import current
from fissile.language.union_dispatch import computed_for_each
from fissile.language.values import Exp

_FLOAT = Type(F64, weak=True)
#: The items that are compensated, once the total is a float.
_ITEMS = {_FLOAT, Type(I64, weak=True)} if sys.version_info >= (3, 14) else {_FLOAT}


def is_compensated() -> bool:
    """A derivative would gain nothing from the error terms, which cancel."""
    return sys.version_info >= (3, 12) and not (current.fast_math or current.derivatives)


def _types(value: Any) -> set[Type]:
    return set(types_of(value)) if isinstance(value, Exp) or type(value) in WEAK_TYPES else set()


def _rounding_error(total: Any, item: Any) -> Any:
    """That of `total + item`, by Knuth's two-sum, which needs no comparison."""
    if _types(total) != {_FLOAT} or not _types(item) <= _ITEMS:
        return 0.0
    taken = (rounded := total + item) - total
    return (total - (rounded - taken)) + (item - taken)


def compensation(lost: Any, total: Any, item: Any) -> Any:
    """What rounding has `lost`, once `item` has been added to `total`."""
    if not (is_compensated() and _FLOAT in _types(total) and _types(item) & _ITEMS):
        return lost
    return lost + computed_for_each(_rounding_error, total, item)


def compensated(total: Any, lost: Any) -> Any:
    """An infinite total stays so, though its error is NaN."""
    if (type(lost) is float and not lost) or not _types(total):
        return total
    finite = choose(test(lost - lost == 0), lambda: lost, lambda: 0.0)

    def corrected(each: Any) -> Any:
        return each + finite if {x.dtype for x in _types(each)} == {F64} else each

    return computed_for_each(corrected, total)
