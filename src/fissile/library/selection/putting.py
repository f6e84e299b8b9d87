"""NumPy's functions that write at positions or under a mask, and `choose`."""

from typing import Any

import numpy as np

from fissile.ir.array import build
from fissile.ir.array.build import ZERO, prim
from fissile.ir.types import BOOL, I64
from fissile.language.indices import checked_axis
from fissile.language.memory.places import remap
from fissile.language.mutation.views import reshape_node
from fissile.language.operands import operand
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc
from fissile.library.argument_checks import demand, with_kind
from fissile.library.arrays import as_array, one_of, require_castable
from fissile.library.creation.constructors import asarray
from fissile.library.creation.ranges import arange
from fissile.library.elementwise.elements import alike, astype, where, wrapped_integers
from fissile.library.elementwise.ufuncs import maximum, minimum
from fissile.library.indexing import assignment, overlap
from fissile.library.indexing.flat import Flat
from fissile.library.reductions import basic
from fissile.library.selection.taking import take_along_axis
from fissile.library.shape.manipulation import broadcast_arrays, expand_dims, flatten

__all__ = ["choose", "place", "put", "put_along_axis", "putmask"]


def _in_range(indices: Any, count: Any, mode: str) -> Any:
    positions = astype(with_kind(indices, "biu", "the indices"), I64)
    if one_of(mode, "mode", "raise", "wrap", "clip") == "raise":
        return positions
    return positions % count if mode == "wrap" else maximum(minimum(positions, count - 1), 0)


def put(a: Any, /, ind: Any, v: Any, mode: str = "raise") -> None:
    """`a.flat[ind] = v`. An index out of range is an error, unless `mode` is "wrap" or "clip"."""
    target = assignment.destination(a)
    Flat(target)[flatten(_in_range(ind, target.size, mode))] = v


def _flags(mask: Any, target: Acc) -> Any:
    flags = astype(flatten(mask), BOOL)
    demand(
        flags.size == target.size,
        "the mask has {} items, but the array has {}",
        flags.size,
        target.size,
    )
    return Acc(reshape_node(flags.node, (build.size(target.extents),)))


def _require_safe(values: Any, target: Acc) -> None:
    if isinstance(values, np.ndarray) or (isinstance(values, Acc) and not values.is_scalar):
        require_castable(values.dtype, target.dtype, "safe")


@scope.one_operation()
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    """`a.flat[k] = values[k % len(values)]`, wherever `mask.flat[k]` holds."""
    target = assignment.destination(a)
    given = operand(assignment.listed_as(values, target.dtype))
    _require_safe(values, target)
    flags, items = _flags(mask, target), Flat(target)
    if isinstance(given, Acc) and given.ndim:
        row = assignment.stored_as(flatten(given), target.dtype)
        (count,), (length,) = row.shape, items.extents
        used = prim("select", prim("less", ZERO, count), length, ZERO)
        given = Acc(remap(row, (used,), lambda at: [prim("remainder", at[0], count)]))
        items[: given.size] = where(flags[: given.size], given, items[: given.size])
    else:
        items[flags] = given


@scope.one_operation()
def place(arr: Any, mask: Any, vals: Any) -> None:
    """Puts `vals` in order, repeated as needed, wherever `mask` holds."""
    target = assignment.destination(arr)
    _require_safe(vals, target)
    overlap.require_apart(target.place, vals, "place")
    flags, values = _flags(mask, target), flatten(asarray(vals, target.dtype))
    demand((values.size > 0) | ~basic.any(flags), "there are no values to insert")
    Flat(target)[flags] = values


def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    """Writes `values` into each row of `arr` along `axis`, at the matching row of `indices`."""
    target, positions = assignment.destination(arr), as_array(indices)
    target = Acc.of(Flat(target).place) if axis is None else target
    along = checked_axis(axis or 0, target.ndim)
    if positions.dtype.kind not in "iu":
        raise mistake(IndexError, f"`indices` must hold integers, not {positions.dtype}")
    if positions.ndim != target.ndim:
        message = f"`indices` must have {target.ndim} axes like the array, not {positions.ndim}"
        raise mistake(ValueError, message)
    axes = range(target.ndim)
    key = [expand_dims(arange(target.shape[k]), [j for j in axes if j != k]) for k in axes]
    key[along] = positions
    target[tuple(key)] = values


@scope.one_operation()
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    """For each element, that of the choice which `a` numbers. They all broadcast together."""
    is_list = isinstance(choices, list | tuple)
    count = len(choices) if is_list else as_array(choices).shape[0]
    numbers = _in_range(a, count, mode)
    demand(basic.sum((numbers < 0) | (numbers >= count)) == 0, "there is no such choice")
    if is_list:
        choices = alike(wrapped_integers(list(choices)))
        result = where(numbers == 0, choices[0], choices[-1])
        for k, choice in enumerate(choices[1:-1], 1):
            result = where(numbers == k, choice, result)
    else:
        rows = as_array(choices)
        rows = rows[:, *[None] * (numbers.ndim + 1 - rows.ndim)]
        numbers = broadcast_arrays(numbers, rows[0])[0]
        result = take_along_axis(rows, numbers[None], 0)[0].copy()
    return assignment.deliver(result, out, "unsafe")
