"""Loop distribution: the loops inside an element function become operations of their own.

    for i: s = fold(k -> a[i, k] * w[k]); ... s ...
    ->  t = generate(n, i -> fold(k -> a[i, k] * w[k]));  for i: ... t[i] ...

What is left can be run in any order of its indices, and fusion decides what is stored.
"""

from collections.abc import Callable, Collection, Mapping, Sequence

from fissile.ir.array import (
    Cond,
    Generate,
    IndexVar,
    Lambda,
    Op,
    Reshape,
    Result,
    Stored,
    Tagged,
    build,
)
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import apply, body_of, inside
from fissile.transforms.building import array, transplant
from fissile.transforms.shapes import resolved


def is_looping(node: Node) -> bool:
    """Whether one item of `node` takes a loop to compute, or the whole of an array."""
    if isinstance(node, Generate | Cond):
        inner = [each for function in node.lambdas for each in body_of(function)]
        gives_arrays = isinstance(node, Cond) and any(result.rank for result in node.results)
        return gives_arrays or any(
            isinstance(n, Op) and not isinstance(n, Cond | Tagged) for n in inner
        )
    return isinstance(node, Op | Reshape | Stored) and not isinstance(node, Tagged)


class Tables:
    """Arrays that hold nodes for all values of their indices. Each node is tabulated once."""

    def __init__(
        self,
        anchor: Node,
        extents: Mapping[Node, Node],
        is_wanted: Callable[[Node, bool], bool] = lambda node, _: is_looping(node),
    ) -> None:
        """`is_wanted` is also told whether the node leaves out some of the indices."""
        self._anchor, self._extents, self._is_wanted = anchor, extents, is_wanted
        self._reads: dict[Node, Node] = {}

    def distribute(
        self, roots: Sequence[Node], loops: Sequence[IndexVar], inner: Collection[int] = ()
    ) -> tuple[tuple[IndexVar, ...], Nodes]:
        """New `loops`, and `roots` on them. What uses one of the variables `inner` stays."""
        ids = frozenset([loop.id for loop in loops])
        order = inside(roots, ids)
        hidden = {id_ for node in order if isinstance(node, Lambda) for id_ in node.ids}.union(
            inner
        )
        seen = set(order)
        for node in order:
            if isinstance(node, Lambda | Result | IndexVar) or not hidden.isdisjoint(node.free):
                continue
            values = (
                tuple(filter(seen.__contains__, node.results)) if isinstance(node, Op) else (node,)
            )
            if not self._reads.keys() >= set(values) and self._is_wanted(
                node, not ids <= node.free
            ):
                self._tabulate(node, [loop for loop in loops if loop.id in node.free])
        renamed = build.index_vars([loop.extent for loop in loops])
        values_by_id = {old.id: new for old, new in zip(loops, renamed)}
        return renamed, transplant(roots, values_by_id, self._reads)

    def _tabulate(self, node: Node, loops: list[IndexVar]) -> None:
        groups: dict[Nodes, list[Node]] = {}
        for value in node.results if isinstance(node, Op) else (node,):
            shape = tuple([resolved(extent, self._extents) for extent in value.shape])
            if all(loop.id not in extent.free for loop in loops for extent in shape):
                groups.setdefault(shape, []).append(value)
        reads: dict[Node, Node] = {}
        for shape, members in groups.items():
            outer, trailing = (
                build.index_vars([loop.extent for loop in loops]),
                build.index_vars(shape),
            )
            values: dict[int, Node] = {a.id: b for a, b in zip(loops, outer)}
            items = [_item(value, trailing) for value in members]
            element = build.function(outer + trailing, transplant(items, values, self._reads))
            for value, table in zip(
                members, Generate(self._anchor, element).mark(node.line).results
            ):
                item = lambda at, table=table: build.index(table, (*loops, *at))
                reads[value] = array(self._anchor, shape, item)
        self._reads.update(reads)


def _item(value: Node, at: Nodes) -> Node:
    """An item of `value`. That of a `Generate` is written out, so that a product is seen as one."""
    if isinstance(value, Result) and isinstance(op := value.op, Generate):
        return apply(op.element, at, op.anchor)[value.position]
    return build.index(value, at)
