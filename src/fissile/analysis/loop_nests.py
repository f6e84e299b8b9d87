"""The loops and branches around each node, as its free variables decide; and those inside."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from fissile.ir.array import (
    Bounded,
    Chain,
    Check,
    Cond,
    Fold,
    For,
    IndexVar,
    Lambda,
    Op,
    ParallelFor,
    Program,
)
from fissile.ir.array.build import ONE
from fissile.ir.array.node import Node, Nodes, memoised
from fissile.ir.array.walk import body_of, inside, is_plain, nodes_of


class Loop(NamedTuple):
    """One loop, or one branch."""

    #: Of its index, or else of its lambda's token.
    id: int
    #: How often it runs, if that is known before it starts.
    extent: Node | None
    #: Whether its steps are independent of each other.
    parallel: bool


Nest: TypeAlias = tuple[Loop, ...]


class Nests:
    """It knows the operations that it has entered. `nests_of` and `nests_within` enter all."""

    def __init__(self, outermost_first: Iterable[Node] = ()) -> None:
        self._of_variable: dict[int, Nest] = {}
        for node in outermost_first:
            if isinstance(node, Op):
                self.enter(node)

    def enter(self, op: Op) -> None:
        """Learns the variables that `op` binds. Those of its surroundings must be known."""
        outside, is_parallel = self.of(op), isinstance(op, ParallelFor) or not isinstance(op, For)
        for function in op.lambdas:
            nest = outside
            for param in function.params:
                if isinstance(param, IndexVar):
                    nest += (Loop(param.id, param.extent, is_parallel),)
                    self._of_variable[param.id] = nest
            if nest is outside:
                nest += (
                    Loop(function.ids[0], ONE if isinstance(op, Cond | Chain) else None, False),
                )
            for id_ in function.ids:
                self._of_variable.setdefault(id_, nest)

    def of(self, *nodes: Node) -> Nest:
        """The innermost place that any of `nodes` runs in."""
        nests = [self._of_variable.get(id_, ()) for node in nodes for id_ in node.free]
        return max(nests, key=len, default=())


@memoised
def nests_of(program: Program) -> Nests:
    return Nests(reversed(nodes_of(program)))


@memoised
def nests_within(op: Op) -> Nests:
    """Nests that start at `op`: what surrounds it does not count."""
    return Nests([op, *[node for function in op.lambdas for node in reversed(body_of(function))]])


def in_kernel(nest: Nest) -> bool:
    return any(level.parallel for level in nest)


def indices_of(element: Lambda) -> list[IndexVar]:
    return [param for param in element.params if isinstance(param, IndexVar)]


def last_index(element: Lambda) -> IndexVar:
    return indices_of(element)[-1]


@memoised
def per_item(element: Lambda) -> Nodes:
    """The nodes that run for each value of the last index."""
    return tuple(inside(element.roots, (element.ids[0], element.ids[-1])))


@memoised
def own_loops(element: Lambda) -> tuple[Op, ...]:
    """The operations, other than branches, that run directly in `element`."""
    body = body_of(element)
    inner = {id_ for node in body if isinstance(node, Lambda) for id_ in node.ids}
    loops = [node for node in body if isinstance(node, Op) and not isinstance(node, Cond)]
    return tuple([loop for loop in loops if inner.isdisjoint(loop.free)])


def is_even(element: Lambda, fold: Op) -> bool:
    """Whether `fold` takes the same steps for each item, and its totals can be joined anywhere."""
    return (
        isinstance(fold, Fold)
        and not element.effects
        and element.ids[-1] in fold.free
        and is_plain(fold.combine)
        and all(
            node.free.isdisjoint(element.ids)
            for node in (*fold.element.extents, *fold.neutral, fold.combine)
        )
    )


def only(element: Lambda, fold: Fold) -> Lambda:
    """`element`, with the totals of `fold` as its results."""
    return Lambda(element.token, element.params, (), fold.results)


def dependents(roots: Nodes, index: IndexVar) -> list[Node]:
    """In postorder, the nodes under `roots` that use `index`."""
    return [node for node in inside(roots, [index.id]) if index.id in node.free]


def _in_branches(branch: Cond) -> list[Node]:
    sides = branch.lambdas
    roots = [root for side in sides for root in side.roots]
    return inside(roots, [id_ for side in sides for id_ in side.ids])


def can_share_loops(roots: Nodes, index: IndexVar) -> bool:
    """Whether every loop that depends on `index` runs the same steps for each of its values."""
    for node in dependents(roots, index):
        if isinstance(node, Fold):
            if index.id in node.combine.free or any(
                index.id in e.free for e in node.element.extents
            ):
                return False
        elif isinstance(node, Cond):
            if any(isinstance(inner, Fold | For) for inner in _in_branches(node)):
                return False
        elif node.rank or isinstance(node, Op):
            return False
    return True


def checks_part_of_its_nest(element: Lambda) -> bool:
    """Whether an index is checked outside one of the loops, and so even if that has no steps."""
    indices = set(element.ids[1:])
    return len(indices) > 1 and any(
        isinstance(node, Bounded) and element.ids[0] not in node.free and not indices <= node.free
        for node in body_of(element)
    )


def can_fail(nodes: Sequence[Node]) -> bool:
    """Whether one of `nodes` may end the call. Any loop may, when the call is cancelled."""
    return any(isinstance(n, Bounded | Check | Op) and not isinstance(n, Cond) for n in nodes)
