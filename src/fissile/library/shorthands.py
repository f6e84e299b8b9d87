"""NumPy's functions that are a line or two of others. They answer `np.name`, and have no export."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fissile.ir.errors import Lacking, Unsupported
from fissile.language.calls import invoke
from fissile.language.indices import checked_axes, checked_axis, integer, items_in, several
from fissile.language.ops.producers import generate
from fissile.language.staging.tabulate import with_all_checks
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current
from fissile.language.union_dispatch import first_union, for_each_alternative
from fissile.language.values import Exp
from fissile.library import special
from fissile.library.argument_checks import demand, demand_equal, with_kind, with_rank
from fissile.library.arrays import as_array, as_integer_array, known, one_of, require_rank
from fissile.library.coordinates import flatnonzero, indices
from fissile.library.creation.constructors import asarray, ones, tril, triu, zeros
from fissile.library.creation.ranges import arange, linspace
from fissile.library.elementwise import ufuncs
from fissile.library.indexing.assignment import listed_as
from fissile.library.indexing.overlap import require_apart
from fissile.library.memory import as_strided
from fissile.library.selection.taking import take, take_along_axis
from fissile.library.shape.joining import concat
from fissile.library.shape.manipulation import broadcast_to, moveaxis, ravel
from fissile.library.shape.stacking import atleast_1d
from fissile.library.sorting import partitions
from fissile.library.sorting.membership import isin
from fissile.library.sorting.searching import nonzero
from fissile.library.sorting.sets import unique
from fissile.library.sorting.sorts import argsort, sort

SHORTHANDS: dict[str, Callable[..., Any]] = {
    "asanyarray": asarray,
    "asfortranarray": lambda a, dtype=None: asarray(atleast_1d(a), dtype, "F"),
    "as_strided": as_strided,
    "fix": lambda x, out=None: ufuncs.trunc(as_array(x), out=out),
    "isfortran": lambda a: a.flags.fnc,
    "iscomplexobj": lambda x: as_array(x).dtype.kind == "c",
    "isrealobj": lambda x: as_array(x).dtype.kind != "c",
    "iscomplex": lambda x: as_array(x).imag != 0,
    "isreal": lambda x: (x if isinstance(x, Exp) else as_array(x)).imag == 0,
    "isposinf": lambda x: with_kind(x, "biuf", "`x`") == np.inf,
    "isneginf": lambda x: with_kind(x, "biuf", "`x`") == -np.inf,
    "ascontiguousarray": lambda a, dtype=None: asarray(atleast_1d(a), dtype, "C"),
    "diag_indices": lambda n, ndim=2: (arange(n),) * known(ndim, "`ndim`"),
    "tril_indices": lambda n, k=0, m=None: nonzero(tri(n, m, k, bool)),
    "triu_indices": lambda n, k=0, m=None: nonzero(triu(_ones(n, m, bool), k)),
    "extract": lambda condition, arr: compress(ravel(condition), arr),
    "union1d": lambda a, b: unique(concat([a, b], None)),
    "setdiff1d": lambda a, b: _among(a, b, False),
}


def _shorthand(function: Callable[..., Any]) -> Callable[..., Any]:
    SHORTHANDS[function.__name__] = function
    return function


def _among(a: Any, b: Any, wanted: bool) -> Any:
    values = unique(a)
    return values[isin(values, b, invert=not wanted)]


@_shorthand
def intersect1d(a: Any, b: Any) -> Any:
    types = as_array(a).dtype, as_array(b).dtype
    if (dtype := np.result_type(*types)).kind == "f" and all(x.kind in "iu" for x in types):
        raise mistake(Lacking, "NumPy compares signed integers with uint64 as floats: use astype")
    return _among(a, b, True).astype(dtype)


def _ones(rows: Any, columns: Any, dtype: DTypeLike) -> Any:
    shape = rows, rows if columns is None else columns
    for extent in shape:
        message = "NumPy takes a triangle's negative extent for 0: write max(n, 0)"
        demand(Exp(integer(extent, "an extent")) >= 0, message, error=Unsupported)
    return ones(shape, dtype)


@_shorthand
def tri(N: Any, M: Any = None, k: Any = 0, dtype: DTypeLike = float) -> Any:
    return tril(_ones(N, M, dtype), k)


@_shorthand
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    require_rank(a, 2, "fill_diagonal")
    for extent in a.shape[1:] if a.ndim > 2 else ():
        demand(extent == a.shape[0], "all the axes must have the same extent")
    if wrap and a.ndim == 2:
        a.flat[:: a.shape[1] + 1] = val
        return
    count, values = ufuncs.minimum(*a.shape[:2]), as_array(listed_as(val, a.dtype))
    if not values.ndim:
        a[(arange(count),) * a.ndim] = val
        return
    require_apart(as_array(a).place, values, "fill_diagonal")
    at = arange(count * (values.size > 0))
    a[(at,) * a.ndim] = ravel(values)[at % values.size]


@_shorthand
def rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    array = as_array(a)
    own, first = checked_axis(axis, array.ndim), known(start, "`start`")
    place = first if first == array.ndim else checked_axis(first, array.ndim)
    return moveaxis(array, own, place - (own < place))[...]


@_shorthand
def require(a: Any, dtype: DTypeLike | None = None, requirements: Any = None) -> Any:
    wanted = {each[0].upper() for each in requirements or ()}
    if wanted >= {"C", "F"} or not wanted <= set("CFAWOE"):
        raise mistake(ValueError, f"these requirements cannot be met: {requirements}")
    order = "C" if "C" in wanted else "F" if "F" in wanted else "A"
    array = asarray(a, dtype, order)
    is_fit = all(known(array.flags[flag], "a flag") for flag in wanted & set("AWO"))
    return array if is_fit else array.copy(order)


@_shorthand
def asarray_chkfinite(a: Any, dtype: DTypeLike | None = None, order: str | None = None) -> Any:
    array = asarray(a, dtype, order)
    demand(ufuncs.isfinite(array).all(), "array must not contain infs or NaNs")
    return array


@_shorthand
def trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Any:
    array, sides = as_array(filt), one_of(trim.lower(), "trim", "f", "b", "fb", "bf")
    if isinstance(filt, list | tuple):
        raise mistake(Lacking, "trim_zeros of a list is not supported: pass an array")
    require_rank(array, 1, "trim_zeros")
    if not (axes := checked_axes(axis, array.ndim)):
        return array
    key = [slice(None)] * array.ndim
    for along in axes:
        kept = (array != 0).any(tuple([k for k in range(array.ndim) if k != along]))
        at = arange(kept.size)
        first = at.min(initial=kept.size, where=kept) if "f" in sides else 0
        key[along] = slice(first, at.max(initial=-1, where=kept) + 1 if "b" in sides else None)
    return array[tuple(key)]


@_shorthand
def i0(x: Any) -> Any:
    array = with_kind(x, "biuf", "`x`")
    items = array if array.dtype.kind == "f" else array.astype(float)
    return special.i0(items).astype(items.dtype)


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
    if not isinstance(obj, slice):
        obj = as_integer_array(obj)
        if obj.dtype == bool:
            fits = with_rank(obj, [1], "a mask").size == dropped.size
            demand(fits, "a mask of {} items does not fit an axis of {}", obj.size, dropped.size)
    dropped[obj] = True
    return compress(~dropped, array, along)


@_shorthand
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    array, along = _along(arr, axis)
    rows, new = moveaxis(array, along, 0), asarray(values, array.dtype)
    if isinstance(obj, slice) or as_array(obj).ndim:
        raise mistake(Lacking, "insert takes one position with run-time values: use concatenate")
    if new.ndim > rows.ndim:
        raise mistake(Lacking, "insert takes no values with more axes than the array: reshape them")
    count, message = rows.shape[0], "index {} is out of bounds for an axis with size {}"
    demand((-count <= obj) & (obj <= count), message, obj, count, error=IndexError)
    new = new[(None,) * (rows.ndim - new.ndim)]
    new = broadcast_to(new, (new.shape[0], *rows.shape[1:]))
    return moveaxis(concat([rows[:obj], new, rows[obj:]]), 0, along)


@scope.one_operation()
def _sorting(
    function: Callable[..., Any], a: Any, kth: Any, axis: int | None = -1, kind: str = "introselect"
) -> Any:
    """A sorted array is partitioned at every position."""
    one_of(kind, "kind", "introselect")
    array, along = _along(a, axis)
    count = array.shape[along]
    for k in [Exp(integer(k, "`kth`")) for k in several(kth)]:
        message = "an empty array cannot be partitioned at {}: test its size first"
        demand((array.size > 0) | ((-count <= k) & (k < count)), message, k, error=Unsupported)
        demand((-count <= k) & (k < count), "kth(={}) out of bounds ({})", k, count)
    if len(several(kth)) == 1 and partitions.is_worth_selecting(array):
        return partitions.partition(array, several(kth)[0], positions=function is argsort)
    return function(array, along)


SHORTHANDS["partition"] = functools.partial(_sorting, sort)
SHORTHANDS["argpartition"] = functools.partial(_sorting, argsort)


@_shorthand
def lexsort(keys: Any, axis: int = -1) -> Any:
    first, *others = map(as_array, items_in(keys, "`keys`"))
    order = argsort(first, axis)
    for key in others:
        for pair in zip(with_rank(key, [first.ndim], "a key").extents, first.extents, strict=True):
            demand_equal(*pair, "all keys need to be the same shape: {} is not {}")
        order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis)
    return order


@_shorthand
def logspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    with_rank(base, [0], "`base`")
    return ufuncs.power(base, linspace(start, stop, num, endpoint=endpoint))


@_shorthand
def fromfunction(function: Callable[..., Any], shape: Any, *, dtype: DTypeLike = float) -> Any:
    grids = indices(shape, dtype)
    return invoke(function, *[grids[axis] for axis in range(len(shape))])


@_shorthand
def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any) -> Any:
    array, along = _along(arr, axis)
    rows = moveaxis(array, along, -1)
    for extent in rows.shape[:-1]:
        demand(extent > 0, "Cannot apply_along_axis when any iteration dimensions are 0")
    results: list[Any] = []

    def row(*at: Any, dtype: DTypeLike | None) -> Any:
        with current.given(has_masks=False):
            results.append(invoke(func1d, rows[at], *args))
        return for_each_alternative(lambda x: asarray(asarray(x), dtype), results[-1])

    def typed(dtype: DTypeLike | None) -> Any:
        found = with_all_checks(generate(rows.shape[:-1], functools.partial(row, dtype=dtype)))
        added = range(rows.ndim - 1, found.ndim)
        return moveaxis(found, added, range(along, along + len(added)))

    found = typed(None)
    if first_union(results) is None:
        return found
    # NumPy takes the type of the first result for that of all.
    first = invoke(func1d, rows[(0,) * (rows.ndim - 1)], *args)
    return for_each_alternative(lambda x: typed(asarray(x).dtype), first)
