"""A fused program as steps for the host, each of which can run whole or in pieces."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from fissile.ir import array as ir
from fissile.ir.array import TRUE, Cond, For, Lambda, Op, Program, While, build
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.nesting import Nesting
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import instantiate, rewrite_program
from fissile.ir.errors import WRONG_VARIANT, Site
from fissile.ir.types import DType
from fissile.passes.fission import splits
from fissile.passes.fission.effort import Effort
from fissile.passes.fission.ghosts import STEP, STEPS, Ghosted, ghosted
from fissile.passes.fission.lookups import Lifted, lifted
from fissile.passes.fission.outlining import Host, Piece, depends_on_backend, slot
from fissile.passes.fission.permutes import of_permute
from fissile.passes.fission.scalars import formula
from fissile.passes.fission.sorts import of_sort
from fissile.passes.fission.splits import Split, like
from fissile.passes.pipeline import fused
from fissile.passes.simplify.variants import Variant

_SPLITS: dict[type, Callable[[Host, Any], Iterator[Split]]] = {
    ir.Generate: splits.of_generate,
    ir.Fold: splits.of_fold,
    ir.Scan: splits.of_scan,
    ir.Filter: splits.of_filter,
    ir.Permute: of_permute,
    ir.Sort: of_sort,
}


class Misfit(Exception):
    """The arguments need the outline of another variant."""


#: A back end would take `WRONG_VARIANT` to be about its own variants of a piece.
MISFIT = Site(Misfit)


class Stage:
    """A step that runs on devices."""

    def __init__(self, host: Host) -> None:
        self.host, self.node = host, host.step
        self.uses = host.uses()
        self.arrays = [node for node in self.uses if node.rank]
        #: The scalars that may decide its extents, or what it reads.
        self.counts = [node for node in self.uses if not node.rank and node.dtype.kind in "biu"]
        self.results = self.node.results if isinstance(self.node, Op) else (self.node,)
        self._lifted: dict[Nodes, Lifted | None] = {}

    @cached_property
    def made(self) -> list[tuple[DType, Nodes]]:
        """The type and the extents of each result that is an array."""
        return [(each.dtype, each.shape) for each in self.results if each.rank]

    @cached_property
    def effort(self) -> Effort | None:
        return Effort(self.node, self.host.ids) if isinstance(self.node, Op) else None

    @property
    def is_uneven(self) -> bool:
        return self.effort is not None and self.effort.is_uneven

    @cached_property
    def whole(self) -> Piece:
        return self.host.close(self.results)

    @cached_property
    def splits(self) -> list[Split]:
        """Of two that move as much data, the earlier is the better."""
        find = _SPLITS.get(type(self.node))
        return list(find(self.host, self.node)) if find and self.results else []

    def without(self, sources: Nodes) -> Lifted | None:
        """It with the reads of `sources` left to the host, as far as they can be."""
        if sources not in self._lifted:
            op, made = self.node, None
            if isinstance(op, Op) and op.lambdas and self.splits:
                made = lifted(self.host, op, sources)
            self._lifted[sources] = made
        return self._lifted[sources]

    @cached_property
    def is_ragged(self) -> bool:
        """Whether its cuts depend on the items of an array."""
        return any(split.footprint.tables for split in self.splits)

    @cached_property
    def is_control(self) -> bool:
        """Whether it is a loop or a branch, which the host can take step by step."""
        if isinstance(self.node, Cond):
            return not depends_on_backend(self.node.condition)
        return isinstance(self.node, While | For)

    @cached_property
    def ghosted(self) -> Ghosted | None:
        return ghosted(self.host, self.node) if isinstance(self.node, For) else None

    @cached_property
    def rest(self) -> tuple[Piece, Nodes]:
        """What is left of a loop, for a `For` the `STEPS` from `STEP`; and slots for its state."""
        loop = self.node
        assert isinstance(loop, While | For)
        state = tuple([slot(dtype, extents) for dtype, extents in loop.outputs])
        made: Op
        if isinstance(loop, While):
            made = While(TRUE, state, loop.test, loop.body)
        else:
            token, (step,) = build.token(), build.index_vars((STEPS,))
            own = tuple(ir.Var(build.fresh_id(), *kind) for kind in loop.outputs)
            roots = instantiate(loop.body, (prim("add", STEP, step), *own), token)
            made = For(TRUE, state, Lambda(token, (step, *own), *roots))
        return self.host.close(like(loop, made).results or (build.anchor(made),)), state


class Block(NamedTuple):
    """The top level of a program, or what runs directly in one of the host's lambdas."""

    steps: list[Node]
    stages: dict[Node, Stage]
    #: The arrays that nothing needs after each step.
    dead: dict[Node, list[Node]]


