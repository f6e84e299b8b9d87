"""Basic indexing and transposes: views, as index maps.

Extents are kept as simple as they can be, so that equal ones are the same node:

    x[1:]    ->  generate(maximum(n - 1, 0), i -> x[i + 1])
    x[:-1]   ->  generate(maximum(n - 1, 0), i -> x[i])
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fissile.ir import build
from fissile.ir.affine import at_most
from fissile.ir.array import Const
from fissile.ir.build import ONE, ZERO, prim
from fissile.ir.errors import Unsupported
from fissile.ir.node import Node, Nodes
from fissile.language import scope
from fissile.language.data import is_data
from fissile.language.indices import checked_axes, checked_index, integer
from fissile.language.operands import node_of
from fissile.language.producers import gather
from fissile.language.scope import mistake
from fissile.language.values import Acc, Exp, wrap

#: Bounds and steps are clamped to this: it is past any extent, and their sums do not wrap.
_FAR = 1 << 61
_BEFORE = build.const(-1)


class Range(NamedTuple):
    """The positions that a slice picks."""

    start: Node
    step: Node
    length: Node

    def at(self, index: Node) -> Node:
        return prim("add", self.start, prim("multiply", index, self.step))


def _clamp(value: Node, low: Node, high: Node) -> Node:
    return prim("minimum", prim("maximum", value, low), high)


def _near(value: Any, what: str) -> Node | None:
    if value is None:
        return None
    node = integer(int(value) if isinstance(value, bool) else value, what)
    return build.const(max(-_FAR, min(node.value, _FAR))) if isinstance(node, Const) else node


def _bound(given: Node, extent: Node, low: Node, high: Node, is_lower: bool) -> Node:
    """A slice's bound as a position between `low` and `high`.

    A lower bound past `high`, or an upper bound before `low`, leaves the slice empty as it is.
    """
    sign = given.value if isinstance(given, Const) else None
    if at_most(ZERO, given) if sign is None else sign >= 0:
        return given if is_lower else prim("minimum", given, high)
    from_end = prim("add", given, extent)
    if sign is not None or at_most(given, _BEFORE):
        return prim("maximum", from_end, low) if is_lower else from_end
    return _clamp(prim("select", prim("less", given, ZERO), from_end, given), low, high)


def _span(start: Node | None, stop: Node | None, extent: Node, rising: bool) -> tuple[Node, Node]:
    """The first position of a slice, and how many positions lie between its bounds."""
    low, high = (ZERO, extent) if rising else (_BEFORE, prim("subtract", extent, ONE))
    lower, upper = (start, stop) if rising else (stop, start)
    lower = low if lower is None else _bound(lower, extent, low, high, is_lower=True)
    upper = high if upper is None else _bound(upper, extent, low, high, is_lower=False)
    length = prim("subtract", upper, lower)
    return lower if rising else upper, length if length is extent else prim("maximum", length, ZERO)


def slice_range(key: slice, extent: Node) -> Range:
    start, stop = _near(key.start, "a slice's bound"), _near(key.stop, "a slice's bound")
    step = _near(key.step, "a slice's step") or ONE
    if step is not ONE:
        site = scope.site(ValueError, "a slice's step cannot be zero")
        scope.require(prim("not_equal", step, ZERO), site)
    if isinstance(step, Const):
        first, length = _span(start, stop, extent, rising=step.value > 0)
    else:
        step = _clamp(step, build.const(-_FAR), build.const(_FAR))
        sides = zip(
            _span(start, stop, extent, True), _span(start, stop, extent, False), strict=True
        )
        first, length = (prim("select", prim("less", ZERO, step), *pair) for pair in sides)
    stride = prim("maximum", prim("absolute", step), ONE)
    rounded_up = prim("add", length, prim("subtract", stride, ONE))
    return Range(first, step, prim("floor_divide", rounded_up, stride))


def view(node: Node, shape: Nodes, source: Callable[[Nodes], Sequence[Node]]) -> Node:
    """The array of `shape` that reads `node` at `source(indices)`, which must be in range."""
    op = build.generate(scope.anchor(), shape, lambda at: [build.index(node, source(at))])
    return scope.results(op)[0]


def _is_advanced(item: Any) -> bool:
    if isinstance(item, bool | np.bool_ | list | tuple):
        return True
    if not is_data(item):
        return False
    node = node_of(item)
    return node.rank > 0 or node.dtype.kind == "b"


def _spelt_out(items: tuple[Any, ...], rank: int) -> list[Any]:
    """`items` with full slices for the ellipsis, or for the axes left over at the end."""
    dots = [position for position, item in enumerate(items) if item is ...]
    if len(dots) > 1:
        raise mistake(IndexError, "an index can have only one ellipsis ('...')")
    used = sum(item is not None for item in items) - len(dots)
    if used > rank:
        message = f"too many indices: the array has {rank} axes, but {used} were indexed"
        raise mistake(IndexError, message)
    at = dots[0] if dots else len(items)
    return [*items[:at], *[slice(None)] * (rank - used), *items[at + 1 :]]


def getitem(x: Any, key: Any) -> Any:
    """`x[key]`, for integers, slices, None and `...`; or for one array of integers."""
    node = node_of(x)
    items = key if isinstance(key, tuple) else (key,)
    if any(map(_is_advanced, items)):
        if len(items) == 1 and node_of(items[0]).dtype.kind != "b":
            return gather(x, items[0])
        message = "this kind of index is not supported: use fs.gather, fs.backpermute or fs.where"
        raise mistake(Unsupported, message)
    extents = node.shape
    shape: list[Node] = []
    #: For each axis of `x`: a fixed position, or a range and the axis of the result that walks it.
    picks: list[Node | tuple[Range, int]] = []
    for item in _spelt_out(items, node.rank):
        axis = len(picks)
        if item is None:
            shape.append(ONE)
        elif isinstance(item, slice):
            positions = slice_range(item, extents[axis])
            picks.append((positions, len(shape)))
            shape.append(positions.length)
        else:
            picks.append(checked_index(item, extents[axis], axis))

    def source(at: Nodes) -> list[Node]:
        return [p if isinstance(p, Node) else p[0].at(at[p[1]]) for p in picks]

    if not shape:
        element = build.index(node, source(()))
        return Exp(element, x.weak) if isinstance(x, Exp) else wrap(element)
    whole = [(Range(ZERO, ONE, extent), axis) for axis, extent in enumerate(extents)]
    if picks == whole and len(shape) == node.rank:
        return Acc(node)
    return Acc(view(node, tuple(shape), source))


def transpose(x: Any, /, axes: Sequence[int] | None = None) -> Any:
    """`x` with its axes in the order `axes`: by default, reversed."""
    node = node_of(x)
    order = checked_axes(axes, node.rank)[:: -1 if axes is None else 1]
    if len(order) != node.rank:
        raise mistake(ValueError, f"`axes` must name each of the {node.rank} axes, not {axes}")
    if order == tuple(range(node.rank)):
        return x if isinstance(x, Exp) else wrap(node)
    shape = tuple([node.shape[axis] for axis in order])
    return Acc(view(node, shape, lambda at: [at[order.index(k)] for k in range(node.rank)]))
