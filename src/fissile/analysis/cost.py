"""What it costs to compute an element again, in vector additions. Fusion weighs this."""

from collections.abc import Iterable
from typing import NamedTuple

from fissile.analysis.layouts import SHORT
from fissile.ir.array import (
    Bounded,
    Cond,
    Const,
    Fold,
    Generate,
    Index,
    Lambda,
    Lookup,
    Op,
    Prim,
    Result,
    affine,
)
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of, postorder
from fissile.ir.prims import PRIMITIVES
from fissile.ir.types import BOOL, I64

READ = 2
#: On indices, these mostly vanish into addresses and loop bounds.
_INDEX_OPS = frozenset(
    ("select", "minimum", "maximum", "less", "less_equal", "likely", "bitwise_and", "stretch")
)


class Cost(NamedTuple):
    #: The element's work. A producer that it reads counts as stored.
    own: int
    #: Whether it holds a loop of unknown length.
    looping: bool
    #: The most long axes that one of the stored arrays behind it has.
    source_rank: int

    @property
    def is_view(self) -> bool:
        """Whether it is at most one read, at a computed index."""
        return self.own <= READ and not self.looping


def short_extent(extent: Node) -> int | None:
    """The value of `extent`, if it is a constant small enough to unroll."""
    value = constant_extent(extent)
    return value if value is not None and value <= SHORT else None


def constant_extent(extent: Node) -> int | None:
    """A negative constant, which a check keeps from use, counts as unknown."""
    return int(extent.value) if isinstance(extent, Const) and extent.value >= 0 else None


def short_size(extents: Iterable[Node]) -> int | None:
    size = 1
    for extent in extents:
        value = short_extent(extent)
        if value is None:
            return None
        size *= value
    return size if size <= SHORT else None


def record_axes(read: Index) -> int:
    """How many last axes make up a short record of which `read` takes a constant field."""
    shape, axes = read.array.shape, 0
    while axes < len(shape) and short_size(shape[~axes:]):
        field = read.indices[~axes]
        if not (isinstance(field, Const) and 0 <= field.value < (short_extent(shape[~axes]) or 0)):
            break
        axes += 1
    return axes


def long_axes(extents: Iterable[Node]) -> int:
    return sum(short_extent(extent) is None for extent in extents)


def producer_of(read: Node) -> Generate | None:
    """The `Generate` whose element `read` is."""
    match read:
        case Index(Result(Generate() as producer)):
            return producer
    return None


def is_border_choice(node: Node) -> bool:
    """Whether `node` is `select(likely(...), inside, border)`."""
    return isinstance(node, Prim) and node.op == "select" and is_likely(node.args[0])


def is_likely(node: Node) -> bool:
    if isinstance(node, Prim) and node.op == "bitwise_and":
        return all(map(is_likely, node.args))
    return isinstance(node, Prim) and node.op == "likely"


def plain_terms(index: Node) -> dict[Node, int]:
    """The terms of `index` away from borders, without stretching or checks."""
    terms: dict[Node, int] = {}
    for term, scale in affine.unpinned_form(index)[0].items():
        inner = None
        if is_border_choice(term):
            inner = term.operands[1]
        elif isinstance(term, Bounded) or (isinstance(term, Prim) and term.op == "stretch"):
            inner = term.operands[0]
        found = {term: 1} if inner is None else plain_terms(inner)
        terms.update({each: scale * factor for each, factor in found.items()})
    return terms


def work(node: Node) -> int:
    """The cost of one scalar node, without its operands."""
    match node:
        case Prim(op, dtype):
            return 0 if op in _INDEX_OPS and dtype in (I64, BOOL) else PRIMITIVES[op].cost
        case Index() | Lookup():
            return READ
    return int(isinstance(node, Bounded))


def hot_body(function: Lambda) -> list[Node]:
    """The nodes that run inside `function`, without those that only borders need."""
    inside = set(body_of(function))

    def operands(node: Node) -> Iterable[Node]:
        taken = node.operands[1:2] if is_border_choice(node) else node.operands
        return [operand for operand in taken if operand in inside]

    return postorder(
        [root for root in function.effects + function.results if root in inside], operands
    )


class Costs:
    def __init__(self, roots: Iterable[Node]) -> None:
        self._known: dict[Generate, Cost] = {}
        for node in postorder(roots):  # producers first, so that a long chain does not recurse
            if isinstance(node, Generate):
                self.of(node)

    def of(self, generate: Generate) -> Cost:
        if generate not in self._known:
            self._known[generate] = self._measure(generate.element)
        return self._known[generate]

    def _measure(self, element: Lambda) -> Cost:
        repeats: dict[int, int] = {}
        own = source_rank = 0
        looping = False
        for node in reversed(hot_body(element)):
            times = max([repeats.get(id_, 1) for id_ in node.free], default=1)
            own += times * work(node)
            if isinstance(node, Fold) and (size := short_size(node.element.extents)) is not None:
                for function in node.lambdas:
                    repeats.update(dict.fromkeys(function.ids, times * size))
            elif isinstance(node, Op):
                looping = looping or not isinstance(node, Cond)
            elif isinstance(node, Index):
                producer = producer_of(node)
                cost = None if producer is None else self.of(producer)
                rank = long_axes(node.array.shape)
                if cost is not None and not cost.looping:
                    rank = min(rank, cost.source_rank)
                source_rank = max(source_rank, rank)
        return Cost(own, looping, source_rank)
