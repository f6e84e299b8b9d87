"""The state of the way back through one scope: what each value has been given so far."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from fissile.ir.array import Generate, Index, Map, Op, Prim, Reshape, Result, Tagged, Var
from fissile.ir.array.node import Node, Nodes
from fissile.ir.prims import PRIMITIVES
from fissile.transforms.activity import TOP, Activity, no_rule
from fissile.transforms.building import variable, zeros
from fissile.transforms.distribution import Tables, is_looping
from fissile.transforms.reverse.accumulators import Adjoint, Contribution, accumulated
from fissile.transforms.reverse.updates import origin

Rules: TypeAlias = Mapping[type[Node], Callable[["Sweep", Any], None]]
Pullback: TypeAlias = Callable[
    [Sequence[Node], Sequence[Node], Sequence[Node], Node], tuple[Nodes, Nodes]
]

#: From this cost, a primitive is worth keeping, so as not to compute it again.
COSTLY = 16


class Irregular(Exception):
    """The contributions of a parallel loop have no regular form, so it must run in sequence."""


@dataclass
class Derivation:
    """What all the sweeps of one pullback share."""

    activity: Activity
    rules: Rules
    #: Differentiates a stand-in that a rule has built.
    pullback: Pullback
    #: The extents of the results of loops, where they are checked to be those at the start.
    extents: dict[Node, Node] = field(default_factory=dict)
    #: The arrays of loops that each step updates in a few places.
    updated: set[Node] = field(default_factory=set)

    def is_volatile(self, array: Node) -> bool:
        """Whether `array` is overwritten in place, so that keeping it would take a copy."""
        return bool(array.rank and self.updated) and origin(array) in self.updated


class Sweep:
    """Contributions to arrays from outside are made in one of two ways.

    A sequential scope *threads* the accumulator through itself, and updates it in place. A parallel
    one cannot, so its contributions stay symbolic until they have left it.
    """

    def __init__(
        self,
        shared: Derivation,
        level: int,
        anchor: Node,
        parent: "Sweep | None" = None,
        kind: str = "loop",
    ) -> None:
        """`kind` is "loop", "branch" or "parallel"."""
        self.shared, self.activity = shared, shared.activity
        self.level, self.anchor, self.parent, self.kind = level, anchor, parent, kind
        self.adjoints: dict[Node, Adjoint] = {}
        #: For each threaded array: what its accumulator holds on entry.
        self.accumulators: dict[Node, Var] = {}
        #: The checks that must run before the adjoint of this scope.
        self.effects: list[Node] = []
        #: Whether the checks of the element functions in it are known to have run.
        self.is_checked: bool = parent is not None and parent.is_checked
        self.tables = Tables(anchor, shared.extents, self._is_tabulated)

    def _is_tabulated(self, node: Node, is_repeated: bool) -> bool:
        if isinstance(node, Prim):
            return is_repeated and PRIMITIVES[node.op].cost >= COSTLY
        return self.shared.is_volatile(node.array) if isinstance(node, Index) else is_looping(node)

    @property
    def barrier(self) -> int:
        """The level of the innermost parallel loop."""
        if self.kind == "parallel":
            return self.level
        return TOP if self.parent is None else self.parent.barrier

    def is_local(self, node: Node) -> bool:
        """Whether no parallel loop lies between `node` and this scope."""
        return self.activity.level(node) >= self.barrier

    def _threads(self, node: Node) -> bool:
        if self.parent is None or not node.rank or not self.is_local(node):
            return False
        if self.activity.level(node) >= self.level:
            return False
        return self.kind == "loop" or node in self.parent.adjoints or self.parent._threads(node)

    def adjoint(self, node: Node) -> Adjoint:
        if node not in self.adjoints:
            self.adjoints[node] = Adjoint([], [])
            if node not in self.accumulators and self._threads(node):
                self.accumulators[node] = variable(node)
                self.adjoints[node].dense.append(self.accumulators[node])
        return self.adjoints[node]

    def add(self, node: Node, seed: Node) -> None:
        """Adds `seed`, of the shape of `node`, to its cotangent."""
        if node in self.activity:
            self.adjoint(node).dense.append(seed)

    def contribute(self, node: Node, part: Contribution) -> None:
        if node in self.activity:
            self.adjoint(node).parts.append(part)

    def take(self, node: Node) -> Node | None:
        """The cotangent of `node` so far, which is then forgotten. None stands for zero."""
        if node not in self.adjoints:
            return None
        is_new = isinstance(node, Map | Reshape | Var) or (
            isinstance(node, Result) and isinstance(node.op, Generate | Tagged)
        )
        in_place = not is_new or node in self.accumulators or self.shared.is_volatile(node)
        adjoint = self.adjoints.pop(node)
        total = accumulated(node, adjoint, self.anchor, self.tables, self.effects, in_place)
        return total.mark(node.line)

    def lend(self, node: Node) -> Node:
        """The accumulator of `node`, for an inner scope that gives it back with `add`."""
        self.adjoint(node)
        return self.take(node) or zeros(self.anchor, node)

    def seeds(self, op: Op) -> dict[int, Node]:
        """The cotangents of the results of `op` that have one, by position."""
        return {k: seed for k, result in enumerate(op.results) if (seed := self.take(result))}

    def is_due(self, node: Node) -> bool:
        return any(n in self.adjoints for n in (node.results if isinstance(node, Op) else (node,)))

    def run(self) -> None:
        """Goes back through all that runs directly at this level."""
        for node in reversed(self.activity.at_level[self.level]):
            if self.is_due(node):
                rules = self.shared.rules
                rule = next((rules[cls] for cls in type(node).__mro__ if cls in rules), None)
                if rule is None:
                    raise no_rule(node)
                rule(self, node)
