"""`Scan`: in tiles along the last axis, and with a thread for each piece of any other."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from fissile.ir.array import Lambda, Scan
from fissile.ir.kernel.builder import Cell, Value
from fissile.ir.kernel.extents import ceiling, product, unravel
from fissile.lower import buffers
from fissile.lower.accumulator import get, put
from fissile.lower.gpu.groups import Record, Records, joining
from fissile.lower.gpu.prefixes import Prefix, Prefixes, ScanTile
from fissile.lower.gpu.state import GpuLowering
from fissile.lower.gpu.vector_access import Run
from fissile.lower.state import Buffer
from fissile.schedule.base import Level
from fissile.schedule.gpu.prefixes import ColumnPieces, column_pieces, scan_tiles
from fissile.schedule.gpu.runs import run_width


def lower_scan(lw: GpuLowering, op: Scan) -> list[Buffer]:
    scan, k = _Scan(lw, op), lw.k
    with k.when(scan.lines * scan.length > 0), lw.scope():
        if lw.level is not Level.HOST:
            with k.range(0, scan.lines) as number, scan.line(number) as outer:
                scan.walk(outer, k.const(0), scan.length, scan.seeded(scan.neutral))
        elif scan.axis == len(scan.others):
            scan.in_tiles()
        else:
            pieces = column_pieces(lw.target, op)
            with k.when(~pieces.pays(product(k, scan.others[scan.axis :]))):
                scan.in_tiles()
            with k.otherwise(), lw.large():
                scan.down_columns(pieces)
    return scan.outputs


class _Scan:
    def __init__(self, lw: GpuLowering, op: Scan) -> None:
        self.lw, self.op, self.axis = lw, op, op.axis % len(op.element.params)
        shape, element = lw.values(op.element.extents), op.element
        self.outputs = [buffers.allocate(lw, result.dtype, shape) for result in op.results]
        self.dtypes = [output.dtype for output in self.outputs]
        self.length, self.others = shape[self.axis], shape[: self.axis] + shape[self.axis + 1 :]
        self.lines = product(lw.k, self.others)
        along = element.params[self.axis]
        params = (*[param for param in element.params if param is not along], along)
        #: With the scanned axis last.
        self.element = Lambda(element.token, params, element.effects, element.results)
        self.neutral, self.join = lw.values(op.neutral), joining(lw, op.combine, op.reverse)
        self.width = run_width(self.element)

    def seeded(self, before: Record) -> Record:
        return self.join(self.lw.values(self.op.init), before) if self.op.init else before

    @contextmanager
    def line(self, number: Value) -> Iterator[list[Value]]:
        outer = unravel(number, self.others)
        with self.lw.scope(zip(self.element.ids[1:-1], outer, strict=True)):
            yield outer

    def _registers(self, run: Run) -> Records:
        return Records(self.dtypes, [run.registers(dtype) for dtype in self.dtypes])

    def _read(self, run: Run, running: Sequence[Cell], items: Records) -> None:
        """Leaves in `items` the running totals of a run, which go on from `running`."""
        k = self.lw.k
        with run.items(self.element) as (j, values):
            items[j] = values
        with k.unrolled(run.width) as step:
            j = run.width - 1 - step if self.op.reverse else step
            with k.when(run.has(j)):
                put(running, self.join(get(running), items[j]))
                items[j] = get(running)

    def _after(self, before: Record, run: Run, items: Records) -> None:
        with run.each() as j:
            items[j] = self.join(before, items[j])

    def _write(self, run: Run, outer: list[Value], items: Records) -> None:
        for output, registers in zip(self.outputs, items.fields):
            first = buffers.flat_index(
                output, [*outer[: self.axis], run.start, *outer[self.axis :]]
            )
            run.store(output, first, output.strides[self.axis], registers)

    def in_tiles(self) -> None:
        lw, k = self.lw, self.lw.k
        schedule = scan_tiles(lw.target, self.op, self.element)

        def start(tile: ScanTile) -> tuple[Record, Callable[[Prefix], None]]:
            running = [k.cell(value) for value in self.neutral]
            items = self._registers(tile.run)
            with k.when(tile.run.count > 0), lw.attempt(), self.line(tile.row):
                self._read(tile.run, running, items)

            def finish(prefix: Prefix) -> None:
                earlier = prefix.tiles()
                with k.when(tile.run.count > 0), lw.attempt(), self.line(tile.row) as outer:
                    self._after(self.seeded(self.join(earlier, prefix.runs)), tile.run, items)
                    if not schedule.staged:
                        self._write(tile.run, outer, items)
                if schedule.staged:
                    for output, registers in zip(self.outputs, items.fields):
                        tile.store(output, registers)

            return get(running), finish

        tiles = Prefixes(lw, self.op, self.lines, self.length, schedule, self.neutral, self.join)
        tiles.launch(start, self.op.reverse)

    def walk(self, outer: list[Value], start: Value, stop: Value, before: Record | None) -> Record:
        """The total of a part of a line. If what comes `before` is given, it stores the results."""
        lw, k = self.lw, self.lw.k
        lw.evaluate(self.element.roots)
        running, runs = [k.cell(value) for value in self.neutral], ceiling(stop - start, self.width)
        with k.range(0, runs) as step:
            first = start + (runs - 1 - step if self.op.reverse else step) * self.width
            run = Run(lw, self.width, first, stop)
            items = self._registers(run)
            self._read(run, running, items)
            if before is not None:
                self._after(before, run, items)
                self._write(run, outer, items)
            lw.poll()
        return get(running)

    def down_columns(self, schedule: ColumnPieces) -> None:
        lw, k, op, lines, length = self.lw, self.lw.k, self.op, self.lines, self.length
        size = schedule.piece(lines, length)
        pieces = ceiling(length, size)
        memory = [buffers.allocate(lw, dtype, [pieces - 1, lines]) for dtype in self.dtypes]
        totals = Records(self.dtypes, [buffer.data for buffer in memory])

        def walk_piece(number: Value, before: Record | None) -> Record:
            piece, line = unravel(number, [pieces, lines])
            start = (pieces - 1 - piece if op.reverse else piece) * size
            with self.line(line) as outer:
                return self.walk(outer, start, (start + size).min(length), before)

        count = (pieces - 1) * lines
        with lw.threads(op, "totals of pieces of columns", count, counted=False) as number:
            totals[number] = walk_piece(number, None)
        with lw.threads(op, "scans the totals", k.select(pieces > 2, lines, 0), False) as line:
            running = [k.cell(value) for value in totals[line]]
            with k.range(line + lines, count, lines.max(1)) as number:
                put(running, self.join(get(running), totals[number]))
                totals[number] = get(running)
        with lw.threads(op, schedule, pieces * lines) as number:
            before = [k.cell(value) for value in self.neutral]
            with k.when(number >= lines):
                put(before, totals[number - lines])
            walk_piece(number, self.seeded(get(before)))
        for buffer in memory:
            lw.release(buffer)
