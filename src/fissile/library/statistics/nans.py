"""Reductions that leave out NaNs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fissile.ir.types import F64
from fissile.language.trace import scope
from fissile.library.argument_checks import demand
from fissile.library.arrays import as_array
from fissile.library.elementwise.elements import astype, where
from fissile.library.elementwise.ufuncs import isnan, sqrt
from fissile.library.indexing.assignment import deliver, deliver_unchanged
from fissile.library.reductions import basic
from fissile.library.reductions.basic import Axes, working_type
from fissile.library.reductions.cumulative import cumprod, cumsum
from fissile.library.reductions.moments import mean, require_inexact, var, variance_type
from fissile.library.sorting.searching import argmax, argmin

__all__ = [
    "nanargmax",
    "nanargmin",
    "nancumprod",
    "nancumsum",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanprod",
    "nanstd",
    "nansum",
    "nanvar",
]


def _replaced(a: Any, value: float) -> Any:
    array = as_array(a)
    return where(isnan(array), value, array) if array.dtype.kind in "fc" else array


def _count(a: Any, axis: Axes, keepdims: bool) -> Any:
    return basic.sum(~isnan(as_array(a)), axis, keepdims=keepdims)


def nansum(
    a: Any,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: bool = False,
) -> Any:
    """`sum`, with 0 for each NaN."""
    return basic.sum(_replaced(a, 0), axis, dtype, out, keepdims)


def nanprod(
    a: Any,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: bool = False,
) -> Any:
    """`prod`, with 1 for each NaN."""
    return basic.prod(_replaced(a, 1), axis, dtype, out, keepdims)


def nancumsum(
    a: Any, axis: int | None = None, dtype: DTypeLike | None = None, out: Any = None
) -> Any:
    """`cumsum`, with 0 for each NaN."""
    return cumsum(_replaced(a, 0), axis, dtype, out)


def nancumprod(
    a: Any, axis: int | None = None, dtype: DTypeLike | None = None, out: Any = None
) -> Any:
    """`cumprod`, with 1 for each NaN."""
    return cumprod(_replaced(a, 1), axis, dtype, out)


def _extreme(reduce: Callable[..., Any], worst: float, a: Any, axis: Axes, keepdims: bool) -> Any:
    found = reduce(_replaced(a, worst), axis, keepdims=keepdims)
    return (
        where(_count(a, axis, keepdims) > 0, found, np.nan) if found.dtype.kind in "fc" else found
    )


def nanmin(a: Any, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Any:
    """The smallest item that is not NaN; or NaN, if there is none."""
    return deliver_unchanged(_extreme(basic.min, np.inf, a, axis, keepdims), out)


def nanmax(a: Any, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Any:
    """The largest item that is not NaN; or NaN, if there is none."""
    return deliver_unchanged(_extreme(basic.max, -np.inf, a, axis, keepdims), out)


@scope.one_operation()
def _position(find: Callable[..., Any], worst: float, a: Any, axis: Axes, keepdims: bool) -> Any:
    hollow = basic.sum(_count(a, axis, False) == 0)
    demand(hollow == 0, "there is no item that is not NaN, in {} of the rows", hollow)
    return find(_replaced(a, worst), axis=axis, keepdims=keepdims)


def nanargmin(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """The position of the smallest item that is not NaN. There must be one."""
    return deliver(_position(argmin, np.inf, a, axis, keepdims), out)


def nanargmax(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """The position of the largest item that is not NaN. There must be one."""
    return deliver(_position(argmax, -np.inf, a, axis, keepdims), out)


def _widened(a: Any, dtype: DTypeLike | None) -> tuple[Any, Any]:
    """`a` in the type in which its moments are summed, and the type of its mean."""
    array = as_array(a)
    wanted = np.dtype(
        dtype if dtype is not None else array.dtype if array.dtype.kind in "fc" else F64
    )
    require_inexact(array.dtype, wanted)
    return astype(array, working_type(np.result_type(wanted, 1.0))), wanted


def nanmean(
    a: Any,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: bool = False,
) -> Any:
    """The mean of the items that are not NaN; or NaN, if there are none."""
    if as_array(a).dtype.kind not in "fc":
        return mean(a, axis, dtype, out, keepdims)
    items, wanted = _widened(a, dtype)
    count = astype(_count(items, axis, keepdims), items.real.dtype)
    return deliver(astype(nansum(items, axis, keepdims=keepdims) / count, wanted), out)


def nanvar(
    a: Any,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
) -> Any:
    """The variance of the items that are not NaN; or NaN, if there are no more than `ddof`."""
    if as_array(a).dtype.kind not in "fc":  # NumPy then divides by zero, as `var` does
        return var(a, axis, dtype, out, ddof, keepdims)
    items, wanted = _widened(a, variance_type(as_array(a).node, dtype, None))
    gaps = where(isnan(items), 0, items - nanmean(items, axis, keepdims=True))
    squares = gaps.real**2 + gaps.imag**2 if gaps.dtype.kind == "c" else gaps**2
    freedom = astype(_count(items, axis, keepdims) - ddof, squares.dtype)
    found = where(freedom > 0, basic.sum(squares, axis, keepdims=keepdims) / freedom, np.nan)
    return deliver(astype(found, np.zeros((), wanted).real.dtype), out)


def nanstd(
    a: Any,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
) -> Any:
    """The square root of `nanvar`."""
    return deliver(sqrt(nanvar(a, axis, dtype, None, ddof, keepdims)), out)
