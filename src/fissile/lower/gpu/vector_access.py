"""A thread's run of consecutive items, which it loads and stores as vectors.

    a = x[i : i + 4]                one access if it is aligned and whole, else item by item
    for j in unrolled(4):  r[j] = f(a[j])
    y[i : i + 4] = r

All loads of a run are under way before any is used, and no result depends on the alignment.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fissile.ir.array import Index, Lambda
from fissile.ir.kernel.builder import Operand, Value
from fissile.ir.types import BOOL, I32, I64, DType
from fissile.lower import buffers
from fissile.lower.gpu.state import GpuLowering
from fissile.lower.state import Buffer
from fissile.schedule.gpu.runs import steady_reads
from fissile.schedule.gpu.target import VECTOR_BYTES


def stream_of(lw: GpuLowering, read: Index, slopes: Sequence[int]) -> tuple[Buffer, Value, Value]:
    """The array of a steady read, its place there, and how far that moves in a step."""
    buffer = lw.buffer(read.array)
    first = buffers.flat_index(buffer, lw.values(read.indices))
    return buffer, first, buffers.flat_index(buffer, [lw.k.const(slope) for slope in slopes])


class Run:
    """`width` items from `start`, of which those below `stop` exist; all, if there is none."""

    def __init__(
        self, lw: GpuLowering, width: int, start: Value, stop: Value | None, gap_bits: Operand = 0
    ) -> None:
        """The items are `2 ** gap_bits` apart."""
        self.lw, self.width, self.start, self.gap = lw, width, start, 1 << lw.k.value(gap_bits)
        count = lw.k.const(width)
        if stop is not None:
            left = (
                stop - start if self.gap.constant == 1 else stop - start + self.gap - 1 >> gap_bits
            )
            count = left.min(width).max(0)
        #: The items that exist. A narrow type makes each test of it one instruction.
        self.count = count.to(I32)

    def has(self, place: Value) -> Value:
        return (
            self.lw.k.const(True, BOOL)
            if self.count.constant == self.width
            else place.to(I32) < self.count
        )

    def registers(self, dtype: DType) -> Value:
        return self.lw.k.private(dtype, self.width)

    @contextmanager
    def each(self) -> Iterator[Value]:
        """Gives the place in the run of each item that exists."""
        k = self.lw.k
        with k.unrolled(self.width) as j, k.when(self.has(j)), self.lw.scope():
            yield j

    @contextmanager
    def items(self, element: Lambda) -> Iterator[tuple[Value, list[Value]]]:
        """Gives each item's place and results. The other indices of `element` must be bound."""
        lw, roots = self.lw, element.roots
        lw.evaluate(roots)
        ahead = self._read_ahead(element) if self.width > 1 else {}
        with self.each() as j:
            with lw.scope(((element.ids[0], None), (element.ids[-1], self.start + j * self.gap))):
                for read, registers in ahead.items():
                    lw.define(read, lw.k.load(read.dtype, registers, j))
                lw.evaluate(roots, last=True)
                yield j, [lw.items[result] for result in element.results]

    def _read_ahead(self, element: Lambda) -> dict[Index, Value]:
        lw, found = self.lw, {}
        with lw.scope([(element.ids[-1], self.start)]):
            for read, slopes in steady_reads(element).items():
                buffer, first, step = stream_of(lw, read, slopes)
                found[read] = self.load(buffer, first, step * self.gap)
        return found

    def load(self, buffer: Buffer, first: Value, step: Value) -> Value:
        """Registers with the items of `buffer` at `first`, `first + step` and so on."""
        k, dtype = self.lw.k, buffer.dtype
        registers = self.registers(dtype)
        with self._as_vectors(buffer, first, step) as pieces:
            for piece in pieces:
                values = k.load_vector(dtype, buffer.data, first + piece.start, len(piece))
                k.store(registers, piece.start, *values)
        with self._else(pieces), self.each() as j:
            k.store(registers, j, k.load(dtype, buffer.data, first + j * step))
        return registers

    def store(self, buffer: Buffer, first: Value, step: Value, registers: Value) -> None:
        k, dtype = self.lw.k, buffer.dtype
        with self._as_vectors(buffer, first, step) as pieces:
            for piece in pieces:
                values = [k.load(dtype, registers, j) for j in piece]
                k.store_vector(buffer.data, first + piece.start, values)
        with self._else(pieces), self.each() as j:
            k.store(buffer.data, first + j * step, k.load(dtype, registers, j))

    @contextmanager
    def _as_vectors(self, buffer: Buffer, first: Value, step: Value) -> Iterator[list[range]]:
        size = buffer.dtype.itemsize
        count = min(self.width, VECTOR_BYTES // size)
        if step.constant != 1 or count == 1:
            yield []
            return
        aligned = ((buffer.data.to(I64) + first * size) & (count * size - 1)).eq(0)
        with self.lw.k.when(aligned & self.count.eq(self.width), expected=True):
            yield [range(j, j + count) for j in range(0, self.width, count)]

    @contextmanager
    def _else(self, pieces: list[range]) -> Iterator[None]:
        if not pieces:
            yield
            return
        with self.lw.k.otherwise():
            yield

    def write(self, element: Lambda, outer: Sequence[Value], outputs: Sequence[Buffer]) -> None:
        """Computes the run under the indices `outer`, and stores it in `outputs`."""
        results = [self.registers(output.dtype) for output in outputs]
        with self.items(element) as (j, values):
            for registers, value in zip(results, values, strict=True):
                self.lw.k.store(registers, j, value)
        for registers, output in zip(results, outputs):
            first = buffers.flat_index(output, [*outer, self.start])
            self.store(output, first, output.strides[len(outer)], registers)
