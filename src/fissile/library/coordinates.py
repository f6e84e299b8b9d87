"""Arrays of positions, and conversions between flat positions and indices."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fissile.ir.array import build
from fissile.ir.array.build import unravel
from fissile.ir.types import I64
from fissile.language.indices import checked_shape
from fissile.language.operands import node_of
from fissile.language.ops.producers import map
from fissile.language.staging.tabulate import tabulate
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, Exp
from fissile.library.argument_checks import demand, with_kind
from fissile.library.arrays import as_array, known, one_of
from fissile.library.creation.constructors import zeros
from fissile.library.elementwise.elements import astype, where
from fissile.library.elementwise.ufuncs import maximum, minimum
from fissile.library.indexing import parsing
from fissile.library.reductions import basic
from fissile.library.shape.joining import stack
from fissile.library.shape.manipulation import broadcast_arrays
from fissile.library.sorting.searching import nonzero

__all__ = ["argwhere", "flatnonzero", "indices", "ravel_multi_index", "unravel_index"]


@scope.one_operation()
def indices(dimensions: Any, dtype: DTypeLike = int, sparse: bool = False) -> Any:
    """For each axis of the shape `dimensions`, the array of the indices along it."""
    known(sparse, "`sparse`")
    shape, grids = checked_shape(dimensions), []
    for axis in range(len(shape)):
        own = [n if k == axis or not sparse else build.ONE for k, n in enumerate(shape)]
        grids.append(tabulate(tuple(own), lambda at, k=axis: astype(Exp(at[k]), dtype)))  # type: ignore[misc]
    return tuple(grids) if sparse else stack(grids) if grids else zeros(0, dtype=dtype)


def _demand_below(positions: Any, size: Exp, what: str) -> None:
    """It checks all of `positions`, also those that no result needs."""
    is_bad = (positions < 0) | (positions >= size)
    shown = positions
    if positions.ndim:
        shown = basic.max(where(is_bad, positions, np.iinfo(I64).min), initial=np.iinfo(I64).min)
        is_bad = basic.any(is_bad)
    demand(~is_bad, f"index {{}} is out of bounds for {what} of size {{}}", shown, size)


@scope.one_operation()
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Any, ...]:
    """The indices into `shape` of the flat positions `indices`, in the order "C" or "F"."""
    step = 1 if one_of(order, "order", "C", "F") == "C" else -1
    extents = checked_shape(shape)[::step]
    size = Exp(build.size(extents))

    def split(position: Any) -> tuple[Any, ...]:
        return tuple([Exp(index) for index in unravel(position.node, extents)][::step])

    positions = astype(with_kind(indices, "biu", "`indices`"), I64)
    if positions.ndim and not extents:
        raise mistake(ValueError, "a shape with no axes takes one position, not an array")
    _demand_below(positions, size, "an array")
    return tuple(map(split, positions)) if extents else split(positions)


@scope.one_operation()
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    """The flat positions of indices into the shape `dims`. `mode` is "raise", "wrap" or "clip"."""
    step = 1 if one_of(order, "order", "C", "F") == "C" else -1
    extents = [Exp(extent) for extent in checked_shape(dims)]
    given = [astype(with_kind(index, "biu", "an index"), I64) for index in multi_index]
    modes = mode if isinstance(mode, tuple | list) else [mode] * len(extents)
    if not len(given) == len(modes) == len(extents):
        raise mistake(ValueError, f"give an index and a mode for each of {len(extents)} axes")

    given = list(broadcast_arrays(*given)) if len(given) > 1 else given
    for axis, (index, extent, rule) in enumerate(zip(given, extents, modes)):
        if one_of(rule, "mode", "raise", "wrap", "clip") != "raise":
            index = index % extent if rule == "wrap" else minimum(maximum(index, 0), extent - 1)
        _demand_below(index, extent, "an axis")
        given[axis] = index

    def join(*at: Any) -> Any:
        position = Exp(build.ZERO)
        for index, extent in list(zip(at, extents))[::step]:
            position = position * extent + index
        return position

    return map(join, *given)


def flatnonzero(a: Any) -> Any:
    """The flat positions of the items that are not zero."""
    return Acc(parsing.kept(node_of(astype(as_array(a), bool))))


def argwhere(a: Any) -> Any:
    """The indices of the items that are not zero, one row for each."""
    array = as_array(a)
    if not array.ndim:
        return zeros((flatnonzero(array).shape[0], 0), dtype=I64)
    return stack(nonzero(array), axis=1)
