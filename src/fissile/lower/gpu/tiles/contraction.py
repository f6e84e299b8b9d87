"""Emits `SharedPanels`, for contractions such as `a @ b`, min-plus or a table of distances.

Where the steps are cut into pieces, a second kernel joins their totals.
"""

from collections.abc import Sequence

from fissile.ir.array import (
    Generate,
    Index,
    Lambda,
    build,
)
from fissile.ir.array.node import Node
from fissile.ir.array.walk import redirect
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling, product, unravel
from fissile.ir.types import BOOL, I32, I64
from fissile.lower import buffers
from fissile.lower.accumulator import Accumulator, get
from fissile.lower.gpu.elementwise import write_plainly
from fissile.lower.gpu.fold import over, stand_ins
from fissile.lower.gpu.groups import Records
from fissile.lower.gpu.state import GpuLowering, Thread
from fissile.lower.gpu.tiles import tensor_cores
from fissile.lower.gpu.tiles.panels import Panels
from fissile.lower.gpu.vector_access import Run
from fissile.lower.state import Buffer
from fissile.schedule.gpu.contraction import (
    SharedPanels,
    ThreadSplit,
    Tiling,
)


class Contraction:
    def __init__(self, lw: GpuLowering, op: Generate, schedule: SharedPanels) -> None:
        self.lw, self.op, self.schedule = lw, op, schedule
        self.element, self.fold, self.sides = schedule.element, schedule.fold, schedule.sides
        self.row, self.column = (side.index for side in self.sides)
        self.batch, self.serial = schedule.batch, schedule.serial
        self.total = Accumulator(lw, self.fold.replace(element=schedule.step))
        self.rows, self.columns, self.steps, _ = schedule.sizes(lw)

    def write(self, outputs: Sequence[Buffer]) -> None:
        lw, k, (large, *smaller) = self.lw, self.lw.k, self.schedule.tilings
        is_large, piece = self.schedule.choose(lw)
        pieces, shape = ceiling(self.steps, piece), outputs[0].shape
        stored = k.select(pieces > 1, pieces, 0)
        parts = [buffers.allocate(lw, r.dtype, [stored, *shape]) for r in self.fold.results]
        with k.when(is_large):
            self._launch(large, piece, parts, outputs)
        for small in smaller:
            with k.otherwise():
                self._launch(small, piece, parts, outputs)
        with k.when(pieces > 1):
            self._join(parts, outputs)
        for part in parts:
            lw.release(part)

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
        lw, k, down, across = self.lw, self.lw.k, tiling.rows, tiling.columns
        batch, pieces = lw.values([i.extent for i in self.batch]), ceiling(self.steps, piece)
        grid = [*batch, pieces, *self.schedule.tiles(lw, tiling)]
        with lw.launch(self.op, tiling, product(k, grid), down.threads * across.threads) as at:
            *outer, number, top, left = unravel(at.block, grid)
            first, starts = number * piece, (top * down.size, left * across.size)
            ranks = tensor_cores.ranks(at) if tiling.on_tensor_cores else _ranks(at, across)
            places = zip(self.sides, (down, across), starts, ranks)
            bound = dict(zip([index.id for index in self.batch], outer))
            with lw.scope([(self.element.ids[0], None), *bound.items()]):
                panels = [
                    Panels(lw, side, at, share, tiling.depth, (start, first), rank)
                    for side, share, start, rank in places
                ]
                totals = self._sum(tiling, at, panels, first, (first + piece).min(self.steps))
                with lw.attempt():
                    self._finish(panels, totals, bound, number, parts, outputs)

    def _neutral(self, count: int) -> Records:
        k, dtypes = self.lw.k, [value.dtype for value in self.total.neutral]
        totals = Records(dtypes, [k.private(dtype, count) for dtype in dtypes])
        with k.unrolled(count) as place:
            totals[place] = self.total.neutral
        return totals

    def _sum(
        self, tiling: Tiling, at: Thread, panels: Sequence[Panels], first: Value, last: Value
    ) -> Records:
        lw, k, depth = self.lw, self.lw.k, panels[0].depth
        count = panels[0].share.each * panels[1].share.each
        recent = self._neutral(count)
        earlier = self._neutral(count) if self.serial else recent

        def carry() -> None:
            with k.unrolled(count) as place:
                earlier[place] = lw.apply(self.fold.combine, earlier[place] + recent[place])
                recent[place] = self.total.neutral

        unrolled = self.schedule.unrolled(tiling)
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
            if tiling.on_tensor_cores:
                with k.when(turn >= 0):
                    tensor_cores.multiply_panels(at, panels, recent)
            else:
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
        if tiling.on_tensor_cores:
            with k.when(start < last):  # the last panel is padded with zeros
                tensor_cores.multiply_panels(at, panels, recent)
        else:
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
                k.when(exists if self.schedule.guarded else k.const(True, BOOL)),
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


def _ranks(at: Thread, across: ThreadSplit) -> tuple[Value, Value]:
    """A thread's row and column among the threads. Pairs of lanes share a column, and other pairs a
    row: then a warp's load of vectors from a panel takes two cycles instead of four."""
    pair = at.thread >> 1
    return (pair >> across.threads.bit_length() - 1) * 2 + (at.thread & 1), pair & (
        across.threads - 1
    )
