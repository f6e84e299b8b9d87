"""Takes the reads of an array that no device can hold out of an operation, for the host to make.

    generate(n, i -> f(x[checked(at[i])]))
    ->  positions:  p = generate(n, i -> clamped(at[i]))
        the host:   items = x[p]
        rest:       generate(n, i -> f(items[i] after checked(at[i])))

Positions are computed for every item, also where a branch guards the read, and so they are clamped
and cannot fail. The checks stay in the rest. Both programs read their arrays in windows.
"""

from collections.abc import Collection
from typing import NamedTuple

from fissile.ir.array import (
    TRUE,
    After,
    Bounded,
    Generate,
    Index,
    IndexVar,
    Input,
    Op,
    affine,
    build,
)
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, postorder, rewrite_inside
from fissile.passes.fission.outlining import Host, Piece, slot
from fissile.passes.fission.scalars import formula
from fissile.passes.fission.splits import like


class Lookup(NamedTuple):
    """The slot `items` takes the items of `source` at `positions`, which broadcast together."""

    source: Node
    positions: list[Piece]
    items: Input
    extents: Nodes


class Lifted(NamedTuple):
    #: Each may need the items of those before it.
    lookups: list[Lookup]
    rest: Piece
    #: Whether the positions are affine. They then help only if they name few of the items.
    is_regular: bool


def lifted(host: Host, op: Op, sources: Collection[Node]) -> Lifted | None:
    """Without its irregular reads of `sources`, or if there are none without all of them."""
    element, lookups = op.lambdas[0], list[Lookup]()
    reads = [node for node in body_of(element) if isinstance(node, Index) and node.array in sources]
    irregular = [read for read in reads if not all(_is_affine(host, at) for at in read.indices)]
    chosen = set(irregular or reads)

    def rule(node: Node, made: Node) -> Node | None:
        if node not in chosen or not isinstance(made, Index):
            return None
        if (space := _Space.of(host, made)) is None:
            return None
        extents = tuple(space.extents.values())
        positions = [
            host.close(like(op, space.positions(at, extent)).results)
            for at, extent in zip(made.indices, made.array.shape)
        ]
        lookups.append(Lookup(made.array, positions, slot(made.dtype, extents), extents))
        return Index(lookups[-1].items, tuple([build.after(space.waits, k) for k in space.extents]))

    rest = rewrite_inside(element, rule)
    if not lookups:
        return None
    made = build.remake(op, lambda operand: rest if operand is element else operand)
    assert isinstance(made, Op)
    return Lifted(lookups, host.close(like(op, made).results), not irregular)


def _is_affine(host: Host, position: Node) -> bool:
    for term in affine.unpinned_form(position)[0]:
        if not (isinstance(term, IndexVar) or term.free <= host.ids):
            return False
    return True


class _Space:
    """The keys that decide where one read goes: loop indices, or a position in another array."""

    def __init__(self, host: Host) -> None:
        self._host = host
        #: Of each key.
        self.extents: dict[Node, Node] = {}
        #: The checks and the branches that come before the read.
        self.waits: list[Node] = []

    @classmethod
    def of(cls, host: Host, read: Index) -> "_Space | None":
        """None if a position depends on the state of a loop, or on the result of one."""
        space = cls(host)
        for node in postorder(read.indices, space._operands):
            if isinstance(node, After | Bounded) and not space._is_known(node):
                space.waits += node.waits if isinstance(node, After) else [node]
        if not space._explore(read.indices):
            ragged = space._ragged(read.indices)
            if ragged is None:
                return None
            key = build.unpinned(ragged.indices[0])
            space.extents = {key: ragged.array.shape[0]}
            space.waits += ragged.indices[0].waits if isinstance(ragged.indices[0], After) else []
            is_closed = space._explore(read.indices)
            if not is_closed or any(k.free & key.free for k in space.extents if k is not key):
                return None
        space.extents = space.extents or {ZERO: ONE}
        return space

    def _is_known(self, node: Node) -> bool:
        return node.free <= self._host.ids

    def _operands(self, node: Node) -> Nodes:
        if self._is_known(node) or node in self.extents:
            return ()
        if isinstance(node, Index):
            return node.indices
        return (node.index, node.extent) if isinstance(node, Bounded) else formula(node) or ()

    def _explore(self, positions: Nodes) -> bool:
        """Takes the loop indices in `positions` as keys. False if they depend on anything else."""
        for node in postorder(positions, self._operands):
            if self._is_known(node) or node in self.extents:
                continue
            if isinstance(node, IndexVar) and self._is_known(node.extent):
                self.extents[node] = node.extent
            elif isinstance(node, Index):
                if not self._is_known(node.array):
                    return False
            elif not isinstance(node, Bounded) and formula(node) is None:
                return False
        return True

    def _ragged(self, positions: Nodes) -> Index | None:
        """The first read of a vector in `positions` whose own position has no such keys."""
        self.extents = {}
        for node in postorder(positions, self._operands):
            if not (isinstance(node, Index) and node.array.rank == 1):
                continue
            if self._is_known(node.array) and not _Space(self._host)._explore(node.indices):
                return node
        return None

    def positions(self, position: Node, extent: Node) -> Op:
        """`position` for all keys. The axis of a key that it does not depend on has one item."""
        nodes = postorder((position,), self._operands)
        at = build.index_vars(own if key in nodes else ONE for key, own in self.extents.items())
        done: dict[Node, Node] = dict(zip(self.extents, at))
        for node in nodes:
            if self._is_known(node):
                done[node] = node
            elif node not in done:
                done[node] = _unfailing(node, done)
        element = build.function(at, [_clamped(done[position], extent)])
        return Generate(TRUE, element)


def _unfailing(node: Node, done: dict[Node, Node]) -> Node:
    match node:
        case After(_, value):
            return done[value]
        case Bounded(index, extent):
            own = done[index]
            return prim("select", prim("less", own, ZERO), prim("add", own, done[extent]), own)
        case Index(array, indices):
            return Index(array, tuple(map(_clamped, [done[at] for at in indices], array.shape)))
    return build.remake(node, done.__getitem__)


def _clamped(position: Node, extent: Node) -> Node:
    return prim("maximum", prim("minimum", position, prim("subtract", extent, ONE)), ZERO)
