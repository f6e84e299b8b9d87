"""`x.at[index]`: updates that give a new array, and that combine repeated indices."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from fissile.ir.array import Lambda, build
from fissile.ir.types import DType
from fissile.language.broadcasting import require_stretchable
from fissile.language.operands import node_of, operand, type_of
from fissile.language.trace.scope import Scope, mistake
from fissile.language.values import Acc, Exp, new_array, wrap
from fissile.library.elementwise import ufuncs
from fissile.library.indexing import assignment, parsing
from fissile.library.indexing.reads import getitem

#: A value may be combined into an array whose kind is at least as high.
_LEVELS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def combine_at(x: Any, key: Any, value: Any, function: Callable[[Any, Any], Any]) -> None:
    """`x[key] = function(x[key], value)`, once for each time that `key` names an item.

    `function` must be associative and commutative.
    """
    target, given = assignment.destination(x), operand(value)
    dtype = type_of(given).dtype
    if _LEVELS[dtype.kind] > _LEVELS[target.dtype.kind]:
        message = f"cannot combine {dtype} values into an array of {target.dtype}"
        raise mistake(TypeError, f"{message}: convert one of them with astype")
    given = _comparable(given, function, target.dtype)
    combine = _combiner(function, target.dtype)
    picked = parsing.select(parsing.items_in(key), target.extents)
    values = assignment.stored_as(given, target.dtype)
    require_stretchable(values.shape, picked.shape)
    assignment.write(target.place, picked, values, combine)


def _comparable(value: Any, function: Any, dtype: DType) -> Any:
    """`value`, such that a cast to the narrower `dtype` cannot change what `function` picks."""
    own = type_of(value).dtype
    if function in (ufuncs.logical_and, ufuncs.logical_or, ufuncs.logical_xor):
        return value if own.kind == "b" else ufuncs.not_equal(value, 0)
    if own.kind not in "iu" or dtype.kind not in "iu" or np.can_cast(own, dtype):
        return value
    if function in (ufuncs.minimum, ufuncs.fmin):
        return ufuncs.minimum(value, min(np.iinfo(own).max, np.iinfo(dtype).max))
    if function in (ufuncs.maximum, ufuncs.fmax):
        return ufuncs.maximum(value, max(np.iinfo(own).min, np.iinfo(dtype).min))
    return value


def _combiner(function: Callable[[Any, Any], Any], dtype: DType) -> Lambda:
    new, old = build.var(dtype), build.var(dtype)
    with Scope("element", (new, old)) as body:
        return body.function([build.cast(node_of(function(Exp(new), Exp(old))), dtype)])


class At:
    """`x.at`, which awaits an index."""

    def __init__(self, x: Any) -> None:
        self._x = x

    def __getitem__(self, key: Any) -> "Indexed":
        return Indexed(self._x, key)


class Indexed:
    """`x.at[index]`. Each update returns a new array of the same type, and leaves `x` as it is."""

    def __init__(self, x: Any, key: Any) -> None:
        self._x, self._key = x, key

    def _changed(self, change: Callable[..., None], *args: Any) -> Any:
        result = self._copy()
        change(result, self._key, *args)
        return result if result.ndim else wrap(result.node)

    def _copy(self) -> Acc:
        return (
            copy.copy(self._x)
            if isinstance(self._x, Acc) and self._x.ndim
            else new_array(node_of(self._x))
        )

    def get(self) -> Any:
        """A copy of `x[index]`."""
        return getitem(self._copy(), self._key)

    def set(self, values: Any) -> Any:
        """`x` with `values` at the index. Of several writes to one item, the last wins."""
        return self._changed(assignment.setitem, values)

    def add(self, values: Any) -> Any:
        """`x` with `values` added at the index, once for each time that an item is named."""
        return self._changed(combine_at, values, ufuncs.add)

    def multiply(self, values: Any) -> Any:
        """`x` multiplied by `values` at the index, once for each time that an item is named."""
        return self._changed(combine_at, values, ufuncs.multiply)

    def min(self, values: Any) -> Any:
        """`x` with each indexed item lowered to the least of the `values` sent to it."""
        return self._changed(combine_at, values, ufuncs.minimum)

    def max(self, values: Any) -> Any:
        """`x` with each indexed item raised to the greatest of the `values` sent to it."""
        return self._changed(combine_at, values, ufuncs.maximum)
