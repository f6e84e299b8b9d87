"""Loop partitioning: forms of an element for parts of its last axis, in which tests fall away.

    for j < n: x[select(likely(j + 1 < n), j + 1, n - 1)]   ->   for j < n - 1: x[j + 1]
    for j < n: x[select(j < m, j + n - m, j - m)]           ->   two pieces, each a contiguous read

The bounds of the parts depend on the outer indices, so schedules ask for this loop by loop.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from fissile.analysis.accesses import is_likely
from fissile.analysis.extents import excess
from fissile.analysis.loop_nests import last_index, per_item
from fissile.ir.array import TRUE, Bounded, Cond, IndexVar, Lambda, Op, Prim, Var, affine, build
from fissile.ir.array.affine import Form
from fissile.ir.array.build import ZERO, const, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import inside, rewrite_inside
from fissile.ir.types import BOOL
from fissile.passes.simplify.algebraic import simpler

#: Bounds are worked out from terms and scales below these, so that the sums cannot wrap.
_LARGEST_TERM, _LARGEST_SCALE = 1 << 48, 1 << 10
#: A border of no more items than this is thin.
_THIN = 4
#: Each test that a loop is split at takes a register, and a comparison for each piece.
_MOST_TESTS = 32

#: Whether a node has its value outside the loop.
Knows = Callable[[Node], bool]


class Interior(NamedTuple):
    """The element as it is for `start <= index < stop`, given that `holds`."""

    element: Lambda
    start: Node
    stop: Node
    holds: Node
    #: Whether it leaves out some items at the ends of the loop, and no more than a few.
    thin: bool


def interior(knows: Knows, element: Lambda) -> Interior:
    """All indices of `element` but the last must be bound."""
    finder = _Finder(knows, last_index(element))
    done: dict[Node, Node] = {}
    taken: dict[Lambda, Nodes] = {}
    for node in per_item(element):
        made = build.remake(node, lambda operand: done.get(operand, operand))
        done[node] = finder.assumed(made) or (made is not node and simpler(made, taken)) or made
    inner = build.remake(element, lambda operand: done.get(operand, operand))
    assert isinstance(inner, Lambda)
    return Interior(inner, finder.start, finder.stop, finder.holds, finder.thin)


def everywhere(element: Lambda) -> Interior:
    return Interior(element, ZERO, const(_LARGEST_TERM), TRUE, False)


def _is_modest(total: Form) -> bool:
    """Whether `total` cannot wrap, given the `_smallness` of its terms."""
    terms, offset = total
    return abs(offset) <= _LARGEST_TERM and all(abs(s) <= _LARGEST_SCALE for s in terms.values())


def _smallness(terms: Iterable[Node]) -> Node:
    unknown = [term for term in terms if not affine.is_small(term)]
    high, low = const(_LARGEST_TERM), const(-_LARGEST_TERM)
    return build.conjunction(
        prim("less", *pair) for term in unknown for pair in ((term, high), (low, term))
    )


class _Finder:
    def __init__(self, knows: Knows, index: IndexVar) -> None:
        self.knows, self.index = knows, index
        self.start: Node = ZERO
        self.stop: Node = const(_LARGEST_TERM)
        self.holds: Node = TRUE
        #: For each bound: how many items it leaves out, if that is a constant.
        self._borders: list[int | None] = []

    @property
    def thin(self) -> bool:
        return bool(self._borders) and all(n is not None and n <= _THIN for n in self._borders)

    def assumed(self, node: Node) -> Node | None:
        """What `node` is in the interior, which shrinks to make it so."""
        match node:
            case Prim("likely", _, (test,)) if (gap := affine.slack(test)) is not None:
                return TRUE if self._require(gap) else None
            case Prim("likely", _, (condition,)) if condition is TRUE:
                return TRUE
            case Bounded(index, extent):
                room = affine.plus(affine.difference(extent, index), ({}, -1))
                return index if self._require(affine.unpinned_form(index), room) else None
            case Cond(anchor, condition, then, otherwise) if is_likely(condition) and self.knows(
                condition
            ):
                self._also(condition)
                return Cond(anchor, TRUE, then, otherwise)
        return None

    def _also(self, condition: Node) -> None:
        self.holds = prim("bitwise_and", self.holds, condition)

    def _least(self, total: Form) -> Form | None:
        """The least of `total` over the loops inside this one, if that can be known out here."""
        least: Form = ({}, total[1])
        if not _is_modest(total):
            return None
        for term, scale in total[0].items():
            if term is self.index or self.knows(term):
                least = affine.plus(least, ({term: 1}, 0), scale)
            elif not (isinstance(term, IndexVar) and self.knows(term.extent)):
                return None
            elif scale < 0:
                least = affine.plus(least, ({term.extent: 1}, -1), scale)
        return least

    def _require(self, *totals: Form) -> bool:
        """Keeps to the indices at which none of `totals` is negative, if they can be found."""
        bounds = [bound for total in totals if (bound := self._least(total)) is not None]
        if len(bounds) < len(totals):
            return False
        for terms, offset in bounds:
            scale = terms.pop(self.index, 0)
            self._also(_smallness(terms))
            rest = affine.from_form((terms, offset))
            if not scale:
                self._also(prim("less_equal", ZERO, rest))
                continue
            limit = prim("floor_divide", rest, const(abs(scale)))
            if scale > 0:
                self.start = prim("maximum", self.start, prim("negative", limit))
                self._borders.append(excess(ZERO, limit))
            else:
                self.stop = prim("minimum", self.stop, prim("add", limit, build.ONE))
                moving, last = affine.unpinned_form(limit)
                beyond = excess(self.index.extent, affine.from_form((moving, 0)))
                self._borders.append(None if beyond is None else beyond - last - 1)
        return True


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


def _test(knows: Knows, index: IndexVar, node: Node) -> tuple[Test, Node] | None:
    if (gap := affine.slack(node)) is None:
        return None
    sides = [affine.unpinned_form(side) for side in node.operands]
    others = [term for terms, _ in sides for term in terms if term is not index]
    scale = gap[0].pop(index, 0)  # the test is `scale * index + gap >= 0`
    if abs(scale) != 1 or not all(map(knows, others)) or not all(map(_is_modest, sides)):
        return None
    edge = affine.plus(({}, int(scale < 0)), gap, -scale)
    return Test(build.var(BOOL), affine.from_form(edge), scale > 0), _smallness(others)


def is_padded(knows: Knows, element: Lambda) -> bool:
    """Whether the border of `element` is one branch, as to a padding, that a split can settle.

    Then the border runs in whole vectors too, which matters where it is wide."""
    index, body = last_index(element), per_item(element)
    borders = [node for node in body if isinstance(node, Prim) and node.op == "likely"]
    match [node for node in body if isinstance(node, Op | Bounded)]:
        case [Cond(_, condition)]:
            tests = inside([condition], [index.id])
            return all(node in tests and _test(knows, index, node.args[0]) for node in borders)
    return False


def split_at_tests(knows: Knows, element: Lambda) -> Pieces:
    """All indices of `element` but the last must be bound."""
    index, tests, conditions = last_index(element), list[Test](), list[Node]()

    def replaced(node: Node, _: Node) -> Node | None:
        if len(tests) == _MOST_TESTS or (found := _test(knows, index, node)) is None:
            return None
        tests.append(found[0])
        conditions.append(found[1])
        return found[0].var

    if not any(_test(knows, index, node) for node in per_item(element)):
        return Pieces(element, [], TRUE)
    return Pieces(rewrite_inside(element, replaced), tests, build.conjunction(conditions))
