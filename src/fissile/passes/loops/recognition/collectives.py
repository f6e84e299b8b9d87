"""A nest in which each step writes one item, as the `Generate`, `Permute` and `Fold` that it is.

for i, j:  (c[i, j] = 0;  for k: c[i, j] += a[i, k] * b[k, j])
->  c = generate((n, m), (i, j) -> for k, s = 0: s + a[i, k] * b[k, j])

for i:  if p(i): h[k[i]] += 1        ->  h = permute(h, i -> (p(i), k[i], 1), add)

These fuse, tile and split like any others. A step's arithmetic keeps its order, and so its bits.
"""

from collections.abc import Callable
from typing import TypeAlias

from fissile.analysis.cost import work
from fissile.analysis.dependence.arrays import Conflict, Dependences, Independent
from fissile.analysis.dependence.invariants import exists
from fissile.analysis.dependence.scalars import Recurrences, is_overwrite
from fissile.analysis.dependence.steps import Step
from fissile.analysis.operators import identity
from fissile.analysis.versions import is_plain_write
from fissile.ir.array import (
    FALSE,
    TRUE,
    For,
    Generate,
    Index,
    IndexVar,
    Lambda,
    Params,
    Permute,
    Result,
    Stored,
    affine,
    build,
)
from fissile.ir.array.build import ZERO, const, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import apply
from fissile.ir.types import BOOL, I64, DType
from fissile.passes.loops.building import Code, call, copied, overwrite
from fissile.passes.loops.check_removal import unchecked
from fissile.passes.loops.in_place import as_whole
from fissile.passes.loops.recognition import tiling
from fissile.passes.loops.recognition.cells import OnCells, applied, cells_of
from fissile.passes.loops.recognition.reductions import Reductions, is_exact
from fissile.passes.loops.scalar_replacement import ScalarReplacement

#: A step of no more work than this is computed twice, rather than have its shares stored.
_CHEAP = 64
#: Recognises the loops inside an element function.
Inner: TypeAlias = Callable[[Lambda], Lambda]


def is_cheap(step: Step) -> bool:
    return not step.has_loops and sum(map(work, step.body)) <= _CHEAP


