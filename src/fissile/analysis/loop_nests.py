"""The loops and branches around each node, as its free variables decide."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

from fissile.ir.array import Chain, Cond, For, Generate, IndexVar, Op, Program
from fissile.ir.array.build import ONE
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of, postorder, rewrite_program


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
    def __init__(self, roots: Iterable[Node] = ()) -> None:
        self._of_variable: dict[int, Nest] = {}
        for node in reversed(postorder(roots)):
            if isinstance(node, Op):
                self.enter(node)

    @classmethod
    def within(cls, op: Op) -> "Nests":
        """Nests that start at `op`: what surrounds it does not count."""
        nests = cls()
        nests.enter(op)
        for function in op.lambdas:
            for node in reversed(body_of(function)):
                if isinstance(node, Op):
                    nests.enter(node)
        return nests

    def enter(self, op: Op) -> None:
        """Learns the variables that `op` binds. Those of its surroundings must be known."""
        outside = self.of(op)
        for function in op.lambdas:
            nest = outside
            for param in function.params:
                if isinstance(param, IndexVar):
                    nest += (Loop(param.id, param.extent, not isinstance(op, For)),)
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


def in_kernel(nest: Nest) -> bool:
    return any(level.parallel for level in nest)


def rewrite_outside_kernels(
    program: Program, loops: tuple[type[Op], ...], improved: Callable[[Generate], Generate]
) -> Program:
    """Improves each `Generate` outside the kernels, unless `program` has none of such `loops`."""
    if not any(isinstance(node, loops) for node in postorder(program.roots)):
        return program
    nests = Nests(program.roots)

    def rule(node: Node) -> Node | None:
        if isinstance(node, Generate) and not in_kernel(nests.of(node)):
            return improved(node)
        return None

    return rewrite_program(program, rule)
