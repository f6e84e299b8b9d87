"""Contractions: folds over broadcast operands, such as `a @ b`, min-plus or a table of distances.

A block takes a tile of the result, and each thread a few rows by a few columns of that, in
registers. The operands pass through shared memory in panels. The steps are cut into pieces, whose
totals a second kernel joins, if there are too few tiles for the device or too many steps for a sum.
"""

from collections.abc import Sequence
from typing import NamedTuple

from fissile.analysis.cost import work
from fissile.analysis.loop_nests import indices_of, last_index
from fissile.analysis.operators import rounds
from fissile.analysis.tiled_folds import operands_of, tiled_fold
from fissile.ir.array import (
    Bounded,
    Check,
    Cond,
    Fold,
    Generate,
    Index,
    IndexVar,
    Lambda,
    Op,
    Prim,
    build,
)
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of, inside, redirect, rewrite_inside
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling, product, unravel
from fissile.ir.types import BOOL, I32, I64
from fissile.lower import buffers
from fissile.lower.accumulator import Accumulator, get
from fissile.lower.gpu.elementwise import write_plainly
from fissile.lower.gpu.fold import over, stand_ins
from fissile.lower.gpu.groups import Records
from fissile.lower.gpu.rows import write_generally
from fissile.lower.gpu.state import GpuLowering, Thread
from fissile.lower.gpu.tiles.panels import RUN, Panels, Side, ThreadSplit, panel_items, words
from fissile.lower.gpu.tiles.parts import unstacked
from fissile.lower.gpu.vector_access import Run
from fissile.lower.state import Buffer

#: The rows and columns of a thread, best first, and the steps of a panel.
_REGISTER_TILES, _DEPTHS = ((8, 8), (8, 4), (4, 4), (4, 2), (2, 2)), (16, 8, 4)
#: Of a thread's 255 registers: those for its totals, and those for operands too.
_TOTAL_WORDS, _MOST_WORDS = 64, 184
#: The most work in a step of one thread, and in a panel whose steps are written out.
_STEP_WORK, _PANEL_WORK = 512, 2048
#: Floats are summed this many at a time, and then this many of those sums.
_STRICT_STEPS, _FAST_STEPS = 64, 256
#: A block does not poll, so this bounds its time too.
_LONGEST_PIECE, _SHORTEST_PIECE = 1 << 16, 64
#: With fewer steps, or with tiles that are emptier, reading the operands directly is quicker.
_FEWEST_STEPS, _MOST_PADDING = 8, 16


class Tiling(NamedTuple):
    rows: ThreadSplit
    columns: ThreadSplit
    depth: int

    @property
    def area(self) -> int:
        return self.rows.size * self.columns.size


def contract(lw: GpuLowering, op: Generate, outputs: Sequence[Buffer]) -> bool:
    element, views = unstacked(op.element, outputs)
    found = tiled_fold(element, lw.layouts)
    if found is None or found.row is None:
        return False
    contraction = _Contraction(lw, op, element, found.fold, found.row)
    if not contraction.tilings:
        return False
    with lw.k.when(contraction.is_worthwhile()), lw.scope():
        contraction.write(views)
    with lw.k.otherwise(), lw.scope():
        write_generally(lw, op, outputs)
    return True


