"""The index maps by which a read near a border stays inside its axis.

A map looks like `select(likely(0 <= i - 1), i - 1, 0)`. Lowering splits the loop where `likely`
changes, so that the interior has no tests.
"""

from fissile.ir.array import build
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node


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
RULES = {"clamp": _clamp, "mirror": _mirror, "symmetric": _symmetric, "wrap": _wrap}


def is_inside(position: Node, extent: Node, early: bool = True, late: bool = True) -> Node:
    """The likely test of a position that may lie before its axis, behind it, or either."""
    tests = [prim("less_equal", ZERO, position)] if early else []
    tests += [prim("less", position, extent)] if late else []
    return build.conjunction(prim("likely", test) for test in tests)


def bordered(rule: str, position: Node, extent: Node, early: bool, late: bool) -> Node:
    """Where `rule` reads for `position`. `early` and `late` are as for `is_inside`."""
    if rule == "clamp" and early != late:
        outside = ZERO if early else prim("subtract", extent, ONE)
    else:
        outside = RULES[rule](position, extent)
    choice = prim("select", is_inside(position, extent, early, late), position, outside)
    return build.as_border(choice, rule, position, extent)
