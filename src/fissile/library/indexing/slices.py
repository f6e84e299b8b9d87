"""The positions that a slice picks.

Extents are kept as simple as they can be, so that equal ones are the same node:

    x[1:]    ->  generate(maximum(n - 1, 0), i -> x[i + 1])
    x[:-1]   ->  generate(maximum(n - 1, 0), i -> x[i])
"""

from typing import Any, NamedTuple

from fissile.ir.array import Const, build
from fissile.ir.array.affine import at_most
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node
from fissile.language.indices import integer
from fissile.language.trace import scope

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
