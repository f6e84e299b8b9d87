"""Tile fusion: stored arrays pass from one operation to the next while they are in a cache.

a = generate(n, i -> f(x[i]));  generate(n - 1, i -> a[i] + a[i + 1])       ->   stencil_chain
for(steps, u -> generate(n, i -> u[i - 1] + u[i + 1]))                      ->   timesteps
s = scan(add, x);  fold(n, i -> s[i] * w[i])                                ->   scan_chain
t = generate(n, i -> fold(j -> x[i, j]));  generate(j -> fold(i -> t[i] * x[i, j]))
                                                                            ->   fold_chain
t = generate(n, i -> fold(j -> x[i, j]));  generate(j -> fold(i -> x[i, j]))  ->   fold_chain
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, partial

from fissile.analysis.accesses import reads_in, source_of
from fissile.analysis.bounds.footprints import Span
from fissile.analysis.bounds.inference import Footprint, hull, reaches, stages_of, widened
from fissile.analysis.cost import costs_of
from fissile.analysis.extents import short_extent
from fissile.analysis.layouts import Layouts
from fissile.analysis.loop_nests import in_kernel, is_even, nests_of, own_loops
from fissile.analysis.tiled_folds import tiled_fold
from fissile.ir.array import (
    UNKNOWN,
    Bounded,
    Chain,
    Check,
    Fold,
    FoldChain,
    For,
    Foreign,
    Generate,
    Index,
    Lambda,
    Op,
    Program,
    Result,
    Scan,
    ScanChain,
    StencilChain,
    Timesteps,
    Var,
    build,
)
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of, nodes_of, postorder, redirect, redirect_program
from fissile.passes.building import Code, moved, versioned

_MOST_STAGES = 32
#: Two arrays of this size stay in the caches from step to step.
_CACHED_BYTES = 4 << 20


def chained(program: Program) -> set[Node]:
    """The operations that are stages of another."""
    return {
        stage
        for op in nodes_of(program)
        if isinstance(op, Chain | Timesteps)
        for stage in own_loops(op.body)
    }


def tile_steps(program: Program) -> Program:
    loops = [op for op in nodes_of(program) if isinstance(op, For)]
    if not loops:
        return program
    nests, cost = nests_of(program), costs_of(program)
    targets: dict[Node, Node] = {}
    for loop in loops:
        if in_kernel(nests.of(loop)) or not _is_steady(loop):
            continue
        if any(isinstance(node, Foreign) for node in body_of(loop.body)):
            continue
        if any(isinstance(op, Generate) and cost(op).looping for op in own_loops(loop.body)):
            continue
        body = _with_copies(loop.body)
        if (stages := stages_of(body)) is not None and len(stages.order) <= _MOST_STAGES:
            tiled = Timesteps(loop.anchor, loop.init, body).mark(loop.line)
            swaps = not set(loop.body.params).isdisjoint(loop.body.results)
            targets[loop] = _if_large(loop, tiled) if swaps else tiled
    return redirect_program(program, targets)


def _if_large(loop: For, tiled: For) -> Node:
    """Tiles copy a buffer that the plain loop only swaps, which pays only beyond the caches."""
    array = loop.init[0]
    is_large = build.prim(
        "less", build.const(_CACHED_BYTES // array.dtype.itemsize), build.size(array.shape)
    )
    fast, slow = (partial(lambda op, at: Code.of(moved(op, at)), each) for each in (tiled, loop))
    return versioned(loop, is_large, fast, slow).results[0].operands[0]


def _is_steady(loop: For) -> bool:
    """Whether its state is arrays of fixed shapes, which no check reads."""
    body = loop.body
    state = [param for param in body.params if isinstance(param, Var)]
    extents = [e for op in own_loops(body) for f in op.lambdas for e in f.extents]
    return (
        all(var.rank and UNKNOWN not in var.extents for var in state)
        and all(var.rank == state[0].rank for var in state)
        and all(extent.free.isdisjoint(body.ids[1:]) for extent in extents)
        and all(effect.free.isdisjoint(body.ids[2:]) for effect in body.effects)
    )


def _with_copies(body: Lambda) -> Lambda:
    """`body`, in which each result is a new array that nothing else in it reads."""
    read = {source_of(node.array) for node in reads_in(body_of(body))}
    stages, results = set(own_loops(body)), list(body.results)
    for position, result in enumerate(results):
        source = source_of(result)
        if source not in stages or source in read or result in results[:position]:
            copy = build.generate(body.token, result.shape, lambda at: [Index(result, at)])  # noqa: B023
            results[position] = copy.results[0]
    return Lambda(body.token, body.params, body.effects, tuple(results))


def _is_revisit(along: Generate, down: Generate) -> bool:
    """Whether `down` folds over the rows that `along` folds, and reads its items only in step."""

    def matrices(op: Generate) -> set[Node]:
        return {read.array for read in reads_in(body_of(op.element)) if read.array.rank > 1}

    match own_loops(along.element), own_loops(down.element):
        case [Fold() as first], [Fold(element=steps)] if (
            len(along.element.params) == len(down.element.params) == 1
        ):
            reads = [r for r in reads_in(body_of(down.element)) if source_of(r.array) is along]
            return (
                steps.extents == along.element.extents
                and all(read.indices == steps.params for read in reads)
                and is_even(along.element, first)
                and short_extent(down.element.extents[0]) is None
                and not matrices(along).isdisjoint(matrices(down))
            )
    return False


def chain_stages(program: Program, layouts: Layouts) -> Program:
    order = nodes_of(program)
    if sum(isinstance(node, Generate | Scan | Fold) for node in order) < 2:
        return program
    targets: dict[Node, Node] = {}
    groups = _Groups(program, layouts)
    for *stages, last in groups.found():
        token, kind = build.token(), groups.kind_of(stages[0])
        pinned = {
            op: op.replace(anchor=build.anchor(op.operands[0], token)) for op in (*stages, last)
        }
        chain = kind(last.operands[0], Lambda(token, (), (), pinned[last].results)).mark(last.line)
        made = redirect([chain], {op: pinned[op] for op in stages})[0]
        if not isinstance(made, StencilChain) or stages_of(made.body) is not None:
            targets[last] = made
    return redirect_program(program, targets)


def pair_folds(program: Program, layouts: Layouts) -> Program:
    """Chains folds along the rows and down the columns of a matrix, if neither needs the other."""
    # One pair at a time, since two pairs could each need a result of the other.
    while pair := next(_independent_pairs(program, layouts), None):
        token, anchor = build.token(), build.anchor(*[op.anchor for op in pair])
        pinned = [op.replace(anchor=build.anchor(op.anchor, token)) for op in pair]
        body = Lambda(token, (), (), pinned[0].results + pinned[1].results)
        chain = FoldChain(anchor, body).mark(pair[0].line)
        old = pair[0].results + pair[1].results
        program = redirect_program(program, dict(zip(old, chain.results, strict=True)))
    return program


def _independent_pairs(program: Program, layouts: Layouts) -> Iterator[tuple[Generate, Generate]]:
    vectors = [
        op
        for op in nodes_of(program)
        if isinstance(op, Generate) and len(op.element.params) == 1 and own_loops(op.element)
    ]
    if len(vectors) < 2:
        return
    nests, taken = nests_of(program), chained(program)
    vectors = [op for op in vectors if op not in taken and not in_kernel(nests.of(op))]
    downs = [op for op in vectors if tiled_fold(op.element, layouts)]
    for down, along in itertools.product(downs, [op for op in vectors if op not in downs]):
        if nests.of(along) == nests.of(down) and _is_revisit(along, down):
            first, second = set(postorder([along])), set(postorder([down]))
            # Each must wait for the same checks, host calls and updates, or it would move past one.
            waits = [n for n in first ^ second if isinstance(n, Op | Check | Bounded)]
            is_free = all(isinstance(node, Generate | Fold) for node in waits)
            if is_free and along not in second and down not in first:
                yield along, down


class _Groups:
    def __init__(self, program: Program, layouts: Layouts) -> None:
        self.layouts = layouts
        self.nests, self.cost = nests_of(program), costs_of(program)
        taken, order = chained(program), nodes_of(program)
        self.ops = [
            op
            for op in order
            if isinstance(op, Generate | Scan | Fold)
            and op not in taken
            and not in_kernel(self.nests.of(op))
        ]
        self.owners = {op.element.ids[1]: op for op in self.ops}
        #: What uses each operation or its results, with None for the program itself.
        self.users: dict[Node, list[Node | None]] = defaultdict(list)
        for node in order:
            for operand in () if isinstance(node, Result) else node.operands:
                self.users[source_of(operand)].append(node)
        for root in program.roots:
            self.users[source_of(root)].append(None)

    def kind_of(self, first: Op) -> type[Chain]:
        """Of the group that starts with `first`."""
        if not isinstance(first, Generate):
            return ScanChain
        return FoldChain if self.cost(first).looping else StencilChain

    def _readers(self, op: Op) -> list[tuple[Index, Generate | Scan | Fold]]:
        """Each read of `op` with the operation that makes it, if it has no other use."""
        found = []
        for user in self.users[op]:
            if not isinstance(user, Index) or source_of(user.array) is not op:
                return []
            owners = [self.owners[id_] for id_ in user.free if id_ in self.owners]
            if len(owners) != 1 or self.nests.of(owners[0]) != self.nests.of(op):
                return []
            found.append((user, owners[0]))
        return found

    def found(self) -> Iterator[list[Op]]:
        """Groups of operations, producers first."""
        groups: dict[Op, list[Op]] = {}
        needs: dict[Op, Footprint] = {}
        for op in reversed(self.ops):
            groups[op] = [op]
            if isinstance(op, Scan):
                readers = self._readers(op)
                if self._follows(op, readers) and len(groups[last := readers[0][1]]) == 1:
                    groups[last].insert(0, op)
                    groups[op] = groups[last]
            elif isinstance(op, Generate) and not self.cost(op).looping:
                needs[op] = (Span(),) * len(op.element.params)
                self._join(op, groups, needs)
            elif (
                isinstance(op, Generate)
                and (down := self._revisitor(op))
                and groups[down] == [down]
            ):
                groups[down].insert(0, op)
                groups[op] = groups[down]
        for member, group in groups.items():
            stencils = all(isinstance(each, Generate) for each in group)
            if member is group[-1] and len(group) > 1 and (stencils or len(group) == 2):
                yield group

    @cached_property
    def _folders(self) -> dict[Node, Generate]:
        """By the index of a fold: the array whose items it makes."""
        arrays = [op for op in self.ops if isinstance(op, Generate)]
        loops = [(op, loop) for op in arrays for loop in own_loops(op.element)]
        return {loop.element.params[0]: op for op, loop in loops if isinstance(loop, Fold)}

    def _revisitor(self, along: Generate) -> Generate | None:
        users = self.users[along]
        readers = {self._folders.get(u.indices[0]) if isinstance(u, Index) else None for u in users}
        match list(readers):
            case [Generate() as down] if _is_revisit(along, down):
                tiled = [tiled_fold(op.element, self.layouts) is not None for op in (along, down)]
                beside = self.nests.of(along) == self.nests.of(down)
                return down if beside and tiled == [False, True] else None
        return None

    def _join(self, op: Generate, groups: dict[Op, list[Op]], needs: dict[Op, Footprint]) -> None:
        readers, wanted = self._readers(op), []
        for read, stage in readers:
            group = groups[stage]
            if not isinstance(stage, Generate) or stage not in needs or len(group) >= _MOST_STAGES:
                return
            if group is not groups[readers[0][1]] or isinstance(group[0], Scan):
                return
            if len(needs[stage]) != len(needs[op]):
                return
            wanted.append(widened(needs[stage], reaches(read, stage)))
        if wanted and hull(wanted)[0] is not None:
            needs[op], groups[op] = hull(wanted), groups[readers[0][1]]
            groups[op].insert(0, op)

    @staticmethod
    def _follows(scan: Scan, readers: list[tuple[Index, Generate | Scan | Fold]]) -> bool:
        """Whether one operation takes each item of `scan` just as it comes."""
        if not readers or scan.reverse or scan.axis != len(scan.element.params) - 1:
            return False
        last = readers[0][1]
        return (
            (isinstance(last, Generate) or (isinstance(last, Fold) and not scan.axis))
            and last.element.extents == scan.element.extents
            and not own_loops(last.element)
            and all(op is last and read.indices == last.element.params for read, op in readers)
        )
