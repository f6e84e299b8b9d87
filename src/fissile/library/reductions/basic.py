"""NumPy's reductions, as folds."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from fissile.ir.array import Lambda, build
from fissile.ir.array.build import ONE
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import BOOL, F16, F32, I64, U64, DType
from fissile.language.broadcasting import expand, require_stretchable
from fissile.language.derivatives import differentiated_as
from fissile.language.elementwise import apply, cast
from fissile.language.indices import checked_axes
from fissile.language.interop.data import element_type
from fissile.language.memory.places import remap
from fissile.language.operands import scalar
from fissile.language.ops.folds import has_items, reduce
from fissile.language.ops.scans import operator
from fissile.language.trace import scope
from fissile.language.values import wrap
from fissile.library.arrays import as_node, known
from fissile.library.indexing.assignment import as_mask, deliver, deliver_unchanged, stored_as_item
from fissile.library.reductions import scaled

__all__ = ["all", "amax", "amin", "any", "count_nonzero", "max", "min", "prod", "sum"]

Axes: TypeAlias = int | tuple[int, ...] | None

_ON_BOOLEANS = {
    "add": "bitwise_or",
    "maximum": "bitwise_or",
    "multiply": "bitwise_and",
    "minimum": "bitwise_and",
}


def reduced_axes(axis: Axes, rank: int) -> tuple[int, ...]:
    """NumPy lets a lone 0 or -1 stand for no axis of a 0-d array."""
    return () if not rank and type(axis) is int and axis in (0, -1) else checked_axes(axis, rank)


def on_type(op: str, dtype: DType) -> str:
    """The primitive that computes the ufunc `op` for `dtype`."""
    return _ON_BOOLEANS[op] if dtype.kind == "b" else op


def farthest(op: str, dtype: DType) -> Node:
    """The value that never wins a "minimum" or a "maximum"."""
    value: complex
    if dtype.kind in "fc":
        value = math.inf if op == "minimum" else -math.inf
        value = complex(value, value) if dtype.kind == "c" else value
    elif dtype.kind == "b":
        value = op == "minimum"
    else:
        value = np.iinfo(dtype).max if op == "minimum" else np.iinfo(dtype).min
    return build.const(value, dtype)


def monoid(op: str, dtype: DType) -> tuple[Lambda, Nodes]:
    """The ufunc `op`, and what leaves its every operand as it is, to the last bit; if any does."""
    neutral: Nodes
    if op == "add":
        neutral = (build.const(complex(-0.0, -0.0) if dtype.kind == "c" else -0.0, dtype),)
    elif dtype.kind == "c":
        neutral = ()
    else:
        neutral = (build.const(1, dtype) if op == "multiply" else farthest(op, dtype),)
    return operator(on_type(op, dtype), dtype), neutral


def total_type(own: DType, dtype: DTypeLike | None, out: Any = None) -> DType:
    """The type of a sum or a product: small integers widen to 64 bits, and `out` may widen it."""
    if dtype is not None:
        return element_type(dtype)
    natural = {"b": I64, "i": I64, "u": U64}.get(own.kind, own)
    return element_type(np.promote_types(natural, getattr(out, "dtype", natural)))


def working_type(dtype: DType) -> DType:
    """The type in which a total of `dtype` is kept: `float16` would lose too much."""
    return F32 if dtype == F16 else dtype


def mask_for(node: Node, where: Any) -> Node:
    """The argument `where`, with the shape of `node`."""
    mask = as_mask(where)
    require_stretchable(mask.shape, node.shape)
    return expand(mask, node.shape, scope.anchor())


def _fold(op: str, node: Node, axes: tuple[int, ...], seed: Node | None, where: Any) -> Node:
    combine, neutral = monoid(op, node.dtype)
    if where is not True:
        skipped = build.const(1, node.dtype) if op == "multiply" else (*neutral, seed)[0]
        assert skipped is not None
        node = apply("select", mask_for(node, where), node, skipped)
    init = () if seed is None else (seed,)

    def plain() -> Node:
        return reduce((node,), node.shape, axes, combine, init, neutral, True)[0]

    if op != "multiply" or node.dtype.kind not in "fc" or seed is None:
        return plain()
    join, unit = scaled.monoid(node.dtype)
    pairs = reduce(scaled.split(node), node.shape, axes, join, scaled.split(seed), unit, True)
    return differentiated_as(scaled.joined(*pairs), plain)


def accumulate(
    op: str, node: Node, axes: tuple[int, ...], dtype: DType, initial: Any = None, where: Any = True
) -> Node:
    """The sum or product of `node` as `dtype`, in the `working_type` of that."""
    first = int(op == "multiply") if initial is None else scalar(initial, "`initial`")
    working = working_type(dtype)
    seed = cast(stored_as_item(first, dtype), working)
    return _fold(op, cast(cast(node, dtype), working), axes, seed, where)


def with_axes(result: Node, axes: tuple[int, ...]) -> Node:
    """The `result` of a reduction, with an extent of 1 for each of the `axes` that it took away."""
    if not axes:
        return result
    rank, extents = result.rank + len(axes), iter(result.shape)
    shape = tuple([ONE if axis in axes else next(extents) for axis in range(rank)])
    return remap(result, shape, lambda at: [at[k] for k in range(rank) if k not in axes])


def finish(result: Node, axes: tuple[int, ...], keepdims: bool, out: Any) -> Any:
    return deliver(
        wrap(with_axes(result, axes) if known(keepdims, "`keepdims`") else result), out, "unsafe"
    )


def _require_first(op: str, node: Node, axes: tuple[int, ...], where: Any) -> None:
    """For a reduction that has no `initial`."""
    if where is not True:
        raise scope.mistake(ValueError, f"{op} has no identity, so `where` needs `initial`")
    message = f"zero-size array to reduction operation {op} which has no identity"
    scope.require(has_items([node.shape[k] for k in axes]), scope.site(ValueError, message))


@scope.one_operation()
def _total(
    op: str, x: Any, axis: Axes, dtype: Any, out: Any, keepdims: bool, initial: Any, where: Any
) -> Any:
    node = as_node(x)
    axes = reduced_axes(axis, node.rank)
    wanted = total_type(node.dtype, dtype, out)
    if initial is None:  # NumPy starts from the first item
        _require_first(op, node, axes, where)
        initial = wrap(monoid(op, wanted)[1][0]) if op == "add" else 1
    return finish(
        cast(accumulate(op, node, axes, wanted, initial, where), wanted), axes, keepdims, out
    )


def _extreme(
    op: str, x: Any, axis: Axes, out: Any, keepdims: bool, initial: Any, where: Any
) -> Any:
    node, seed = as_node(x), None
    axes = reduced_axes(axis, node.rank)
    if initial is not None:
        seed = stored_as_item(scalar(initial, "`initial`"), node.dtype)
    else:
        _require_first(op, node, axes, where)
    return deliver_unchanged(finish(_fold(op, node, axes, seed, where), axes, keepdims, None), out)


def sum(
    x: Any,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = 0,
    where: Any = True,
) -> Any:
    """The sum along `axis`, as accurate as a pairwise one. Small integers widen to 64 bits."""
    return _total("add", x, axis, dtype, out, keepdims, initial, where)


def prod(
    x: Any,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = 1,
    where: Any = True,
) -> Any:
    """The product along `axis`. Small integers widen to 64 bits."""
    return _total("multiply", x, axis, dtype, out, keepdims, initial, where)


def min(
    x: Any,
    /,
    axis: Axes = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """The smallest item along `axis`, which must not be empty; NaN if there is one."""
    return _extreme("minimum", x, axis, out, keepdims, initial, where)


def max(
    x: Any,
    /,
    axis: Axes = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """The largest item along `axis`, which must not be empty; NaN if there is one."""
    return _extreme("maximum", x, axis, out, keepdims, initial, where)


amin, amax = min, max


def all(
    x: Any, /, axis: Axes = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    """Whether no item along `axis` is zero."""
    return _total("multiply", x, axis, BOOL, out, keepdims, 1, where)


def any(
    x: Any, /, axis: Axes = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    """Whether some item along `axis` is not zero."""
    return _total("add", x, axis, BOOL, out, keepdims, 0, where)


def count_nonzero(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """How many items along `axis` are not zero."""
    return sum(wrap(cast(as_node(x), BOOL)), axis, keepdims=keepdims)