class OneCellEach:
    """A nest whose steps write one cell of each array, and read nothing that earlier ones wrote."""

    def __init__(self, op: For, reductions: Reductions, cells: dict[int, Nodes]) -> None:
        self.op, self.reductions, self.step, self.cells = op, reductions, reductions.step, cells
        self.independent = Independent()

    @classmethod
    def of(cls, op: For, reductions: Reductions) -> "OneCellEach | None":
        step = reductions.step
        found = {at: cells_of(step, at, step.by_index) for at in step.arrays}
        cells = {at: each[0] for at, each in found.items() if each and len(each) == 1}
        if len(cells) < len(found):
            return None
        nest, dependences = cls(op, reductions, cells), Dependences(step)
        for position in cells:
            # All reads see the array as it was before the loop, so a later write does no harm.
            pairs = [pair for pair in dependences.pairs(position) if pair.earlier.is_write]
            tests = [dependences.across_steps(pairs)]
            tests += [
                dependences.within_a_step(p) or p for p in pairs if nest._may_see(position, p)
            ]
            for test in tests:
                if isinstance(test, Conflict):
                    return None
                nest.independent &= test
            if any(nest._is_elsewhere(position, x.node) for x in step.accesses(position)):
                nest.independent &= Independent((), (nest._are_few(position),))
        is_one_write = len(cells) == 1 and (not reductions.parts or is_cheap(step))
        return nest if not cells or is_one_write or nest.is_whole else None

    def with_checks_hoisted(self) -> "OneCellEach":
        """For where there is a test anyway. An index that may wrap would have to be gathered."""
        test, passing = Dependences(self.step).in_bounds()
        step = Step(unchecked(self.step, passing))
        found = {at: cells_of(step, at, step.by_index) for at in self.cells}
        cells = {at: each[0] for at, each in found.items() if each and len(each) == 1}
        if self.reductions.parts or len(cells) < len(found):
            return self
        nest = OneCellEach(self.op, Reductions(Recurrences(step), False), cells)
        nest.independent = self.independent & Independent((), (test,))
        return nest

    def _is_elsewhere(self, position: int, node: Node) -> bool:
        """Whether `node` reads at other indices than the cell's."""
        known = self.step.by_index
        return isinstance(node, Index) and known.hoisted_all(node.indices) != self.cells[position]

    def _may_see(self, position: int, pair: Conflict) -> bool:
        """Whether such a read comes after a write of its own step."""
        read = pair.later.node
        return self._is_elsewhere(position, read) and self.step.state[position] not in read.operands

    def _are_few(self, position: int) -> Node:
        """The new items may be stored first, so steps that far outnumber the old ones must not."""
        return build.conjunction(
            prim("less_equal", index.extent, prim("add", length, length))
            for subscript, length in zip(self.cells[position], self.op.init[position].shape)
            for index in self.step.indices
            if index.id in subscript.free and not affine.at_most(index.extent, length)
        )

    @property
    def is_whole(self) -> bool:
        """Whether the cells are all of each array, but for a border."""

        def is_covered(at: int) -> bool:
            blank = Code((), (const(0, self.op.init[at].dtype),))
            return as_whole(self._write(TRUE, at, lambda *_: blank)) is not None

        return bool(self.cells) and all(map(is_covered, self.cells))

    def _write(self, anchor: Node, at: int, element: Callable[[Node, Nodes], Code]) -> Permute:
        """`element` gives the item, and perhaps whether it is written."""
        array, token = self.op.init[at], build.token()
        indices = build.index_vars(self.step.function.extents)
        cell = apply(build.function(tuple(self.step.indices), self.cells[at]), indices)
        effects, (item, *written) = element(token, indices)
        keep = build.conjunction([exists(array, cell), *written])
        function = Code(effects, (keep, *cell, item)).as_function(token, indices)
        return Permute(anchor, (array,), function, overwrite(item), "none").mark(self.op.line)

    def _on_cells(self) -> Lambda:
        """From the indices to the item and the flag of each cell, and then the shares."""
        step, reductions = self.step, self.reductions
        cells = {at: [cell] for at, cell in self.cells.items()}
        scalars = OnCells(step, cells, step.by_index, self.op.init)
        scalars.held.update({step.state[at]: scalars.first(at) for at in cells})
        scalars.visit(step.body)
        last = step.function.results
        items = scalars.flat([last[at] for at in cells])
        state = [self.op.init[at] if at in cells else scalars.now(x) for at, x in enumerate(last)]
        code = Code(
            scalars.flat(step.function.effects), (*items, *state, *scalars.flat(reductions.extras))
        )
        params: Params = (*step.indices, *[step.state[at] for at in step.scalars])
        seeds = reductions.seeded(self.op.init)
        token, indices = build.token(), build.index_vars(step.function.extents)
        args = (*indices, *[seeds[at] for at in step.scalars])
        effects, results = call(code.as_function(step.function.token, params), args, token)
        shares = reductions.shares(results[len(items) :], indices, step.function.extents)
        return Code(effects, results[: len(items)] + shares).as_function(token, indices)

    def code(self, anchor: Node, inner: Inner, may_tile: bool) -> Code:
        op, step, cells = self.op, self.step, len(self.cells)
        element, is_whole = inner(self._on_cells()), self.is_whole
        effects: Nodes = ()
        if may_tile and is_whole and (shared := tiling.shared_loop(element)):
            items = element.results[: 2 * cells : 2]
            if not self.reductions.parts:
                tiled = tiling.jammed(anchor, element.replace(results=items), shared)
                element = tiled.replace(
                    results=tuple([x for r in tiled.results for x in (r, TRUE)])
                )

        def compute(token: Node, at: Nodes, fields: slice) -> Code:
            return call(element.replace(results=element.results[fields]), at, token)

        is_shared = cells + bool(self.reductions.parts) > 1 and not is_cheap(step)
        if is_whole and (is_shared or cells > 1 or element.effects):
            shares = element.results[2 * cells :] if is_shared else ()
            fields = element.results[: 2 * cells : 2] + shares
            stored = copied(element.replace(results=fields))
            effects, values = Code.of(Generate(anchor, stored).mark(op.line))
            values = tuple([Stored(array) if effects else array for array in values])
        else:
            values = ()

        def item(number: int) -> Callable[[Node, Nodes], Code]:
            if values:
                return lambda _, at: Code((), (Index(values[number], at),))
            return lambda token, at: compute(
                token, at, slice(2 * number, 2 * number + 2 - is_whole)
            )

        def shares_at(token: Node, at: tuple[IndexVar, ...]) -> Code:
            if len(values) > cells:
                return Code((), tuple([Index(array, at) for array in values[cells:]]))
            return compute(token, at, slice(2 * cells, None))

        totals = self.reductions.fold(op, anchor, shares_at)
        effects, results = effects + totals.effects, list(totals.results)
        for number, position in enumerate(self.cells):
            write = self._write(anchor, position, item(number))
            code = Code.of((is_whole and as_whole(write)) or write)
            effects, results[position] = effects + code.effects, code.results[0]
        return Code(effects, tuple(results))


