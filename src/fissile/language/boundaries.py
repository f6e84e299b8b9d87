"""Reads that may fall outside an axis, as `stencil`, `pad` and `convolve` make them.

A read near a border is an index map, such as `select(likely(0 <= i - 1), i - 1, 0)`. Lowering
splits the loop where `likely` changes, so that the interior has no tests.
"""

from collections.abc import Callable, Sequence

from fissile.ir import build
from fissile.ir.array import TRUE
from fissile.ir.build import ONE, ZERO, prim
from fissile.ir.node import Node, Nodes

#: Offsets stay under this, so that sums with indices never wrap.
FARTHEST = 1 << 55


def _clamp(position: Node, extent: Node) -> Node:
    return prim("minimum", prim("maximum", position, ZERO), prim("subtract", extent, ONE))


def _mirror(position: Node, extent: Node) -> Node:
    last = prim("subtract", extent, ONE)
    period = prim("maximum", prim("add", last, last), ONE)
    phase = prim("remainder", position, period)
    return prim("minimum", phase, prim("subtract", period, phase))


def _symmetric(position: Node, extent: Node) -> Node:
    period = prim("add", extent, extent)
    phase = prim("remainder", position, period)
    return prim("minimum", phase, prim("subtract", prim("subtract", period, ONE), phase))


def _wrap(position: Node, extent: Node) -> Node:
    return prim("remainder", position, extent)


#: Where each rule reads for a position that is outside its axis, however far.
_RULES = {"clamp": _clamp, "mirror": _mirror, "symmetric": _symmetric, "wrap": _wrap}


def is_inside(position: Node, extent: Node, early: bool = True, late: bool = True) -> Node:
    """The likely test of a position that may lie before its axis, behind it, or either."""
    tests = [prim("less_equal", ZERO, position)] if early else []
    tests += [prim("less", position, extent)] if late else []
    return build.conjunction(prim("likely", test) for test in tests)


def locate(
    rule: str, centre: Node, offset: Node, extent: Node, early: bool, late: bool
) -> tuple[Node, Node]:
    """The index to read, and the condition under which it is read in place of a constant.

    `rule` is a key of `_RULES`, or "constant". `early` and `late` are as for `is_inside`.
    """
    position = prim("add", centre, offset)
    inside = is_inside(position, extent, early, late)
    if rule == "constant" or inside is TRUE:
        return position, inside
    if rule == "clamp" and early != late:
        outside = ZERO if early else prim("subtract", extent, ONE)
    else:
        outside = _RULES[rule](position, extent)
    # A proof may leave only `outside`, which must not be read where the array is empty.
    chosen = prim("select", inside, position, outside)
    return chosen if centre.free <= chosen.free else build.after((centre,), chosen), TRUE


def guarded(
    tests: Sequence[Node],
    at: Sequence[Node],
    items: Callable[[Nodes], Sequence[Node]],
    fill: Sequence[Node],
) -> Sequence[Node]:
    """`items(at)`, read only where all `tests` hold; and `fill` elsewhere."""

    def pinned(token: Node) -> list[Node]:
        indices = tuple([build.after((token,), index) for index in at])
        return [build.after((token,), item) for item in items(indices)]

    return build.branch(build.conjunction(tests), pinned, lambda _: fill) if tests else pinned(TRUE)
