"""The index maps by which a read near a border stays inside its axis.

A map looks like `select(likely(0 <= i - 1), i - 1, 0)`. Lowering splits the loop where `likely`
changes, so that the interior has no tests.
"""

from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

from fissile.ir.array import Prim, build
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node
from fissile.ir.array.walk import postorder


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


def bordered(rule: str, position: Node, extent: Node, early: bool, late: bool) -> Node:
    """Where `rule` reads for `position`. `early` and `late` are as for `is_inside`."""
    if rule == "clamp" and early != late:
        outside = ZERO if early else prim("subtract", extent, ONE)
    else:
        outside = _RULES[rule](position, extent)
    return prim("select", is_inside(position, extent, early, late), position, outside)


class Border(NamedTuple):
    rule: str
    position: Node
    extent: Node


def border_of(index: Node, extents: Iterable[Node]) -> Border | None:
    """The inverse of `bordered`. `extents` are guesses, for a map that does not test its extent."""
    if not (isinstance(index, Prim) and index.op == "select"):
        return None
    test, position, _ = index.args
    tests = postorder([test], lambda node: node.operands if node.dtype == test.dtype else ())
    tested = [node.args[1] for node in tests if isinstance(node, Prim) and node.op == "less"]
    for extent, early, late in product(tested or extents, (True, False), (True, False)):
        if is_inside(position, extent, early, late) is test:
            for rule in _RULES:
                if bordered(rule, position, extent, early, late) is index:
                    return Border(rule, position, extent)
    return None