class _Contraction:
    def __init__(
        self, lw: GpuLowering, op: Generate, element: Lambda, fold: Fold, row: IndexVar
    ) -> None:
        self.lw, self.op, self.element, self.fold = lw, op, element, fold
        self.row, self.column = row, last_index(element)
        self.batch = [i for i in indices_of(element) if i not in (row, self.column)]
        self.sides = [
            Side(lw, fold, own, [n for n in operands_of(element, fold, other) if own.id in n.free])
            for own, other in ((row, self.column), (self.column, row))
        ]
        variables = {n: v for side in self.sides for n, v in zip(side.operands, side.variables)}
        step = rewrite_inside(fold.element, lambda node, _: variables.get(node))
        self.total = Accumulator(
            lw, Fold(fold.anchor, (), fold.neutral, step, fold.combine, fold.commutative)
        )
        varying = {row.id, self.column.id, *[variable.id for variable in variables.values()]}
        nodes = inside(step.roots, varying | set(step.ids))
        #: Whether a step must be skipped outside the result, because it reads, loops or may fail.
        self.guarded = any(
            isinstance(node, Index | Bounded | Check | Op) and not isinstance(node, Cond)
            for node in nodes
        )
        self.work = max(1, sum(map(_instructions, nodes + body_of(fold.combine))))
        self.serial = (_FAST_STEPS if lw.maths.fast else _STRICT_STEPS) * rounds(fold.combine)
        fitting = [t for tile in _REGISTER_TILES if (t := self._tiling(*tile)) is not None]
        #: The largest, and one of a quarter of that.
        self.tilings = (fitting[:1] + fitting[2:3]) if variables else []
        self.rows, self.columns = lw.values([row.extent, self.column.extent])
        self.steps = lw.value(last_index(fold.element).extent)
        self.copies = product(lw.k, lw.values([index.extent for index in self.batch]))

    def _tiling(self, height: int, width: int) -> Tiling | None:
        target = self.lw.target
        threads = min(target.threads, 256)
        across, totals = 1 << threads.bit_length() // 2, height * width * words(self.fold.results)
        shares = ThreadSplit(threads // across, height), ThreadSplit(across, width)
        if totals > _TOTAL_WORDS or height * width * self.work > _STEP_WORK or threads < 16:
            return None
        for depth in _DEPTHS:
            registers, memory = totals * (2 if self.serial else 1), 0
            for side, share in zip(self.sides, shares):
                ahead = max(RUN, depth * share.size // threads) * words(list(side.early))
                registers += 2 * share.each * words(side.operands) + ahead
                memory += 2 * panel_items(share, depth) * sum(t.itemsize for t in side.dtypes)
            if registers <= _MOST_WORDS and memory < target.shared_bytes:
                return Tiling(*shares, depth)
        return None

    def _tiles(self, tiling: Tiling) -> list[Value]:
        return [ceiling(self.rows, tiling.rows.size), ceiling(self.columns, tiling.columns.size)]

    def is_worthwhile(self) -> Value:
        small, items = self.tilings[-1], self.rows * self.columns
        padded = product(self.lw.k, self._tiles(small)) * small.area
        is_full = (padded <= items * _MOST_PADDING) & (items * self.copies > 0)
        return is_full & (self.steps >= _FEWEST_STEPS)

    def write(self, outputs: Sequence[Buffer]) -> None:
        lw, k, processors = self.lw, self.lw.k, self.lw.target.processors
        large, small = self.tilings[0], self.tilings[-1]
        many, more = [product(k, self._tiles(tiling)) for tiling in (large, small)]
        # A large tile does about half as much again in the same time, if all processors work.
        snug = 2 * many * large.area <= 3 * more * small.area
        busy = many * self.copies * ceiling(self.steps, _SHORTEST_PIECE) * 4 >= 3 * processors
        is_large = snug & busy if small is not large else k.const(True, BOOL)
        wanted = k.select(is_large, processors, 2 * processors)
        piece = self._piece(wanted // (k.select(is_large, many, more) * self.copies))
        pieces, shape = ceiling(self.steps, piece), outputs[0].shape
        stored = k.select(pieces > 1, pieces, 0)
        parts = [buffers.allocate(lw, r.dtype, [stored, *shape]) for r in self.fold.results]
        with k.when(is_large):
            self._launch(large, piece, parts, outputs)
        if small is not large:
            with k.otherwise():
                self._launch(small, piece, parts, outputs)
        with k.when(pieces > 1):
            self._join(parts, outputs)
        for part in parts:
            lw.release(part)

    def _piece(self, wanted: Value) -> Value:
        """The steps of one block. The stored totals of long sums never outweigh the operands."""
        longest = self.rows.min(self.columns).max(self.serial**2 or _LONGEST_PIECE)
        pieces = wanted.min(self.steps // _SHORTEST_PIECE).max(ceiling(self.steps, longest))
        return ceiling(self.steps, pieces * _DEPTHS[0]) * _DEPTHS[0]

    def _join(self, parts: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        lw, element = self.lw, self.element
        arrays, count = stand_ins(self.fold.element, 1 + len(element.params)), build.var(I64)
        joined = over(self.fold, count, lambda p: [Index(a, (p, *element.params)) for a in arrays])
        results = redirect(element.results, dict(zip(self.fold.results, joined.results)))
        with lw.scope([(count.id, parts[0].shape[0]), *zip([a.id for a in arrays], parts)]):
            lw.evaluate(results)
            last = Lambda(element.token, element.params, (), results)
            write_plainly(lw, self.op, last, outputs, counted=False)

    # The kernel

    def _launch(
        self, tiling: Tiling, piece: Value, parts: Sequence[Buffer], outputs: Sequence[Buffer]
    ) -> None:
        lw, k, (down, across, depth) = self.lw, self.lw.k, tiling
        batch, pieces = lw.values([i.extent for i in self.batch]), ceiling(self.steps, piece)
        grid = [*batch, pieces, *self._tiles(tiling)]
        method = (
            f"tiles of {down.size} by {across.size} from panels of {depth} steps,"
            f" {down.each} by {across.each} in registers"
        )
        with lw.launch(self.op, method, product(k, grid), down.threads * across.threads) as at:
            *outer, number, top, left = unravel(at.block, grid)
            first, starts = number * piece, (top * down.size, left * across.size)
            places = zip(self.sides, (down, across), starts, _ranks(at, across))
            bound = dict(zip([index.id for index in self.batch], outer))
            with lw.scope([(self.element.ids[0], None), *bound.items()]):
                panels = [
                    Panels(side, at, share, depth, (start, first), rank)
                    for side, share, start, rank in places
                ]
                totals = self._sum(panels, first, (first + piece).min(self.steps))
                with lw.attempt():
                    self._finish(panels, totals, bound, number, parts, outputs)

    def _neutral(self, count: int) -> Records:
        k, dtypes = self.lw.k, [value.dtype for value in self.total.neutral]
        totals = Records(dtypes, [k.private(dtype, count) for dtype in dtypes])
        with k.unrolled(count) as place:
            totals[place] = self.total.neutral
        return totals

    def _sum(self, panels: Sequence[Panels], first: Value, last: Value) -> Records:
        lw, k, depth = self.lw, self.lw.k, panels[0].depth
        count = panels[0].share.each * panels[1].share.each
        recent = self._neutral(count)
        earlier = self._neutral(count) if self.serial else recent

        def carry() -> None:
            with k.unrolled(count) as place:
                earlier[place] = lw.apply(self.fold.combine, earlier[place] + recent[place])
                recent[place] = self.total.neutral

        unrolled = next(
            n for n in (depth, RUN, 1) if n == 1 or n * count * self.work <= _PANEL_WORK
        )
        is_regular, length = panels[0].is_regular & panels[1].is_regular, (last - first).to(I32)
        whole = (last - first) // depth
        with k.range(-1, whole) as turn:
            start, steps = first + turn * depth, length - (turn.to(I32) + 1) * depth
            with k.when(is_regular & (steps >= depth), expected=True):
                for each in panels:
                    each.fetch_whole()
            with k.otherwise():
                for each in panels:
                    each.fetch(steps)
            with k.when(turn >= 0), lw.attempt(), k.range(0, depth // unrolled) as part:
                with k.unrolled(unrolled) as step:
                    self._step(panels, recent, part * unrolled + step, start)
            for each in panels:
                each.complete(start + depth, steps)
            if self.serial:
                with k.when((~turn & (self.serial // depth - 1)).eq(0)):
                    carry()
            k.barrier()
        start = first + whole * depth
        with lw.attempt(), k.range(0, last - start) as step:
            self._step(panels, recent, step, start)
        if self.serial:
            carry()
        return earlier

    def _step(self, panels: Sequence[Panels], totals: Records, step: Value, start: Value) -> None:
        lw, k, (rows, columns), element = self.lw, self.lw.k, panels, self.total.element
        left, right = [each.own(step) for each in panels]
        with k.unrolled(rows.share.each) as i, k.unrolled(columns.share.each) as j:
            row, column = rows.position(i), columns.position(j)
            ids = [variable.id for side in self.sides for variable in side.variables]
            ids += [self.row.id, self.column.id, *element.ids]
            values = [*left[i], *right[j], row, column, None, start + step]
            exists = (row < self.rows) & (column < self.columns)
            with (
                k.when(exists if self.guarded else k.const(True, BOOL)),
                lw.scope(zip(ids, values)),
            ):
                place = i * columns.share.each + j
                self.total.cells = [k.cell(value) for value in totals[place]]
                lw.evaluate(element.roots, last=True)
                self.total.add(lw.values(element.results))
                totals[place] = get(self.total.cells)

    def _finish(
        self,
        panels: Sequence[Panels],
        totals: Records,
        bound: dict[int, Value],
        number: Value,
        parts: Sequence[Buffer],
        outputs: Sequence[Buffer],
    ) -> None:
        """The rows move up through the registers, so that the code for one row serves them all."""
        lw, k, (rows, columns) = self.lw, self.lw.k, panels
        width, ids = columns.share.each, self.element.ids[1:]
        with k.range(0, rows.share.each) as i:
            row = rows.position(i)
            with k.when(row < self.rows), lw.scope([(self.row.id, row)]):
                lw.evaluate(self.element.results)
                with k.unrolled(width // columns.vector) as piece:
                    first = piece * columns.vector
                    run = Run(lw, columns.vector, columns.position(first), self.columns)
                    at = [(bound | {self.row.id: row}).get(id_, run.start) for id_ in ids]
                    with k.when(parts[0].shape[0] > 0):
                        self._write(run, totals, first, self.fold.results, parts, [number, *at])
                    with k.otherwise():
                        self._write(run, totals, first, self.element.results, outputs, at)
            with k.unrolled((rows.share.each - 1) * width) as place:
                totals[place] = totals[place + width]

    def _write(
        self,
        run: Run,
        totals: Records,
        first: Value,
        results: Sequence[Node],
        arrays: Sequence[Buffer],
        at: Sequence[Value],
    ) -> None:
        lw, dtypes = self.lw, [array.dtype for array in arrays]
        items = Records(dtypes, [run.registers(dtype) for dtype in dtypes])
        with run.each() as j, lw.scope([(self.column.id, run.start + j)]):
            own = totals[first + j]
            for node, item in zip((self.fold, *self.fold.results), (own, *own)):
                lw.define(node, item)
            items[j] = lw.values(results)
        for array, registers in zip(arrays, items.fields):
            run.store(array, buffers.flat_index(array, at), array.strides[-1], registers)


def _instructions(node: Node) -> int:
    """The least or greatest of two floats takes a test for NaN, a comparison and a choice."""
    is_extreme = isinstance(node, Prim) and node.op in ("minimum", "maximum")
    return 3 if is_extreme and node.dtype.kind == "f" else work(node)


def _ranks(at: Thread, across: ThreadSplit) -> tuple[Value, Value]:
    """A thread's row and column among the threads. Pairs of lanes share a column, and other pairs a
    row: then a warp's load of vectors from a panel takes two cycles instead of four."""
    pair = at.thread >> 1
    return (pair >> across.threads.bit_length() - 1) * 2 + (at.thread & 1), pair & (
        across.threads - 1
    )
