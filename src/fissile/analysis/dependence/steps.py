"""One step of a loop, or of a nest of loops: where its nodes run, and what it reads and writes."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from fissile.analysis.dependence.invariants import Invariants, Values
from fissile.analysis.versions import is_single_write, target_of, versions_between
from fissile.ir.array import (
    TRUE,
    Bounded,
    Cond,
    Extent,
    Fold,
    For,
    Index,
    IndexVar,
    Lambda,
    Op,
    Permute,
    Result,
    Var,
    While,
)
from fissile.ir.array.nesting import Nesting
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, postorder
from fissile.ir.errors import Line


class Access(NamedTuple):
    """A read or a write of an array of the state."""

    #: An `Index`, a `Permute`, or what takes the array whole.
    node: Node
    #: None stands for all items.
    subscripts: Nodes | None
    #: The function that it runs in.
    home: Lambda
    is_write: bool = False
    #: It happens only if this holds.
    condition: Node = TRUE


class Step:
    """`function` takes indices and then the state, as the body of a `For` takes one index."""

    def __init__(self, function: Lambda) -> None:
        self.function = function
        self.indices = [param for param in function.params if isinstance(param, IndexVar)]
        self.state = [param for param in function.params if isinstance(param, Var)]
        self.arrays = [position for position, var in enumerate(self.state) if var.rank]
        self.scalars = [position for position, var in enumerate(self.state) if not var.rank]
        self.body = body_of(function)
        self.values = Values()
        #: For what is the same in all steps, and for what follows from the indices alone.
        self.invariants = Invariants(function.free)
        self.by_index = Invariants(function.free, self.indices)
        self._accesses: dict[int, list[Access]] = {}

    @cached_property
    def nesting(self) -> Nesting:
        return Nesting((), [*self.body, self.function])

    def home(self, node: Node) -> Lambda:
        return self.nesting.home.get(node) or self.function

    def around(self, home: Lambda) -> Iterator[tuple[Op, Lambda]]:
        """The operations of the step that enclose the function `home`, from the inside out."""
        while home is not self.function:
            yield (op := self.nesting.owner[home]), home
            home = self.home(op)

    def repeats(self, node: Node) -> bool:
        """Whether `node` may run more than once in a step."""
        return any(not isinstance(op, Cond) for op, _ in self.around(self.home(node)))

    @cached_property
    def has_loops(self) -> bool:
        return any(map(is_loop, self.body))

    @cached_property
    def has_rows(self) -> bool:
        """Whether it makes arrays, or writes many items in a loop. No lane would run it well."""
        if any(is_loop(node) and not isinstance(node, While | For | Fold) for node in self.body):
            return True
        writes = [node for node in self.body if isinstance(node, Permute) and self.repeats(node)]
        return any(self.by_index.hoisted_all(target_of(x)) is None for x in writes)

    def versions(self, position: int) -> dict[Node, None]:
        return versions_between(self.state[position], self.function.results[position])

    def accesses(self, position: int) -> list[Access]:
        """Of the array at `position`, which the step must only update."""
        if position not in self._accesses:
            self._accesses[position] = [*self._find_accesses(self.versions(position))]
        return self._accesses[position]

    def _find_accesses(self, versions: dict[Node, None]) -> Iterator[Access]:
        for node in (*self.body, self.function):
            uses = sum(operand in versions for operand in node.operands)
            if not uses or isinstance(node, Extent):
                continue
            if isinstance(node, Index):
                yield Access(node, node.indices, self.home(node))
                continue
            op = self.nesting.owner.get(node) if isinstance(node, Lambda) else node
            if uses > self._passed_on(op, node, versions):
                yield Access(node, None, self.function)
            if isinstance(node, Permute) and any(result in versions for result in node.results):
                keep, *target = node.element.results[: 1 + node.defaults[0].rank]
                yield Access(node, tuple(target), node.element, True, keep)

    def _passed_on(self, op: Node | None, node: Node, versions: dict[Node, None]) -> int:
        """How many operands of `node`, which is `op` or a function of it, only carry a version."""
        if node is self.function:
            return 2
        if not isinstance(op, Permute | Cond | While | For):
            return 0
        carried = sum(result in versions for result in op.results)
        is_body = isinstance(op, While | For) and node is op.body
        return 2 * carried if is_body else carried

    def line_of(self, access: Access) -> Line | None:
        """Where the user wrote `access`, or else the nearest statement that is known."""
        checks = [n for n in postorder(access.subscripts or (), _checks) if isinstance(n, Bounded)]
        lines = [access.node.line, *[check.site.line for check in checks]]
        if not access.is_write:
            needing = {access.node}
            for node in self.body:
                if not needing.isdisjoint(node.operands):
                    needing.add(node)
                    lines.append(node.line)
        return next(filter(None, lines), None)


def _checks(node: Node) -> Nodes:
    return () if isinstance(node, Result | Index | Bounded) else node.operands


def is_loop(node: Node) -> bool:
    """Whether `node` is an operation that may take many steps."""
    if isinstance(node, Permute):
        return not is_single_write(node)
    return isinstance(node, Op) and not isinstance(node, Cond)
