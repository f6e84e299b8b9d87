"""A `Foreign` operation with a `Fourier`: one kernel, which reads and writes each item once.

A block's lines are the columns of a matrix in shared memory. In each pass its threads take all the
items into registers and wait for each other, so the results can go back to the same memory.
"""

from fissile.ir.array import Foreign, Fourier
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling, unravel
from fissile.ir.types import I64, U32
from fissile.lower.fourier.butterflies import Complex, Planes
from fissile.lower.fourier.lines import Lines
from fissile.lower.gpu.state import GpuLowering, Thread
from fissile.lower.state import Item
from fissile.schedule.gpu.fourier import SharedPasses


def lower_fourier(lw: GpuLowering, op: Foreign) -> list[Item]:
    lines = Lines(lw, op)
    schedule, run = SharedPasses(lw.target, lines.dtype), lines.run.max(1)
    width = schedule.width(lines.count, lines.height)
    grid = [lines.count // run, ceiling(run, width)]
    with (
        lines.arrays() as result,
        lw.launch(op, schedule, grid[0] * grid[1], counted=False) as at,
    ):
        outer, number = unravel(at.block, grid)
        block = _Block(lw, schedule, lines, at, (run - number * width).min(width))
        block.copy_in(first := outer * run + number * width)
        block.transform()
        block.copy_out(first)
    return [result]


class _Block:
    """Its places are `uint32`, whose division is several times as quick."""

    def __init__(
        self, lw: GpuLowering, schedule: SharedPasses, lines: Lines, at: Thread, width: Value
    ) -> None:
        self.k, self.schedule, self.lines, self.at = lw.k, schedule, lines, at
        self.thread, self.width, self.height = (x.to(U32) for x in (at.thread, width, lines.height))
        self.size, self.butterflies = self.width * self.height, lines.butterflies
        padded = schedule.room + (schedule.room >> schedule.row_bits)
        self.planes = Planes(*[lw.k.shared(lines.dtype, padded) for _ in range(2)])

    def _load(self, place: Value) -> Complex:
        return self.butterflies.load(self.planes, self._padded(place))

    def _store(self, place: Value, item: Complex) -> None:
        self.butterflies.store(self.planes, self._padded(place), item)

    def _padded(self, place: Value) -> Value:
        return (place + (place >> self.schedule.row_bits)).to(I64)

    def _registers(self, count: int) -> Planes:
        return Planes(*[self.k.private(self.lines.dtype, count) for _ in range(2)])

    def _own(self, turn: Value) -> Value:
        return self.thread + turn.to(U32) * self.at.threads

    def _row_and_column(self, number: Value, height: Value) -> tuple[Value, Value]:
        """Neighbouring threads take items that are neighbours in the array."""
        k, is_along = self.k, self.lines.stride.eq(1)
        inner = k.select(is_along, height, self.width)
        slow, fast = unravel(number, (number, inner))
        return k.select(is_along, fast, slow), k.select(is_along, slow, fast)

    def copy_in(self, first: Value) -> None:
        """All of a thread's loads are under way before any is stored."""
        k, lines, turns = self.k, self.lines, self.schedule.room // self.at.threads
        start, spacing = lines.starts(first, lines.given)
        items, places = self._registers(turns), k.private(U32, turns)
        with k.unrolled(turns) as turn:
            row, column = self._row_and_column(self._own(turn).min(self.size - 1), self.height)
            item = lines.read(start + column.to(I64) * spacing, row.to(I64))
            self.butterflies.store(items, turn, item)
            k.store(places, turn, row * self.width + column)
        with k.unrolled(turns) as turn, k.when(self._own(turn) < self.size):
            self._store(k.load(U32, places, turn), self.butterflies.load(items, turn))
        k.barrier()

    def transform(self) -> None:
        k = self.k
        done, rest, step = k.cell(1, U32), k.cell(self.height), k.cell(self.lines.n.to(U32))
        for radix in Fourier.RADICES:
            with k.loop():
                k.stay_while((rest.get() % radix).eq(0))
                rest.set(rest.get() // radix)
                step.set(step.get() // radix)
                self._pass(radix, done.get(), rest.get() * self.width, step.get())
                done.set(done.get() * radix)

    def _pass(self, radix: int, done: Value, width: Value, step: Value) -> None:
        k, butterflies, count = self.k, self.butterflies, done * width
        turns = -(-self.schedule.room // (radix * self.at.threads))
        results = self._registers(turns * radix)
        with k.unrolled(turns) as turn, k.when((number := self._own(turn)) < count):
            row, column = unravel(number, (done, width))
            items = [self._load((row * radix + j) * width + column) for j in range(radix)]
            roots = [(row * step * j).to(I64) for j in range(1, radix)]
            twiddles = [butterflies.load(self.lines.roots, root) for root in roots]
            for j, item in enumerate(butterflies.of(items, twiddles)):
                butterflies.store(results, turn * radix + j, item)
        k.barrier()
        with k.unrolled(turns) as turn, k.when((number := self._own(turn)) < count):
            for j in range(radix):
                self._store(count * j + number, butterflies.load(results, turn * radix + j))
        k.barrier()

    def copy_out(self, first: Value) -> None:
        lines, height = self.lines, self.lines.written.to(U32)
        start, spacing = lines.starts(first, lines.made)
        with self.k.range(self.at.thread, (height * self.width).to(I64), self.at.threads) as number:
            row, column = self._row_and_column(number.to(U32), height)
            lines.write(
                start + column.to(I64) * spacing,
                row.to(I64),
                lambda at: self._load(at.to(U32) * self.width + column),
            )
