"""A frame: one lambda, evaluated for a batch of items at once."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from fissile.backends import cancellation
from fissile.backends.reference.values import Arrays, Column, Space, fault, join, spread, take
from fissile.ir.array import Lambda, Op, Program
from fissile.ir.array.nesting import Nesting
from fissile.ir.array.node import Node

#: The most elements that the arrays of one node may hold across several items.
_MOST_ELEMENTS = 1 << 22
_TOKEN = np.ones(1, np.bool_)


class _TooWide(Exception):
    """The arrays of the frame in `args[0]` would take too much memory: halve its batch."""


class Schedule:
    """What each lambda of `program` computes, and when each value is no longer needed."""

    def __init__(self, program: Program, evaluate: "Callable[[Frame, Node], Any]") -> None:
        nesting = Nesting(program.roots)
        self.evaluate = evaluate
        self.cancellation = cancellation.current() or cancellation.Cancellation()
        self.bodies = nesting.bodies
        #: For a lambda with several indices: how many of them make a row, and what runs once for
        #: each row. An array that a scalar function returns would else be made for each item.
        self.rowwise: dict[Lambda, tuple[int, list[Node]]] = {}
        for function, body in self.bodies.items():
            if function is not None and len(function.extents) > 1:
                self._find_rows(function, body)

        positions = {node: position for position, node in enumerate(nesting.order)}
        last_user: dict[Node, Node] = {}
        for node in nesting.order:
            for operand in node.operands:
                user = node  # a use in a nested lambda lasts until the operation that owns it ends
                while (home := nesting.home[user]) not in (None, nesting.home[operand]):
                    user = nesting.owner[home]
                last_user[operand] = max(
                    last_user.get(operand, user), user, key=positions.__getitem__
                )
        self.dead_after: dict[Node, list[Node]] = {}
        roots = set(program.roots)
        for node, user in last_user.items():
            if node not in roots:
                self.dead_after.setdefault(user, []).append(node)

    def _find_rows(self, function: Lambda, body: list[Node]) -> None:
        token, *indices = function.ids
        ops = [n for n in body if isinstance(n, Op) and n.free.isdisjoint((token, indices[-1]))]
        if ops:
            depth = 1 + max(k for k, id_ in enumerate(indices) for op in ops if id_ in op.free)
            each = {token, *indices[depth:]}
            self.rowwise[function] = depth, [node for node in body if each.isdisjoint(node.free)]
            body[:] = [node for node in body if not each.isdisjoint(node.free)]


class Frame:
    """The values of nodes for one item or more. Item `k` belongs to `parent`'s `rows[k]`."""

    def __init__(self, schedule: Schedule, parent: "Frame | None", rows: Column) -> None:
        self.schedule, self.parent, self.rows = schedule, parent, rows
        self.size = len(rows)
        self.values: dict[Node, Any] = {}

    def __getitem__(self, node: Node) -> Any:
        if node not in self.values:
            if self.parent is None:
                raise fault(f"{node} has no value")
            self.values[node] = take(self.parent[node], self.rows)
        return self.values[node]

    def each(self, nodes: Iterable[Node]) -> list[Any]:
        return [self[node] for node in nodes]

    def space(self, extents: Sequence[Column]) -> Space:
        """The space of arrays that are about to be made, one for each item."""
        space = Space(extents, self.size)
        if self.size > 1 and space.total > _MOST_ELEMENTS:
            raise _TooWide(self)
        return space

    def unpack(self, arrays: Arrays) -> tuple[Space, Column]:
        space = self.space(arrays.extents)
        return space, arrays.packed(space)

    def execute(self, function: Lambda | None) -> None:
        """Computes what runs directly in `function`, given its variables."""
        schedule, values = self.schedule, self.values
        schedule.cancellation.check()
        for node in schedule.bodies[function]:
            if node not in values:
                values[node] = schedule.evaluate(self, node)
                schedule.cancellation.check()
            for dead in schedule.dead_after.get(node, ()):
                values.pop(dead, None)

    def _enter_rows(self, function: Lambda, indices: Sequence[Column]) -> None:
        """Puts a frame with one item for each row between this one and its parent."""
        depth, nodes = self.schedule.rowwise[function]
        keys = np.stack([self.rows, *[spread(index, self.size) for index in indices[:depth]]])
        starts = np.diff(keys, prepend=-1).any(axis=0)
        owners, *leading = keys[:, starts]
        self.parent = rows = Frame(self.schedule, self.parent, owners)
        self.rows = np.cumsum(starts) - 1
        rows.values.update(zip(function.params, leading, strict=False))
        for node in nodes:
            if node not in rows.values:
                rows.values[node] = self.schedule.evaluate(rows, node)

    def call(self, function: Lambda, rows: Column, args: Sequence[Any]) -> list[Any]:
        """The results of `function` on a batch of `args`, which belong to the items `rows`."""
        inner = Frame(self.schedule, self, rows)
        inner.values[function.token] = _TOKEN
        inner.values.update(zip(function.params, args, strict=True))
        try:
            if function in self.schedule.rowwise:
                inner._enter_rows(function, args)
            inner.execute(function)
            return inner.each(function.results)
        except _TooWide as wide:
            if wide.args[0] not in (inner, inner.parent) or wide.args[0] is self:
                raise
        inner.values.clear()
        halves = np.array_split(np.arange(len(rows)), 2)
        results = [self.call(function, rows[h], [take(a, h) for a in args]) for h in halves]
        return [join(parts, [len(h) for h in halves]) for parts in zip(*results, strict=True)]
