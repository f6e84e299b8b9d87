"""Makes a program of its own from a part of another. What the host has computed becomes inputs.

s = fold(...);  generate(n - 1, i -> x[i] / s)
->  program(x: f32[?], s: f32):  generate(x.shape[0] - 1, i -> x[i] / s)
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fissile.diagnostics.debug import checking
from fissile.ir.array import (
    TRUE,
    UNKNOWN,
    After,
    Check,
    Const,
    Extent,
    Input,
    Lambda,
    Op,
    Program,
    Result,
    RunsOn,
    build,
)
from fissile.ir.array.check import check
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import postorder, reachable
from fissile.ir.types import I64, DType
from fissile.passes.fission.scalars import formula

#: Arithmetic up to this deep is done again in each program, which then knows how extents relate.
_DEEPEST_COPY = 8


def slot(dtype: DType = I64, extents: Nodes = ()) -> Input:
    """A value that whoever runs a piece supplies."""
    return Input(object(), dtype, extents)


@dataclass(frozen=True, eq=False)
class Piece:
    program: Program
    #: For each input: the host's node, or the `slot`, whose value it takes.
    sources: Nodes


class Host(NamedTuple):
    """What has been computed when `step` begins."""

    step: Node
    #: The variables of the loops and branches around `step`.
    ids: frozenset[int]
    #: For each node of the program: how many levels of arithmetic it ends in.
    heights: Mapping[Node, int]
    tokens: Collection[Node]

    def has(self, node: Node) -> bool:
        if isinstance(node, Extent):
            return self.has(node.array)
        own = node is self.step or (isinstance(node, Result) and node.op is self.step)
        outside = node in self.heights and node.free <= self.ids
        return outside and not own and not isinstance(node, Lambda)

    def uses(self) -> list[Node]:
        """The values that `step` reads."""
        found = postorder((self.step,), lambda node: () if self.has(node) else node.operands)
        return [node for node in found if self.has(node) and not isinstance(node, Op | Const)]

    def close(self, results: Sequence[Node], written: Sequence[Node] = ()) -> Piece:
        """The last results go into the slots `written`. With no results, `step` is only run."""
        closer = _Closer(self)
        roots = tuple(results) or (self.step,)
        closer.take_arrays((*written, *roots))
        made = tuple(map(closer.copy, roots))
        sources = tuple(closer.inputs)
        program = Program(
            tuple(closer.inputs.values()),
            () if results else made,
            made if results else (),
            tuple(map(sources.index, written)),
        )
        if checking():
            check(program, "fission")
        return Piece(program, sources)


class _Closer:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.inputs: dict[Node, Input] = {}
        self.done: dict[Node, Node] = {}

    def _has_passed(self, node: Node) -> bool:
        return self.host.has(node) and (isinstance(node, Op | Check) or node in self.host.tokens)

    def _is_given(self, node: Node) -> bool:
        if isinstance(node, Input) or not self.host.has(node):
            return isinstance(node, Input)
        copied = formula(node) is not None and self.host.heights[node] <= _DEEPEST_COPY
        return not (copied or isinstance(node, After | RunsOn) or self._has_passed(node))

    def _operands(self, node: Node) -> Nodes:
        if node in self.done or self._is_given(node) or self._has_passed(node):
            return ()
        return (node.value,) if isinstance(node, After) and self.host.has(node) else node.operands

    def take_arrays(self, roots: Nodes) -> None:
        """First, so that an extent is read from an array that has it, and needs no parameter."""
        found = [n for n in postorder(roots, self._operands) if n.rank and self._is_given(n)]
        for array in sorted(found, key=lambda each: not all(map(self._is_given, each.shape))):
            extents = [self.copy(e) if self._follows(e) else UNKNOWN for e in array.shape]
            made = self.done[array] = self.inputs[array] = slot(array.dtype, tuple(extents))
            for extent, read in zip(array.shape, made.shape):
                if self._is_given(extent):
                    self.done.setdefault(extent, read)

    def _follows(self, extent: Node) -> bool:
        """Whether `extent` can be computed from the arrays that have been taken."""
        nodes = postorder((extent,), self._operands)
        return all(node in self.done or not self._is_given(node) for node in nodes)

    def copy(self, root: Node) -> Node:
        done = self.done
        for node in postorder((root,), self._operands):
            if node in done:
                continue
            if self._has_passed(node):
                done[node] = TRUE
            elif self._is_given(node):
                done[node] = self.inputs[node] = slot(node.dtype)
            elif isinstance(node, After) and self.host.has(node):
                done[node] = done[node.value]
            else:
                done[node] = build.remake(node, done.__getitem__)
        return done[root]


def depends_on_backend(condition: Node) -> bool:
    return any(isinstance(node, RunsOn) for node in reachable((condition,)))
