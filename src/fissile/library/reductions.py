"""NumPy's reductions, as folds."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from fissile.ir import build
from fissile.ir.build import ONE
from fissile.ir.errors import Unsupported
from fissile.ir.node import Node, Nodes
from fissile.ir.types import F16, F32, F64, I64, U64, DType
from fissile.language import scope
from fissile.language.data import element_type
from fissile.language.elementwise import apply, cast
from fissile.language.folds import has_items, reduce
from fissile.language.indices import checked_axes
from fissile.language.operands import node_of
from fissile.language.values import wrap
from fissile.library.indexing import view

Axes: TypeAlias = int | tuple[int, ...] | None

_ON_BOOLEANS = {
    "add": "bitwise_or",
    "maximum": "bitwise_or",
    "multiply": "bitwise_and",
    "minimum": "bitwise_and",
}


def _neutral(op: str, dtype: DType) -> Nodes:
    """What leaves every operand of `op` as it is, to the last bit; if there is such a value."""
    value: complex
    if op == "add":
        value = complex(-0.0, -0.0) if dtype.kind == "c" else -0.0
    elif dtype.kind == "c":
        return ()
    elif op in ("multiply", "bitwise_and", "bitwise_or"):
        value = op != "bitwise_or"
    elif dtype.kind == "f":
        value = math.inf if op == "minimum" else -math.inf
    else:
        value = np.iinfo(dtype).max if op == "minimum" else np.iinfo(dtype).min
    return (build.const(value, dtype),)


def _fold(op: str, node: Node, axes: tuple[int, ...], dtype: DType, seed: int | None) -> Node:
    if dtype.kind == "b":
        op = _ON_BOOLEANS[op]
    operands = build.var(dtype), build.var(dtype)
    combine = build.function(operands, [build.prim(op, *operands)])
    init = () if seed is None else (build.const(seed, dtype),)
    return reduce((node,), node.shape, axes, combine, init, _neutral(op, dtype), True)[0]


def _accumulate(op: str, node: Node, axes: tuple[int, ...], dtype: DType) -> Node:
    """The sum or product in `dtype`; but in `float32` for `float16`, which would lose too much."""
    if dtype == F16:
        node, dtype = cast(node, F16), F32
    return _fold(op, node, axes, dtype, seed=int(op == "multiply"))


def _finish(result: Node, rank: int, axes: tuple[int, ...], keepdims: bool, out: None) -> Any:
    if out is not None:
        raise scope.mistake(Unsupported, "`out` is not supported: use the value that is returned")
    if keepdims and axes:
        extents = iter(result.shape)
        shape = tuple([ONE if axis in axes else next(extents) for axis in range(rank)])
        result = view(result, shape, lambda at: [at[k] for k in range(rank) if k not in axes])
    return wrap(result)


def _total(op: str, x: Any, axis: Axes, dtype: DTypeLike | None, out: None, keepdims: bool) -> Any:
    node = node_of(x)
    axes = checked_axes(axis, node.rank)
    widened = {"b": I64, "i": I64, "u": U64}.get(node.dtype.kind, node.dtype)
    wanted = widened if dtype is None else element_type(dtype)
    return _finish(
        cast(_accumulate(op, node, axes, wanted), wanted), node.rank, axes, keepdims, out
    )


def _extreme(op: str, x: Any, axis: Axes, out: None, keepdims: bool) -> Any:
    node = node_of(x)
    axes = checked_axes(axis, node.rank)
    message = f"zero-size array to reduction operation {op} which has no identity"
    scope.require(has_items([node.shape[k] for k in axes]), scope.site(ValueError, message))
    return _finish(_fold(op, node, axes, node.dtype, seed=None), node.rank, axes, keepdims, out)


def sum(
    x: Any,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
) -> Any:
    """The sum along `axis`, as accurate as a pairwise one. Small integers widen to 64 bits."""
    return _total("add", x, axis, dtype, out, keepdims)


def prod(
    x: Any,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
) -> Any:
    """The product along `axis`. Small integers widen to 64 bits."""
    return _total("multiply", x, axis, dtype, out, keepdims)


def min(x: Any, /, axis: Axes = None, out: None = None, keepdims: bool = False) -> Any:
    """The smallest item along `axis`, which must not be empty; NaN if there is one."""
    return _extreme("minimum", x, axis, out, keepdims)


def max(x: Any, /, axis: Axes = None, out: None = None, keepdims: bool = False) -> Any:
    """The largest item along `axis`, which must not be empty; NaN if there is one."""
    return _extreme("maximum", x, axis, out, keepdims)


def mean(
    x: Any,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
) -> Any:
    """The mean along `axis`. That of integers or booleans is a `float64`."""
    node = node_of(x)
    axes = checked_axes(axis, node.rank)
    natural = node.dtype if node.dtype.kind in "fc" else F64
    wanted = natural if dtype is None else element_type(dtype)
    total = _accumulate("add", node, axes, wanted)
    if total.dtype.kind not in "fc":
        total = cast(total, F64)
    count = build.cast(build.size([node.shape[k] for k in axes]), total.dtype)
    return _finish(cast(apply("divide", total, count), wanted), node.rank, axes, keepdims, out)
