"""Ranges, weighted means and covariances."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fissile.ir.errors import Lacking
from fissile.ir.types import F64
from fissile.language.indices import checked_axes
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import wrap
from fissile.library.argument_checks import demand, demand_equal, with_kind, with_rank
from fissile.library.arrays import as_array, known
from fissile.library.creation.diagonals import diagonal
from fissile.library.elementwise.elements import astype
from fissile.library.elementwise.rounding import clip
from fissile.library.elementwise.ufuncs import conjugate, maximum, sqrt, subtract
from fissile.library.indexing.reads import transpose
from fissile.library.products.matmul import matmul
from fissile.library.reductions import basic, moments
from fissile.library.reductions.basic import Axes
from fissile.library.shape.joining import concat
from fissile.library.shape.manipulation import broadcast_to, is_unit, size
from fissile.library.shape.stacking import atleast_2d

__all__ = ["average", "corrcoef", "cov", "ptp"]

_ADVICE = "pass a single variable as a vector"


def ptp(a: Any, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Any:
    """The largest item along `axis`, less the smallest."""
    array = as_array(a)
    high = basic.max(array, axis, out, keepdims)  # as in NumPy, the rest has the type of `out`
    return subtract(high, basic.min(array, axis, keepdims=keepdims), out=out)


@scope.one_operation()
def average(
    a: Any,
    axis: Axes = None,
    weights: Any = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """The mean along `axis` under `weights`, and their sum too if `returned`.

    `weights` has the shape of `a`, or that of its axes in `axis`.
    """
    array = as_array(a)
    if weights is None:
        mean = moments.mean(array, axis, keepdims=keepdims)
        demand(mean.size > 0, "there are no rows to average", error=ZeroDivisionError)
        total = astype(size(array, axis), mean.dtype)
    else:
        heavy = _aligned(as_array(weights), array, axis)
        dtype = np.result_type(array.dtype, heavy.dtype, *[F64] * (array.dtype.kind in "biu"))
        total = basic.sum(heavy, axis, dtype, keepdims=keepdims)
        message = "the weights sum to zero, so they cannot be normalised"
        demand(basic.sum(total == 0) == 0, message, error=ZeroDivisionError)
        products = astype(array, dtype) * astype(heavy, dtype)
        mean = basic.sum(products, axis, keepdims=keepdims) / total
    if not known(returned, "`returned`"):
        return mean
    return mean, wrap(broadcast_to(total, mean.shape).node)


def _aligned(weights: Any, array: Any, axis: Axes) -> Any:
    """`weights`, checked, with an axis for each of those of `array`."""
    axes = checked_axes(None if weights.ndim == array.ndim else axis, array.ndim)
    named = checked_axes(axis, array.ndim)
    if len(named) == len(axes) and named != axes and weights.extents != array.extents:
        message = "only their shape tells whether these weights are transposed"
        raise mistake(Lacking, f"{message}: name the axes in rising order")
    if len(axes) != weights.ndim:
        message = f"`weights` has {weights.ndim} axes and the data {array.ndim}"
        raise mistake(TypeError, f"{message}: give an `axis` for each axis of `weights`")
    for own, k in zip(weights.extents, axes):
        message = f"{{}} weights do not fit the {{}} items of axis {k}"
        demand_equal(own, array.extents[k], message, TypeError if axis is None else ValueError)
    ordered = transpose(weights, sorted(range(len(axes)), key=axes.__getitem__))
    return ordered[tuple([slice(None) if k in axes else None for k in range(array.ndim)])]


def _variables(m: Any, y: Any, rowvar: bool, dtype: DTypeLike | None) -> tuple[Any, bool]:
    """A row for each variable, and whether there is only one."""
    given = [with_rank(x, (0, 1, 2), "the data") for x in ([m] if y is None else [m, y])]
    wanted = np.result_type(*[x.dtype for x in given], F64) if dtype is None else dtype
    first, *others = [astype(atleast_2d(x), wanted) for x in given]
    rows = [first.T if given[0].ndim == 2 and not rowvar else first]
    rows += [x if rowvar or is_unit(x.extents[0], _ADVICE) else x.T for x in others]
    if others:
        return concat(rows), False
    return rows[0], is_unit(rows[0].extents[0], _ADVICE)


@scope.one_operation()
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: DTypeLike | None = None,
) -> Any:
    """The covariance matrix of the rows of `m` and `y`; or of their columns, unless `rowvar`.

    That of one variable is a scalar. `fweights` count repeats, and `aweights` give importance.
    """
    rows, is_single = _variables(m, y, known(rowvar, "`rowvar`"), dtype)
    lost = (0 if known(bias, "`bias`") else 1) if ddof is None else ddof
    demand(lost % 1 == 0, "`ddof` must be an integer")
    repeats, importance = (_weights(w, rows) for w in (fweights, aweights))
    if repeats is not None:
        demand(basic.all(repeats % 1 == 0), "`fweights` must be integers", error=TypeError)
    weights = repeats if importance is None else importance
    if repeats is not None and importance is not None:
        weights = repeats * importance
    mean = moments.mean(rows, 1) if weights is None else average(rows, 1, weights)
    gaps = rows - mean[:, None]
    total = rows.shape[1] if weights is None else basic.sum(weights)
    if importance is not None:
        lost = lost * basic.sum(weights * importance) / total
    weighted = gaps if weights is None else gaps * weights
    result = matmul(gaps, conjugate(weighted).T) * (1 / maximum(total - lost, 0.0))
    return result[0, 0] if is_single else result


def _weights(given: Any, rows: Any) -> Any:
    if given is None:
        return None
    weights = astype(with_rank(with_kind(given, "biuf", "weights"), (1,), "weights"), F64)
    counts = weights.shape[0], rows.shape[1]
    message = "{} weights do not fit {} observations"
    demand(counts[0] == counts[1], message, *counts, error=RuntimeError)
    demand(basic.sum(weights < 0) == 0, "weights must not be negative")
    return weights


def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: DTypeLike | None = None) -> Any:
    """Pearson's correlation between each pair of variables, which are given as for `cov`."""
    spread = cov(x, y, rowvar, dtype=dtype)
    if not spread.ndim:
        return spread / spread
    scale = sqrt(diagonal(spread).real)
    result = spread / scale[:, None] / scale[None, :]
    if result.dtype.kind == "c":
        return clip(result.real, -1, 1) + 1j * clip(result.imag, -1, 1)
    return clip(result, -1, 1)
