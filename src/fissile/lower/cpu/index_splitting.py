"""Cuts a loop where a test of its index changes, so that in each piece all lanes agree on it.

for j < n: x[select(j < m, j + n - m, j - m)]     ->     two pieces, each a contiguous read
"""

from typing import NamedTuple

from fissile.analysis.loop_nests import last_index, per_item
from fissile.ir.array import TRUE, Bounded, Cond, IndexVar, Lambda, Op, Prim, Var, affine, build
from fissile.ir.array.node import Node
from fissile.ir.array.walk import inside, rewrite_inside
from fissile.ir.types import BOOL, I64
from fissile.lower.cpu.partitioning import is_modest, smallness
from fissile.lower.state import Lowering

_MOST_TESTS = 32


class Test(NamedTuple):
    """`var` stands for `index < edge`, or if `rising` for `index >= edge`."""

    var: Var
    edge: Node
    rising: bool


class Pieces(NamedTuple):
    """`element` reads the variables of `tests`, and is valid if `holds`."""

    element: Lambda
    tests: list[Test]
    holds: Node


def _test(lw: Lowering, index: IndexVar, node: Node) -> tuple[Test, Node] | None:
    match node:
        case Prim("less" | "less_equal" as op, _, (low, high)) if low.dtype == I64:
            sides = affine.unpinned_form(low), affine.unpinned_form(high)
            others = [term for terms, _ in sides for term in terms if term is not index]
            terms, offset = affine.difference(high, low)
            scale = terms.pop(index, 0)
            if abs(scale) != 1 or not all(map(lw.knows, others)) or not all(map(is_modest, sides)):
                return None
            rest = terms, offset - (op == "less")  # the test is `scale * index + rest >= 0`
            edge = affine.plus(({}, int(scale < 0)), rest, -scale)
            return Test(build.var(BOOL), affine.from_form(edge), scale > 0), smallness(others)
    return None


def is_padded(lw: Lowering, element: Lambda) -> bool:
    """Whether the border of `element` is one branch, as to a padding, that `pieces` can settle.

    Then the border runs in whole vectors too, which matters where it is wide."""
    index, body = last_index(element), per_item(element)
    borders = [node for node in body if isinstance(node, Prim) and node.op == "likely"]
    match [node for node in body if isinstance(node, Op | Bounded)]:
        case [Cond(_, condition)]:
            tests = inside([condition], [index.id])
            return all(node in tests and _test(lw, index, node.args[0]) for node in borders)
    return False


def pieces(lw: Lowering, element: Lambda) -> Pieces:
    """All indices of `element` but the last must be bound."""
    index, tests, conditions = last_index(element), list[Test](), list[Node]()

    def replaced(node: Node, _: Node) -> Node | None:
        if len(tests) == _MOST_TESTS or (found := _test(lw, index, node)) is None:
            return None
        tests.append(found[0])
        conditions.append(found[1])
        return found[0].var

    if not any(_test(lw, index, node) for node in per_item(element)):
        return Pieces(element, [], TRUE)
    return Pieces(rewrite_inside(element, replaced), tests, build.conjunction(conditions))
