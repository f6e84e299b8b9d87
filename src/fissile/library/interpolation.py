"""Functions known by samples or coefficients: `interp`, `gradient`, `trapezoid` and `polyval`."""

from typing import Any

import numpy as np

from fissile.ir.errors import Lacking
from fissile.ir.types import C128, F64
from fissile.language.indices import checked_axes, checked_axis
from fissile.language.operands import operand, rank_of, type_of
from fissile.language.ops.control import for_loop
from fissile.language.ops.producers import compute, map
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.library.argument_checks import demand, demand_equal, with_kind, with_rank
from fissile.library.arrays import as_array, known
from fissile.library.creation.constructors import zeros, zeros_like
from fissile.library.elementwise.elements import astype, where
from fissile.library.elementwise.ufuncs import isnan, maximum, minimum
from fissile.library.reductions import basic
from fissile.library.shape.joining import concat
from fissile.library.sorting.searching import searchsorted
from fissile.library.sorting.sorts import argsort

__all__ = ["gradient", "interp", "polyval", "trapezoid"]

#: A polynomial with more coefficients than this is a loop.
_MOST_UNROLLED = 32


@scope.one_operation()
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    """The line through the points (`xp`, `fp`) at `x`. `xp` must rise, unless there is a `period`.

    Beyond the points it is `left` or `right`: by default, the nearest of `fp`.
    """
    at = astype(with_kind(x, "biuf", "`x`"), F64)
    knots = astype(with_rank(with_kind(xp, "biuf", "`xp`"), (1,), "`xp`"), F64)
    values = with_rank(fp, (1,), "`fp`")
    values = astype(values, C128 if values.dtype.kind == "c" else F64)
    demand_equal(knots.extents[0], values.extents[0], "`xp` has {} items, but `fp` has {}")
    demand(knots.size > 0, "interp needs at least one point, but `xp` is empty")
    if period is not None:
        demand(period != 0, "`period` must not be zero")
        period, left, right = abs(period), None, None
        at, order = at % period, argsort(knots % period)
        knots, values = (knots % period)[order], values[order]
        knots = compute(concat([knots[-1:] - period, knots, knots[:1] + period]))
        values = compute(concat([values[-1:], values, values[:1]]))
    last = knots.shape[0] - 1

    def line(t: Any) -> Any:
        k = minimum(maximum(searchsorted(knots, t, side="right") - 1, 0), last)
        after = minimum(k + 1, last)
        x0, x1, y0, y1 = knots[k], knots[after], values[k], values[after]
        slope = (y1 - y0) / (x1 - x0)
        y = slope * (t - x0) + y0
        # An infinite value gives NaN from its own side, and perhaps not from the other.
        y = where(isnan(y), where(y0 == y1, y0, slope * (t - x1) + y1), y)
        y = where(t == x0, y0, y)
        y = where(t < knots[0], y0 if left is None else left, y)
        y = where(t > knots[last], y0 if right is None else right, y)
        return astype(where(isnan(t) & (last > 0), t, y), values.dtype)

    return map(line, at)


