"""Means and variances. A variance takes two passes, so that a large mean costs it no accuracy."""

from typing import Any

from numpy.typing import DTypeLike

from fissile.ir.array import build
from fissile.ir.array.node import Node
from fissile.ir.errors import Lacking
from fissile.ir.types import F64, I64, DType, part_type
from fissile.language.broadcasting import expand, require_stretchable
from fissile.language.elementwise import apply, cast
from fissile.language.indices import checked_axes
from fissile.language.interop.data import element_type
from fissile.language.operands import Type, convert, promotable, promote, scalar, type_of
from fissile.language.trace import scope
from fissile.library.arrays import as_node
from fissile.library.elementwise.formulas import imag, real, square
from fissile.library.indexing.assignment import deliver_unchanged
from fissile.library.reductions.basic import (
    Axes,
    accumulate,
    finish,
    mask_for,
    with_axes,
    working_type,
)

__all__ = ["mean", "std", "var"]


def _result_type(node: Node, dtype: DTypeLike | None) -> DType:
    if dtype is not None:
        return element_type(dtype)
    return node.dtype if node.dtype.kind in "fc" else F64


def require_inexact(own: DType, wanted: DType) -> None:
    """NumPy would drop fractions or imaginary parts at some steps, and not at others."""
    if wanted.kind not in ("c" if own.kind == "c" else "fc"):
        message = f"this statistic of {own} cannot be computed in {wanted}"
        raise scope.mistake(Lacking, f"{message}: convert the result with astype")


def _count(node: Node, axes: tuple[int, ...], where: Any) -> Node:
    if where is True:
        return build.size([node.shape[k] for k in axes])
    return accumulate("add", mask_for(node, where), axes, I64)


def _divided(total: Node, count: Node) -> Node:
    total = total if total.dtype.kind in "fc" else cast(total, F64)
    return apply("divide", total, cast(count, total.dtype))


def mean(
    x: Any,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    """The mean along `axis`. That of integers or booleans is a `float64`."""
    node = as_node(x)
    axes, wanted = checked_axes(axis, node.rank), _result_type(node, dtype)
    total = accumulate("add", node, axes, wanted, where=where)
    return finish(cast(_divided(total, _count(node, axes, where)), wanted), axes, keepdims, out)


def variance_type(node: Node, dtype: DTypeLike | None, mean: Any) -> DType:
    """The type of the deviations."""
    own = wanted = _result_type(node, dtype)
    if mean is not None and dtype is None and own.kind in "fc":
        wanted = promote(Type(own), type_of(promotable(mean))).dtype
    if wanted.kind == "c" and (dtype is not None or own.kind != "c"):
        message = "a variance is real, and cannot be given as a complex number"
        raise scope.mistake(Lacking, f"{message}: convert the result with astype")
    return wanted


def _variance(
    node: Node,
    axes: tuple[int, ...],
    dtype: DType,
    ddof: Any,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Node:
    require_inexact(node.dtype, dtype)
    if correction is not None and not (isinstance(ddof, int) and ddof == 0):
        raise scope.mistake(ValueError, "`ddof` and `correction` are the same thing: give only one")
    lost = convert(scalar(ddof if correction is None else correction, "`ddof`"), F64)
    working = working_type(dtype if dtype.kind in "fc" else F64)
    if node.dtype.kind == "c":
        working = element_type(f"c{max(8, part_type(working).itemsize * 2)}")
    items, count = cast(node, working), _count(node, axes, where)
    if mean is None:
        centre = with_axes(
            _divided(accumulate("add", items, axes, working, where=where), count), axes
        )
    else:
        centre = cast(as_node(mean), working)
        require_stretchable(centre.shape, node.shape)
    deviation = apply("subtract", items, expand(centre, node.shape, scope.anchor()))
    squares = square(real(deviation))
    if working.kind == "c":
        squares = apply("add", squares, square(imag(deviation)))
    freedom = apply("maximum", apply("subtract", cast(count, F64), lost), build.const(0, F64))
    return _divided(accumulate("add", squares, axes, squares.dtype, where=where), freedom)


def var(
    x: Any,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    """The variance along `axis`: the sum of squared deviations, over the count less `ddof`."""
    node = as_node(x)
    axes, wanted = checked_axes(axis, node.rank), variance_type(node, dtype, mean)
    variance = _variance(node, axes, wanted, ddof, where, mean, correction)
    return finish(cast(variance, part_type(wanted)), axes, keepdims, out)


def std(
    x: Any,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    """The square root of `var`."""
    node = as_node(x)
    axes, wanted = checked_axes(axis, node.rank), variance_type(node, dtype, mean)
    variance = _variance(node, axes, wanted, ddof, where, mean, correction)
    spread = cast(apply("sqrt", variance), part_type(wanted))
    return deliver_unchanged(finish(spread, axes, keepdims, None), out)
