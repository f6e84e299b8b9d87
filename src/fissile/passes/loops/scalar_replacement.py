"""Holds arrays as scalars, through the branches and loops that carry them.

for k, a:  a[i] = a[i] + x[k]        ->        for k, s:  s + x[k]
"""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable

from fissile.ir.array import Cond, For, Index, Lambda, Result, Var, While, build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import DType


class ScalarReplacement(ABC):
    """Subclasses say which scalars stand for an array, and how they are read and made."""

    def __init__(self, arrays: Container[Node]) -> None:
        """What a branch or a loop carries is among `arrays` at both ends, or at neither."""
        self.arrays = arrays
        self.held: dict[Node, Nodes] = {}
        self.done: dict[Node, Node] = {}

    @abstractmethod
    def dtypes(self, array: Node) -> list[DType]: ...

    @abstractmethod
    def read(self, node: Index) -> Node: ...

    @abstractmethod
    def make(self, array: Node) -> Nodes:
        """The scalars of an array that no branch or loop gives."""

    def now(self, node: Node) -> Node:
        return self.done.get(node, node)

    def flat(self, nodes: Iterable[Node]) -> Nodes:
        parts = [self.held[n] if n in self.arrays else (self.now(n),) for n in nodes]
        return tuple([scalar for part in parts for scalar in part])

    def visit(self, order: Iterable[Node]) -> None:
        for node in order:
            if node in self.held:
                continue
            if isinstance(node, Result) and isinstance(node.op, Cond | While | For):
                self._result(node)
            elif isinstance(node, Var) and node in self.arrays:
                self.held[node] = tuple([build.var(dtype) for dtype in self.dtypes(node)])
            elif node in self.arrays:
                self.held[node] = self.make(node)
            else:
                self.done[node] = self.rebuilt(node).mark(node.line)

    def rebuilt(self, node: Node) -> Node:
        match node:
            case Index(array) if array in self.arrays:
                return self.read(node)
            case Lambda(token, params, effects, results) if self.carries(node):
                effects = build.live_effects(map(self.now, effects))
                return Lambda(token, self.flat(params), effects, self.flat(results))  # type: ignore[arg-type]
            case While() | For() if any(result in self.arrays for result in node.results):
                anchor, _, *functions = node.fields(self.now)
                return type(node)(anchor, self.flat(node.init), *functions)
        return build.remake(node, self.now)

    def carries(self, function: Lambda) -> bool:
        return any(node in self.arrays for node in function.params + function.results)

    def _result(self, node: Result) -> None:
        made, before = self.now(node.op), node.op.results[: node.position]
        assert isinstance(made, Cond | While | For)
        start = sum(len(self.dtypes(n)) if n in self.arrays else 1 for n in before)
        if node in self.arrays:
            self.held[node] = made.results[start : start + len(self.dtypes(node))]
        else:
            self.done[node] = Result(made, start).mark(node.line)