class Scatter(ScalarReplacement):
    """A nest whose one write, which each step makes at most once, is at any computed indices.

    The array is held as that write: whether it has been made, where, and its item.
    """

    def __init__(self, op: For, step: Step, operator: str | None) -> None:
        super().__init__(step.versions(0))
        self._op, self._step, self._operator = op, step, operator

    @classmethod
    def of(cls, op: For, recurrences: Recurrences, may_reorder: bool) -> "Scatter | None":
        step = recurrences.step
        if step.scalars or len(step.arrays) != 1:
            return None
        accesses = step.accesses(0)
        writes = [access.node for access in accesses if access.is_write]
        if len(writes) != 1 or not is_plain_write(writes[0]) or step.repeats(writes[0]):
            return None
        if len(accesses) == 1 and isinstance(writes[0], Permute):
            return cls(op, step, None) if is_overwrite(writes[0].combine) else None
        total = recurrences.accumulation(0)
        if total is None or total.is_read or identity(total.op, op.init[0].dtype) is None:
            return None
        return cls(op, step, total.op) if may_reorder or is_exact(total, op.init[0]) else None

    def dtypes(self, array: Node) -> list[DType]:
        return [BOOL, *[I64] * array.rank, array.dtype]

    def read(self, node: Index) -> Node:
        assert self._operator is not None
        return const(identity(self._operator, node.dtype), node.dtype)

    def make(self, array: Node) -> Nodes:
        assert isinstance(array, Result) and isinstance(array.op, Permute)
        keep, target, update = applied(array.op, self.now)
        return keep, *target, update(const(0, array.dtype))

    def rebuilt(self, node: Node) -> Node:
        is_ours = isinstance(node, Permute) and node.defaults[0] in self.arrays
        return TRUE if is_ours else super().rebuilt(node)

    def code(self, anchor: Node, inner: Inner) -> Code:
        [array], step, function = self._op.init, self._step, self._step.function
        self.held[step.state[0]] = (FALSE, *[ZERO] * array.rank, const(0, array.dtype))
        self.visit(step.body)
        code = Code(self.flat(function.effects), self.flat(function.results))
        element = copied(code.as_function(function.token, step.indices))
        combine = overwrite(array)
        if self._operator is not None:
            combine = combine.replace(results=(prim(self._operator, *combine.params),))
        collisions = "last" if self._operator is None else "any"
        write = Permute(anchor, (array,), inner(element), combine, collisions)
        return Code.of(write.mark(self._op.line))
