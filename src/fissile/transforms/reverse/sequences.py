"""The adjoint of a sequential loop's body, as a loop that carries cotangents and accumulators."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

from fissile.ir.array import TRUE, For, Index, IndexVar, Lambda, Var, build
from fissile.ir.array.node import Node, Nodes
from fissile.transforms.building import (
    array,
    fresh,
    over,
    transplant,
    variable,
    written,
    zero,
    zeros,
)
from fissile.transforms.reverse.accumulators import Contribution, plain
from fissile.transforms.reverse.sweep import Irregular, Sweep
from fissile.transforms.shapes import resolved

#: From the index and the token of a step: values for variables, and targets for other nodes.
Bindings: TypeAlias = Callable[[Node, Node], tuple[dict[int, Node], Mapping[Node, Node]]]


class Backward:
    """Closes `sweep`, which has gone through a loop's body. `ids` are the body's variables."""

    def __init__(
        self,
        sweep: Sweep,
        index: IndexVar,
        ids: frozenset[int],
        known: Mapping[Node, Node] | None = None,
    ) -> None:
        assert sweep.parent is not None
        self._sweep, self._outer, self._index, self._ids = sweep, sweep.parent, index, ids
        self._known = sweep.shared.extents if known is None else known
        self.variables: list[Var] = []
        self.init: list[Node] = []
        self.results: list[Node] = []
        self._deliveries: list[Callable[[Nodes], None]] = []
        for node in [n for n in sweep.adjoints if sweep.activity.level(n) < sweep.level]:
            self._accumulate(node)

    def carry(
        self, var: Var, first: Node, new: Node, deliver: Callable[[Node], None] | None = None
    ) -> int:
        """Adds a variable to the state. `deliver` gets its last value."""
        position = len(self.variables)
        self.variables.append(var)
        self.init.append(first)
        self.results.append(new)
        if deliver is not None:
            self._deliveries.append(lambda results: deliver(results[position]))
        return position

    def _accumulate(self, node: Node) -> None:
        sweep, outer = self._sweep, self._outer
        adjoint = sweep.adjoints[node]
        if node in sweep.accumulators:
            var, first = sweep.accumulators[node], outer.lend(node)
        elif adjoint.dense or any(len(part.loops) >= node.rank for part in adjoint.parts):
            var, first = variable(node), zeros(outer.anchor, node)
            adjoint.dense.append(var)
        else:
            for part in sweep.adjoints.pop(node).parts:
                self._record(node, part)
            return
        self.carry(var, first, sweep.lend(node), partial(outer.add, node))

    def _record(self, node: Node, part: Contribution) -> None:
        """Keeps what each step adds to an array that other threads add to as well."""
        extents = [resolved(loop.extent, self._known) for loop in part.loops]
        if any(extent.free & self._ids for extent in extents):
            raise Irregular
        loops = build.index_vars((self._index.extent, *extents))
        values = {old.id: new for old, new in zip((self._index, *part.loops), loops, strict=True)}
        inner = (self._ids | self._sweep.anchor.free) - {self._index.id}

        def recorded(item: Node) -> Callable[[Nodes], Node]:
            if item is not part.value and inner.isdisjoint((item := plain(item)).free):
                return lambda _: transplant([item], values)[0]
            first = array(
                self._outer.anchor, tuple([loop.extent for loop in loops]), lambda _: zero(item)
            )
            var = variable(first)
            element = over(
                part.loops or build.index_vars((build.ONE,)), (TRUE, self._index, *part.loops, item)
            )
            position = self.carry(
                var, first, written(self._sweep.anchor, var, element, "left", "none")
            )
            return lambda results: Index(results[position], loops)

        target, value = [recorded(index) for index in part.target], recorded(part.value)

        def deliver(results: Nodes) -> None:
            places = tuple([index(results) for index in target])
            self._outer.contribute(node, Contribution(loops, places, value(results)))

        self._deliveries.append(deliver)

    @property
    def roots(self) -> Nodes:
        return (*self._sweep.effects, *self.results)

    def loop(self, anchor: Node, count: Node, init: list[Node], bindings: Bindings) -> For:
        """`count` steps back, from the state `init`."""
        token, (step,) = build.token(), build.index_vars((count,))
        state = tuple(map(fresh, self.variables))
        values, targets = bindings(step, token)
        values |= {min(self._sweep.anchor.free): token}
        values |= {old.id: new for old, new in zip(self.variables, state)}
        roots = transplant(self.roots, values, {**self._known, **targets})
        effects = len(self._sweep.effects)
        body = Lambda(token, (step, *state), build.live_effects(roots[:effects]), roots[effects:])
        return For(anchor, tuple(init), body)

    def deliver(self, op: For) -> None:
        """Gives the outer scope the results of `op`, which is the whole way back."""
        if op.body.effects:
            self._outer.effects.append(op)
        for deliver in self._deliveries:
            deliver(op.results)
