"""How far a read lies from the item that it helps to compute: its footprint on one axis.

x[select(likely(i + 1 < n), i + 1, n - 1)]   reaches from i + 0 to i + 1
"""

from typing import NamedTuple

from fissile.analysis.extents import excess
from fissile.ir.array import Border, Bounded, Const, IndexVar, affine, build
from fissile.ir.array.node import Node


class Span(NamedTuple):
    """Offsets from `low` to `high`, both included."""

    low: int = 0
    high: int = 0

    @property
    def width(self) -> int:
        return self.high - self.low

    def plus(self, other: "Span") -> "Span":
        return Span(self.low + other.low, self.high + other.high)

    def hull(self, other: "Span") -> "Span":
        return Span(min(self.low, other.low), max(self.high, other.high))


class Reach(NamedTuple):
    #: Of `straight`, from the index.
    span: Span
    #: The position before it wraps round the axis, if it does.
    straight: Node
    wraps: bool = False


def reach(position: Node, index: IndexVar, extent: Node) -> Reach | None:
    """Where `position` lies, from `index`, on an axis of `extent` items; None if unbounded."""
    terms, offset = affine.unpinned_form(position)
    moving = [term for term in terms if index.id in term.free]
    if len(moving) != 1 or terms.pop(moving[0]) != 1:
        return None
    found = _of_term(moving[0], index, extent)
    if found is None or (found.wraps and (terms or offset) and excess(extent, index.extent)):
        return None
    span = found.span.plus(Span(offset, offset))
    for term, scale in terms.items():
        if not (isinstance(term, IndexVar) and isinstance(term.extent, Const)):
            return None
        last = scale * max(0, term.extent.value - 1)
        span = span.plus(Span(min(0, last), max(0, last)))
    if not found.wraps:
        return Reach(span, position)
    return Reach(span, build.prim("add", found.straight, affine.from_form((terms, offset))), True)


def _of_term(term: Node, index: IndexVar, extent: Node) -> Reach | None:
    if term is index:
        return Reach(Span(), term)
    if isinstance(term, Bounded) and affine.at_most(build.ZERO, term.index):
        inner = reach(term.index, index, extent)
        return None if inner is None or inner.wraps else Reach(inner.span, term)
    if not isinstance(term, Border):
        return None
    inner, longer = reach(term.position, index, extent), excess(term.length, index.extent)
    if inner is None or longer is None:
        return None
    if term.rule == "wrap":
        return inner._replace(wraps=True) if excess(extent, term.length) == 0 else None
    if inner.wraps:
        return None
    low, high = inner.span
    overhang = 0 if term.rule == "clamp" else max(-low, high - longer, 0)
    return Reach(Span(min(low, longer - overhang), max(high, overhang)), term)