@scope.one_operation()
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    """The derivative along each `axis` by central differences, and one-sided ones at the ends.

    `varargs` are one spacing for all the axes, or for each a spacing or the coordinates.
    """
    values = as_array(f)
    if values.dtype.kind == "b":
        raise mistake(TypeError, "booleans have no differences: convert with astype")
    values = values if values.dtype.kind in "fc" else astype(values, F64)
    axes = checked_axes(axis, values.ndim)
    steps = [operand(step) for step in varargs or [1.0]]
    if len(steps) == 1 and not rank_of(steps[0]):
        steps *= len(axes)
    if len(steps) != len(axes):
        raise mistake(TypeError, f"gradient got {len(steps)} spacings for {len(axes)} axes")
    if known(edge_order, "`edge_order`") not in (1, 2):
        raise mistake(ValueError, f"`edge_order` must be 1 or 2, not {edge_order}")
    slopes = [_slope(values, k, step, edge_order) for k, step in zip(axes, steps)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slope(values: Any, axis: int, spacing: Any, order: int) -> Any:
    message = f"a gradient of edge order {order} needs {order + 1} items on axis {axis}, not {{}}"
    demand(values.shape[axis] > order, message, values.shape[axis])

    def cut(x: Any, start: int | None, stop: int | None) -> Any:
        return x[(*[slice(None)] * axis, slice(start, stop))] if rank_of(x) else x

    def weighted(weights: tuple[Any, Any, Any], start: int, stop: int | None) -> Any:
        """NumPy's own sum, so that infinities and NaNs spread as they do there."""
        items, (a, b, c) = cut(values, start, stop), weights
        return a * cut(items, None, -2) + b * cut(items, 1, -1) + c * cut(items, 2, None)

    gaps, middle_gap = spacing, spacing
    if rank_of(spacing):
        points = with_rank(spacing, (1,), "the coordinates")
        demand_equal(points.extents[0], values.extents[axis], "{} coordinates do not fit {} items")
        points = points if points.dtype.kind in "fc" else astype(points, F64)
        gaps = (points[1:] - points[:-1])[(*[None] * axis, ..., *[None] * (values.ndim - 1 - axis))]
        middle_gap = cut(gaps, 0, 1)
    middle = (cut(values, 2, None) - cut(values, None, -2)) / (2.0 * middle_gap)
    if rank_of(spacing):
        a, b = cut(gaps, None, -1), cut(gaps, 1, None)
        uneven = weighted((-b / (a * (a + b)), (b - a) / (a * b), a / (b * (a + b))), 0, None)
        middle = where(basic.all(gaps == middle_gap), middle, uneven)
    if order == 1:
        first = (cut(values, 1, 2) - cut(values, 0, 1)) / cut(gaps, 0, 1)
        last = (cut(values, -1, None) - cut(values, -2, -1)) / cut(gaps, -1, None)
    elif rank_of(spacing):  # the parabola through three points
        a, b = cut(gaps, 0, 1), cut(gaps, 1, 2)
        outer, inner = a * (a + b), b * (a + b)
        first = weighted((-(2.0 * a + b) / outer, (a + b) / (a * b), -a / inner), 0, 3)
        a, b = cut(gaps, -1, None), cut(gaps, -2, -1)
        outer, inner = a * (a + b), b * (a + b)
        last = weighted((a / inner, -(a + b) / (a * b), (2.0 * a + b) / outer), -3, None)
    else:
        if type_of(spacing).weak:  # NumPy divides Python's numbers by it
            demand(spacing != 0, "the spacing is zero", error=ZeroDivisionError)
        first = weighted((-1.5 / spacing, 2.0 / spacing, -0.5 / spacing), 0, 3)
        last = weighted((0.5 / spacing, -2.0 / spacing, 1.5 / spacing), -3, None)
    return astype(concat([first, middle, last], axis=axis), values.dtype)


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    """The integral along `axis` by the trapezoidal rule, at the points `x` or spacing `dx`."""
    values = as_array(y)
    along = checked_axis(axis, values.ndim) - values.ndim
    later, earlier = ((..., part, *[slice(None)] * (-1 - along)) for part in np.s_[1:, :-1])
    if x is not None:
        points = as_array(x)
        if points.ndim not in (1, values.ndim) and known(axis, "`axis`") >= 0:
            message = "`axis` names different axes of `x` and `y`: count it from the end"
            raise mistake(Lacking, message)
        points = points[(..., *[None] * (-1 - along))] if points.ndim == 1 else points
        dx = points[later] - points[earlier]
    return basic.sum(dx * (values[later] + values[earlier]) / 2.0, along)


def polyval(p: Any, x: Any) -> Any:
    """The polynomial with the coefficients `p`, highest power first, at `x`, by Horner's rule."""
    coefficients, at = as_array(p), as_array(x)
    if not coefficients.ndim:
        raise mistake(TypeError, "the coefficients must be a sequence, not a scalar")
    count = len(p) if isinstance(p, list | tuple) else coefficients.shape[0]

    def horner(t: Any) -> Any:
        def step(k: Any, total: Any) -> Any:
            return total * t + coefficients[k]

        total = zeros_like(t)
        if not isinstance(count, int) or count > _MOST_UNROLLED:
            return for_loop(0, count, step, total)
        for k in range(count):
            total = step(k, total)
        return total

    if coefficients.ndim == 1:
        return map(horner, at)
    at = at + zeros(coefficients.shape[1:], dtype=at.dtype)
    return horner(at)
