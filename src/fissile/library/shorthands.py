"""NumPy's functions that are a line or two of others. They answer `np.name`, and have no export."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fissile.language.indices import checked_axis, several
from fissile.language.ops.producers import generate
from fissile.language.trace.calls import invoke
from fissile.library.argument_checks import demand, with_rank
from fissile.library.arrays import as_array, as_integer_array, known
from fissile.library.creation.constructors import asarray, ones, tril, zeros
from fissile.library.creation.coordinates import flatnonzero, indices
from fissile.library.creation.ranges import arange, linspace
from fissile.library.elementwise import ufuncs
from fissile.library.indexing.taking import take, take_along_axis
from fissile.library.shape.joining import concat
from fissile.library.shape.manipulation import broadcast_to, moveaxis, ravel
from fissile.library.shape.stacking import atleast_1d
from fissile.library.sorting.membership import isin
from fissile.library.sorting.searching import nonzero
from fissile.library.sorting.sets import unique
from fissile.library.sorting.sorts import argsort, sort

SHORTHANDS: dict[str, Callable[..., Any]] = {
    "asanyarray": asarray,
    "asfortranarray": lambda a, dtype=None: asarray(atleast_1d(a), dtype, "F"),
    "fix": ufuncs.trunc,
    "iscomplexobj": lambda x: as_array(x).dtype.kind == "c",
    "isrealobj": lambda x: as_array(x).dtype.kind != "c",
    "iscomplex": lambda x: as_array(x).imag != 0,
    "isreal": lambda x: as_array(x).imag == 0,
    "isposinf": lambda x: ufuncs.isinf(x) & (as_array(x) > 0),
    "isneginf": lambda x: ufuncs.isinf(x) & (as_array(x) < 0),
    "ascontiguousarray": lambda a, dtype=None: asarray(atleast_1d(a), dtype, "C"),
    "diag_indices": lambda n, ndim=2: (arange(n),) * known(ndim, "`ndim`"),
    "tril_indices": lambda n, k=0, m=None: nonzero(tri(n, m, k, bool)),
    "triu_indices": lambda n, k=0, m=None: nonzero(~tri(n, m, k - 1, bool)),
    "extract": lambda condition, arr: compress(ravel(condition), arr),
    "union1d": lambda a, b: unique(concat([ravel(a), ravel(b)])),
    "intersect1d": lambda a, b: _among(a, b, True).astype(np.result_type(as_array(a), as_array(b))),
    "setdiff1d": lambda a, b: _among(a, b, False),
}


def _shorthand(function: Callable[..., Any]) -> Callable[..., Any]:
    SHORTHANDS[function.__name__] = function
    return function


def _among(a: Any, b: Any, wanted: bool) -> Any:
    values = unique(a)
    return values[isin(values, b, invert=not wanted)]


@_shorthand
def tri(N: Any, M: Any = None, k: Any = 0, dtype: DTypeLike = float) -> Any:
    return tril(ones((N, N if M is None else M), dtype), k)


@_shorthand
def fill_diagonal(a: Any, val: Any) -> None:
    with_rank(a, [2], "the array")
    at, values = arange(ufuncs.minimum(*a.shape)), as_array(val)
    a[at, at] = ravel(values)[at % values.size] if values.ndim else val


@_shorthand
def ix_(*args: Any) -> tuple[Any, ...]:
    given = [with_rank(as_integer_array(each), [1], "an index") for each in args]
    picks = [flatnonzero(each) if each.dtype == bool else each for each in given]
    return tuple([x[:, *[None] * (len(args) - 1 - k)][(None,) * k] for k, x in enumerate(picks)])


@_shorthand
def compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    return take(a, flatnonzero(with_rank(condition, [1], "`condition`")), axis)


def _along(a: Any, axis: int | None) -> tuple[Any, int]:
    array = ravel(a) if axis is None else as_array(a)
    return array, checked_axis(axis or 0, array.ndim)


@_shorthand
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    array, along = _along(arr, axis)
    dropped = zeros(array.shape[along], bool)
    dropped[obj] = True
    return compress(~dropped, array, along)


@_shorthand
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    array, along = _along(arr, axis)
    rows, new = moveaxis(array, along, 0), asarray(values, array.dtype)
    with_rank(obj, [0], "the position at which to insert run-time values")
    count, message = rows.shape[0], "index {} is out of bounds for an axis with size {}"
    demand((-count <= obj) & (obj <= count), message, obj, count, error=IndexError)
    new = new[(None,) * (rows.ndim - new.ndim)]
    new = broadcast_to(new, (new.shape[0], *rows.shape[1:]))
    return moveaxis(concat([rows[:obj], new, rows[obj:]]), 0, along)


def _sorting(function: Callable[..., Any], a: Any, kth: Any, axis: int | None = -1) -> Any:
    """A sorted array is partitioned at every position."""
    array, along = _along(a, axis)
    count = array.shape[along]
    for k in several(kth):
        demand((-count <= k) & (k < count), "kth(={}) out of bounds ({})", k, count)
    return function(array, along)


SHORTHANDS["partition"] = functools.partial(_sorting, sort)
SHORTHANDS["argpartition"] = functools.partial(_sorting, argsort)


@_shorthand
def lexsort(keys: Any, axis: int = -1) -> Any:
    first, *others = map(as_array, keys)
    order = argsort(first, axis)
    for key in others:
        demand(key.size == first.size, "all keys need to be the same shape")
        order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis)
    return order


@_shorthand
def logspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    return with_rank(base, [0], "`base`").item() ** linspace(start, stop, num, endpoint=endpoint)


@_shorthand
def fromfunction(function: Callable[..., Any], shape: Any, *, dtype: DTypeLike = float) -> Any:
    grids = indices(shape, dtype)
    return invoke(function, *[grids[axis] for axis in range(len(shape))])


@_shorthand
def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any) -> Any:
    array, along = _along(arr, axis)
    rows = moveaxis(array, along, -1)
    found = generate(rows.shape[:-1], lambda *at: asarray(invoke(func1d, rows[at], *args)))
    added = range(rows.ndim - 1, found.ndim)
    return moveaxis(found, added, range(along, along + len(added)))
