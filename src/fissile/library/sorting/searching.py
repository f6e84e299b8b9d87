"""Finding positions: of extremes, of items that are not zero, and in sorted arrays."""

from typing import Any

from fissile.ir.array import FALSE, build
from fissile.ir.array.build import ONE, ZERO, prim, unravel
from fissile.ir.array.extremes import first_extreme
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Unsupported
from fissile.ir.types import BOOL, F64, I64
from fissile.language.elementwise import cast
from fissile.language.indices import checked_axis
from fissile.language.ops.control import for_loop
from fissile.language.ops.folds import has_items, reduce
from fissile.language.ops.producers import gather
from fissile.language.staging.tabulate import tabulate
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, Exp
from fissile.library.argument_checks import demand
from fissile.library.arrays import as_node, common_type, one_of, require_castable, require_rank
from fissile.library.elementwise.formulas import isnan
from fissile.library.indexing import parsing
from fissile.library.reductions.basic import farthest, finish
from fissile.library.sorting.sorts import sort_keys

__all__ = ["argmax", "argmin", "nonzero", "searchsorted"]


@scope.one_operation()
def _position(op: str, x: Any, axis: int | None, out: Any, keepdims: bool) -> Any:
    node = as_node(x)
    shape = node.shape
    if out is not None:
        require_castable(as_node(out).dtype, I64, "safe")
    if axis is not None and not shape:
        axis = checked_axis(axis, 1) or None  # NumPy takes a 0-d array for a vector
    axes = tuple(range(node.rank)) if axis is None else (checked_axis(axis, node.rank),)
    site = scope.site(ValueError, f"attempt to get arg{op[:3]} of an empty sequence")
    scope.require(has_items([shape[k] for k in axes]), site)

    def position(at: Nodes) -> list[Node]:
        return [build.ravel([at[k] for k in axes], [shape[k] for k in axes])]

    if not shape:
        return finish(ZERO, axes, keepdims, out)
    (positions,) = scope.results(build.generate(scope.anchor(), shape, position))
    neutral = farthest(op, node.dtype), farthest("minimum", I64)
    combine = first_extreme(op, node.dtype)
    _, found = reduce((node, positions), shape, axes, combine, (), neutral, True)
    return finish(found, axes, keepdims, out)


def argmin(x: Any, /, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """The position of the first smallest item, or first NaN, along `axis` or in row-major order."""
    return _position("minimum", x, axis, out, keepdims)


def argmax(x: Any, /, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """The position of the first largest item, or first NaN, along `axis` or in row-major order."""
    return _position("maximum", x, axis, out, keepdims)


def nonzero(x: Any, /) -> tuple[Any, ...]:
    """For each axis, the indices of the items that are not zero, in row-major order."""
    node = as_node(x)
    require_rank(node, 1, "nonzero")
    flat = parsing.kept(cast(node, BOOL))
    if node.rank == 1:
        return (Acc(flat),)
    op = build.generate(
        scope.anchor(), flat.shape, lambda at: unravel(build.index(flat, at), node.shape)
    )
    return tuple(map(Acc, scope.results(op)))


def _sorts_before(x: Node, y: Node) -> Node:
    def before(a: Node, b: Node) -> Node:
        only_second = prim("bitwise_and", isnan(b), prim("invert", isnan(a)))
        return prim("bitwise_or", prim("less", a, b), only_second)

    result: Node = FALSE
    for a, b in zip(sort_keys(x)[::-1], sort_keys(y)[::-1], strict=True):
        tied = prim("bitwise_and", prim("invert", before(b, a)), result)
        result = prim("bitwise_or", before(a, b), tied)
    return result


def _bit_length(count: Node) -> Node:
    """From the exponent of `count` as a float, which is exact for any extent."""
    bits = prim("bitcast", build.cast(count, F64), dtype=I64)
    exponent = prim("right_shift", bits, build.const(52))
    return prim("maximum", prim("subtract", exponent, build.const(1022)), ZERO)


@scope.one_operation()
def searchsorted(x1: Any, /, v: Any, side: str = "left", sorter: Any = None) -> Any:
    """Where each item of `v` would go in the sorted `x1`: "left" or "right" of its equals.

    Every search takes the same number of steps and has no branch, so that they run in lanes.
    """
    is_left = one_of(side, "side", "left", "right") == "left"
    table, wanted = as_node(x1), as_node(v)
    if table.rank != 1:
        raise mistake(ValueError, f"searchsorted needs an array with one axis, not {table.rank}")
    if sorter is not None:
        order = as_node(sorter)
        if order.rank != 1:
            raise mistake(ValueError, f"`sorter` must have one axis, not {order.rank}")
        lengths = *order.shape, *table.shape
        site = scope.site(ValueError, "`sorter` has {} items, but the array has {}")
        scope.require(prim("equal", *lengths), site, *lengths)
        message = "`sorter` holds a position out of range, which NumPy may or may not read"
        is_outside = (Acc(order) < 0) | (Acc(order) >= Exp(order.shape[0]))
        demand(~is_outside.any(), message, error=Unsupported)
        table = gather(Acc(table), Acc(order)).node
    dtype, last = common_type(table, wanted), prim("subtract", table.shape[0], ONE)
    steps = _bit_length(prim("add", last, table.shape[0]))

    def element(at: Nodes) -> Any:
        value = build.cast(build.index(wanted, at), dtype)

        def halve(step: Exp, start: Exp) -> Exp:
            # The answer is within `left` of `start`, and `start + left` never passes the end.
            left = prim("add", prim("right_shift", last, step.node), ONE)
            beyond = prim("add", start.node, prim("maximum", prim("right_shift", left, ONE), ONE))
            item = build.cast(build.index(table, (prim("subtract", beyond, ONE),)), dtype)
            if is_left:
                return Exp(prim("select", _sorts_before(item, value), beyond, start.node))
            return Exp(prim("select", _sorts_before(value, item), start.node, beyond))

        return for_loop(0, Exp(steps), halve, Exp(ZERO))

    return tabulate(wanted.shape, element)
