"""Finds the part of a loop that is away from every border, where checks and clamps fall away.

for j < n: x[select(likely(j + 1 < n), j + 1, n - 1)]
->  for j < n - 1: x[j + 1]
"""

from collections.abc import Iterable
from typing import NamedTuple

from fissile.analysis.accesses import is_likely
from fissile.analysis.extents import excess
from fissile.analysis.loop_nests import last_index
from fissile.ir.array import TRUE, Bounded, Cond, IndexVar, Lambda, Prim, affine, build
from fissile.ir.array.affine import Form
from fissile.ir.array.build import ZERO, const, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import inside
from fissile.lower.cpu.state import Lowering
from fissile.passes.simplify.algebraic import simpler

#: Bounds are worked out from terms and scales below these, so that the sums cannot wrap.
_LARGEST_TERM, _LARGEST_SCALE = 1 << 48, 1 << 10
_THIN = 4


class Interior(NamedTuple):
    """The element as it is for `start <= index < stop`, given that `holds`."""

    element: Lambda
    start: Node
    stop: Node
    holds: Node
    #: Whether it leaves out some items at the ends of the loop, and no more than a few.
    thin: bool


def interior(lw: Lowering, element: Lambda) -> Interior:
    """All indices of `element` but the last must be bound."""
    finder = _Finder(lw, last_index(element))
    done: dict[Node, Node] = {}
    taken: dict[Lambda, Nodes] = {}
    for node in inside(element.roots, (element.ids[0], element.ids[-1])):
        made = build.remake(node, lambda operand: done.get(operand, operand))
        done[node] = finder.assumed(made) or (made is not node and simpler(made, taken)) or made
    inner = build.remake(element, lambda operand: done.get(operand, operand))
    assert isinstance(inner, Lambda)
    return Interior(inner, finder.start, finder.stop, finder.holds, finder.thin)


def everywhere(element: Lambda) -> Interior:
    return Interior(element, ZERO, const(_LARGEST_TERM), TRUE, False)


def is_modest(total: Form) -> bool:
    """Whether `total` cannot wrap, given the `smallness` of its terms."""
    terms, offset = total
    return abs(offset) <= _LARGEST_TERM and all(abs(s) <= _LARGEST_SCALE for s in terms.values())


def smallness(terms: Iterable[Node]) -> Node:
    unknown = [term for term in terms if not affine.is_small(term)]
    high, low = const(_LARGEST_TERM), const(-_LARGEST_TERM)
    return build.conjunction(
        prim("less", *pair) for term in unknown for pair in ((term, high), (low, term))
    )


class _Finder:
    def __init__(self, lw: Lowering, index: IndexVar) -> None:
        self.lw, self.index = lw, index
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
            case Prim("likely", _, (Prim("less" | "less_equal" as op, _, (low, high)),)):
                gap = affine.plus(affine.difference(high, low), ({}, -(op == "less")))
                return TRUE if self._require(gap) else None
            case Prim("likely", _, (condition,)) if condition is TRUE:
                return TRUE
            case Bounded(index, extent):
                room = affine.plus(affine.difference(extent, index), ({}, -1))
                return index if self._require(affine.unpinned_form(index), room) else None
            case Cond(anchor, condition, then, otherwise) if is_likely(condition) and self.lw.knows(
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
        if not is_modest(total):
            return None
        for term, scale in total[0].items():
            if term is self.index or self.lw.knows(term):
                least = affine.plus(least, ({term: 1}, 0), scale)
            elif not (isinstance(term, IndexVar) and self.lw.knows(term.extent)):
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
            self._also(smallness(terms))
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
                self._borders.append(excess(self.index.extent, prim("add", limit, build.ONE)))
        return True