class HostProgram:
    def __init__(self, program: Program, variant: Variant) -> None:
        """`program` is as it was traced. Whatever `variant` says of strides is left out."""
        self.program = rewrite_program(fused(program, variant._replace(layouts=None)), _settled)
        #: For the source of each input: its extents as it arrives.
        self.measures = {
            node.source: [ir.Measure(node.source, axis) for axis in range(node.rank)]
            for node in program.inputs
        }
        self._nesting = Nesting(self.program.inputs + self.program.roots)
        self._heights: dict[Node, int] = {}
        for node in self._nesting.order:
            self._heights[node] = max(
                [self._heights[n] + 1 for n in formula(node) or ()], default=0
            )
        #: The scalars and checks that the shapes of the arguments decide.
        self.of_shapes: set[Node] = {node for each in self.measures.values() for node in each}
        for node in self._nesting.bodies[None]:
            is_simple = formula(node) is not None or isinstance(node, ir.Check)
            if is_simple and self.of_shapes.issuperset(node.operands):
                self.of_shapes.add(node)
        #: For each result: whether it is a new array, which no earlier result is too.
        self.is_fresh = [
            bool(node.rank and isinstance(node, ir.Result) and isinstance(node.op, _MAKERS))
            and node not in self.program.results[:position]
            for position, node in enumerate(self.program.results)
        ]
        self._tokens = {function.token for function in self._nesting.owner}
        self._blocks: dict[Lambda | None, Block] = {}

    def block(self, function: Lambda | None = None, outer: Stage | None = None) -> Block:
        """`function` belongs to the loop or branch `outer`."""
        if function not in self._blocks:
            ids = outer.host.ids.union(function.ids) if function and outer else frozenset()
            self._blocks[function] = self._block(function, ids)
        return self._blocks[function]

    def stages(self, outer: Stage | None = None) -> Iterator[Stage]:
        """All that are in the program or in `outer`, also under the host's loops and branches."""
        for function in outer.node.lambdas if outer and isinstance(outer.node, Op) else [None]:
            for stage in self.block(function, outer).stages.values():
                yield stage
                if stage.is_control:
                    yield from self.stages(stage)

    def _block(self, function: Lambda | None, ids: frozenset[int]) -> Block:
        body = self._nesting.bodies[function]
        steps: list[Node] = [node for node in body if isinstance(node, _STEPS)]
        stages = {
            node: Stage(Host(node, ids, self._heights, self._tokens))
            for node in steps
            if isinstance(node, Op) or node.rank
        }
        last: dict[Node, Node] = {}
        for node in steps:
            used = (
                (*stages[node].results, *stages[node].arrays) if node in stages else node.operands
            )
            last.update({array: node for array in used if array.rank})
        dead, kept = defaultdict(list), (function or self.program).results
        for array, node in last.items():
            if array not in kept and self._nesting.home.get(array, function) is function:
                dead[node].append(array)
        return Block(steps, stages, dict(dead))


_MAKERS = (ir.Generate, ir.Scan)
_STEPS = (Op, ir.Check, ir.Bounded, ir.Index, ir.Reshape, ir.Reinterpret, ir.Stored)


def _settled(node: Node) -> Node | None:
    """A piece lacks the checks by which a back end would find out that it must stretch an axis."""
    match node:
        case ir.Check(anchor, condition, values, site) if site is WRONG_VARIANT:
            return ir.Check(anchor, condition, values, MISFIT)
        case ir.Prim("stretch", _, (position, own, _)):
            return prim("select", prim("equal", own, ONE), ZERO, position)
        case ir.Prim("broadcast", _, (extent, *others)):
            for other in others:
                extent = prim("select", prim("equal", extent, ONE), other, extent)
            return extent
        case ir.Prim("broadcastable" | "stretchable" as op, _, (own, other)):
            fits = prim("bitwise_or", prim("equal", own, other), prim("equal", own, ONE))
            return prim("bitwise_or", fits, prim("equal", other, ONE)) if op[0] == "b" else fits
    return None
