"""How much work things are, in vector additions."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from fissile.analysis.accesses import is_border_choice, producer_of
from fissile.analysis.extents import long_axes, short_size
from fissile.analysis.loop_nests import Nest, nests_within, per_item
from fissile.ir.array import (
    Bounded,
    Cond,
    Fold,
    Generate,
    Index,
    Lambda,
    Lookup,
    Op,
    Prim,
    Program,
)
from fissile.ir.array.node import Node, Nodes, memoised
from fissile.ir.array.walk import body_of, nodes_of, postorder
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


def work(node: Node) -> int:
    """The cost of one scalar node, without its operands."""
    match node:
        case Prim(op, dtype):
            return 0 if op in _INDEX_OPS and dtype in (I64, BOOL) else PRIMITIVES[op].cost
        case Index() | Lookup():
            return READ
    return int(isinstance(node, Bounded))


@memoised
def hot_body(function: Lambda) -> Nodes:
    """The nodes that run inside `function`, without those that only borders need."""
    inside = set(body_of(function))

    def operands(node: Node) -> Iterable[Node]:
        taken = node.operands[1:2] if is_border_choice(node) else node.operands
        return [operand for operand in taken if operand in inside]

    return tuple(postorder([root for root in function.roots if root in inside], operands))


@memoised
def item_work(element: Lambda) -> int:
    """The work for each value of the last index, counting each loop's body once."""
    inner = set(per_item(element))
    return sum(work(node) for node in hot_body(element) if node in inner)


def work_by_nest(op: Op, nodes: Iterable[Node]) -> Counter[Nest]:
    """The work of one pass through each nest of loops: of `nodes`, and of storing the element."""
    nests, element = nests_within(op), op.lambdas[0]
    found = Counter({nests.of(element.token): READ * len(element.results)})
    for node in nodes:
        found[nests.of(node)] += work(node)
    return found


def costs_of(program: Program) -> Callable[[Generate], Cost]:
    """What it takes to compute an element of each array of `program` again."""
    for node in nodes_of(program):  # producers first, so that a long chain does not recurse
        if isinstance(node, Generate):
            _cost(node)
    return _cost


@memoised
def _cost(generate: Generate) -> Cost:
    repeats: dict[int, int] = {}
    own = source_rank = 0
    looping = False
    for node in reversed(hot_body(generate.element)):
        times = max([repeats.get(id_, 1) for id_ in node.free], default=1)
        own += times * work(node)
        if isinstance(node, Fold) and (size := short_size(node.element.extents)) is not None:
            for function in node.lambdas:
                repeats.update(dict.fromkeys(function.ids, times * size))
        elif isinstance(node, Op):
            looping = looping or not isinstance(node, Cond)
        elif isinstance(node, Index):
            rank = long_axes(node.array.shape)
            if (producer := producer_of(node)) and not _cost(producer).looping:
                rank = min(rank, _cost(producer).source_rank)
            source_rank = max(source_rank, rank)
    return Cost(own, looping, source_rank)


def record_bytes(fields: Iterable[Node]) -> int:
    return sum(field.dtype.itemsize for field in fields)
