"""Medians and quantiles, read from sorted rows. NaNs sort last, so they are easy to leave out."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fissile.ir.array.node import Nodes
from fissile.ir.types import F64, I64
from fissile.language.indices import checked_axes
from fissile.language.operands import Type, node_of, promotable, promote, type_of
from fissile.language.ops.control import cond
from fissile.language.staging.tabulate import tabulate
from fissile.language.trace import scope
from fissile.language.values import Exp
from fissile.library.argument_checks import demand, with_kind, with_rank
from fissile.library.arrays import as_array, one_of
from fissile.library.elementwise.elements import astype, where
from fissile.library.elementwise.ufuncs import ceil, floor, isnan, maximum, minimum, rint
from fissile.library.indexing.assignment import deliver_unchanged
from fissile.library.indexing.reads import transpose
from fissile.library.reductions import basic
from fissile.library.reductions.basic import Axes, working_type
from fissile.library.shape.manipulation import reshape
from fissile.library.sorting.sorts import sort

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]

#: From a row's item at a position, its count and a quantile, to the result.
Estimator = Callable[[Callable[[Any], Any], Any, Any], Any]


def _plotted(alpha: float, beta: float) -> Callable[[Any, Any], Any]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


#: The position of the quantile `q` among `n` sorted items, for methods that pick an item.
_PICKING: dict[str, Callable[[Any, Any], Any]] = {
    "lower": lambda n, q: floor((n - 1) * q),
    "higher": lambda n, q: ceil((n - 1) * q),
    "nearest": lambda n, q: rint((n - 1) * q),
    "inverted_cdf": lambda n, q: ceil(n * q - 1),
    "closest_observation": lambda n, q: rint(n * q) - 1,
}
#: The same, for methods that interpolate. The constants are those of Hyndman and Fan (1996).
_BLENDING: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (floor((n - 1) * q) + ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (ceil(n * q - 1) + floor(n * q)) / 2,
    "interpolated_inverted_cdf": _plotted(0, 1),
    "hazen": _plotted(1 / 2, 1 / 2),
    "weibull": _plotted(0, 0),
    "median_unbiased": _plotted(1 / 3, 1 / 3),
    "normal_unbiased": _plotted(3 / 8, 3 / 8),
}


def _from_sorted(
    array: Any,
    q: Any,
    axis: Axes,
    keepdims: bool,
    skips_nan: bool,
    estimate: Estimator,
    picks: bool = False,
) -> Any:
    """`estimate` for each of `q` and each row of `array` along `axis`.

    An empty row gives NaN, which is impossible if `estimate` `picks` an item that is no float.
    """
    axes = checked_axes(axis, array.ndim)
    others = [k for k in range(array.ndim) if k not in axes]
    length = math.prod([array.shape[k] for k in axes])
    shape = (*[array.shape[k] for k in others], length)
    rows = reshape(transpose(array, [*others, *sorted(axes)]), shape)
    has_nans = rows.dtype.kind == "f"
    counts = basic.sum(~isnan(rows), -1) if skips_nan and has_nans else None
    rows = sort(rows)

    def element(indices: Nodes) -> Any:
        at = tuple([Exp(index, weak=True) for index in indices])
        row = at[q.ndim :]
        count = Exp(node_of(length if counts is None else counts[row]), weak=True)

        def item(position: Any) -> Any:
            return rows[(*row, minimum(maximum(astype(position, I64), 0), count - 1))]

        def found() -> Any:
            value = estimate(item, count, q[at[: q.ndim]])
            return where(isnan(item(count - 1)), np.nan, value) if has_nans else value

        if picks and not has_nans:
            demand(count > 0, "an empty array of integers has no item to pick", error=IndexError)
            return found()
        return cond(count > 0, found, lambda: np.nan)

    result = tabulate((*q.extents, *rows.extents[:-1]), element)
    if keepdims:
        result = result[(..., *[None if k in axes else slice(None) for k in range(array.ndim)])]
    return result


@scope.one_operation()
def _quantile(
    a: Any, q: Any, scale: int, skips_nan: bool, axis: Axes, out: Any, method: str, keepdims: bool
) -> Any:
    one_of(method, "method", *_BLENDING, *_PICKING)
    array, shares = with_kind(a, "biuf", "the data"), with_kind(q, "biuf", "`q`")
    with_rank(shares, (0, 1, 2), "`q`")
    # NumPy finds the positions in the type of `q`, whose rounding may pick another item.
    fine = shares.dtype if shares.dtype.kind == "f" else F64
    given = type_of(promotable(q))
    given = given if given.weak or scale == 1 else Type(fine)
    dtype = promote(promote(type_of(array), given), Type(F64, weak=True)).dtype

    def pick(item: Callable[[Any], Any], count: Any, share: Any) -> Any:
        return item(_PICKING[method](count, share))

    def blend(item: Callable[[Any], Any], count: Any, share: Any) -> Any:
        position = _BLENDING[method](count, share)
        below, above = (item(floor(position) + k) for k in (0, 1))
        # NumPy subtracts in the type of the items: integers may wrap, and booleans are an error.
        part, rise = position - floor(position), astype(above - below, dtype)
        below, above = astype(below, dtype), astype(above, dtype)
        # From the nearer item, so that the result never passes either.
        down, up = above - rise * astype(1 - part, dtype), below + rise * astype(part, dtype)
        return where(part >= 0.5, down, up)

    if method == "linear" and scale == 1 and shares.dtype.kind != "f":
        method = "lower"  # every position is whole, and NumPy keeps the type of the items
    valid = (shares >= 0) & (shares <= scale)
    demand(basic.sum(~valid) == 0, f"`q` must be between 0 and {scale}")
    if not skips_nan:
        count = math.prod([array.shape[k] for k in checked_axes(axis, array.ndim)])
        demand(count > 0, "an empty array has no quantiles", error=IndexError)
    shares = astype(shares, fine) / scale
    picks = method in _PICKING
    found = _from_sorted(array, shares, axis, keepdims, skips_nan, pick if picks else blend, picks)
    return deliver_unchanged(found, out)


@scope.one_operation()
def _median(a: Any, skips_nan: bool, axis: Axes, out: Any, keepdims: bool) -> Any:
    array = with_kind(a, "biuf", "the data")
    dtype = array.dtype if array.dtype.kind == "f" else F64

    def middle(item: Callable[[Any], Any], count: Any, share: Any) -> Any:
        low, high = (astype(item(k // 2), working_type(dtype)) for k in (count - 1, count))
        # NumPy takes a mean, whose sum starts from 0.0 and so drops the sign of -0.0.
        return astype(where(count % 2 == 1, low, (low + high) / 2) + 0.0, dtype)

    found = _from_sorted(array, as_array(0.5), axis, keepdims, skips_nan, middle)
    return deliver_unchanged(found, out)


def median(
    a: Any,
    axis: Axes = None,
    out: Any = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Any:
    """The middle item along `axis`, or the mean of the middle two."""
    return _median(a, False, axis, out, keepdims)


def quantile(
    a: Any,
    q: Any,
    axis: Axes = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    """The quantiles `q`, from 0 to 1, along `axis`. The axes of `q` come first."""
    return _quantile(a, q, 1, False, axis, out, method, keepdims)


def percentile(
    a: Any,
    q: Any,
    axis: Axes = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    """The percentiles `q`, from 0 to 100, along `axis`. The axes of `q` come first."""
    return _quantile(a, q, 100, False, axis, out, method, keepdims)


def nanmedian(
    a: Any,
    axis: Axes = None,
    out: Any = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Any:
    """The middle item along `axis`, or the mean of the middle two, leaving out NaNs."""
    return _median(a, True, axis, out, keepdims)


def nanquantile(
    a: Any,
    q: Any,
    axis: Axes = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    """The quantiles `q` of the items along `axis` that are not NaN."""
    return _quantile(a, q, 1, True, axis, out, method, keepdims)


def nanpercentile(
    a: Any,
    q: Any,
    axis: Axes = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    """The percentiles `q` of the items along `axis` that are not NaN."""
    return _quantile(a, q, 100, True, axis, out, method, keepdims)
