"""Threads of a block that work on one row: their totals and running totals, in operand order.

A group's size is a power of two that may be known only at run time, so one kernel serves rows of
any length. Values are joined within warps, and then across them through shared memory. Without
shuffles, runs of 16 threads stand in for warps. All threads of the block must take part.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from fissile.ir.array import Lambda
from fissile.ir.kernel.builder import Operand, Value
from fissile.ir.types import DType
from fissile.lower.accumulator import get, put
from fissile.lower.gpu.state import GpuLowering, Thread

Record: TypeAlias = list[Value]
#: Takes the left operand, then the right.
Join: TypeAlias = Callable[[Record, Record], Record]

_RAKE = 16


def joining(lw: GpuLowering, combine: Lambda, flipped: bool = False) -> Join:
    return lambda left, right: lw.apply(combine, right + left if flipped else left + right)


class Records:
    """An array of records, field by field, in any memory."""

    def __init__(self, dtypes: Sequence[DType], fields: Sequence[Value]) -> None:
        self.dtypes, self.fields = dtypes, fields

    @staticmethod
    def shared(lw: GpuLowering, like: Sequence[Value], count: int) -> "Records":
        dtypes = [value.dtype for value in like]
        return Records(dtypes, [lw.k.shared(dtype, count) for dtype in dtypes])

    def __getitem__(self, place: Operand) -> Record:
        return [f.builder.load(dtype, f, place) for dtype, f in zip(self.dtypes, self.fields)]

    def __setitem__(self, place: Operand, record: Sequence[Value]) -> None:
        for field, value in zip(self.fields, record, strict=True):
            field.builder.store(field, place, value)


class Group:
    """`2 ** bits` neighbouring threads; by default, the whole block.

    In a loop, put a barrier between one use of `total` or `scan` and the next.
    """

    def __init__(self, lw: GpuLowering, at: Thread, bits: Value | None = None) -> None:
        self.lw, self.at, self.warp = lw, at, lw.target.warp
        # The mask tells the compiler that no shift by it overflows.
        self.bits = lw.k.const(at.threads.bit_length() - 1) if bits is None else bits & 15
        self.size = 1 << self.bits
        #: The thread's place in its group, and the group's among those of all blocks.
        self.rank = at.thread if bits is None else at.thread & (self.size - 1)
        self.number = at.block if bits is None else at.number >> self.bits
        self._first = lw.k.const(0) if bits is None else at.thread - self.rank
        self._lane_bits = self.warp.bit_length() - 1
        self._warp_bits = self.bits.min(self._lane_bits)

    def total(self, record: Record, join: Join) -> Record:
        """The records of all its threads, joined. Each thread gets the same."""
        k, thread = self.lw.k, self.at.thread
        first = self._first
        if self.warp == 1:
            table, rake = self._published(record), self.size.min(_RAKE)
            with k.when((thread & (rake - 1)).eq(0)):
                table[thread] = self._joined(record, table, thread + 1, thread + rake, 1, join)
            k.barrier()
            return self._joined(table[first], table, first + _RAKE, first + self.size, _RAKE, join)
        cells = [
            k.cell(value) for value in warp_total(self.lw, thread, record, join, self._warp_bits)
        ]
        with k.when(self.size > self.warp):
            table, first = self._of_warps(get(cells)), first >> self._lane_bits
            last = first + (self.size >> self._lane_bits)
            put(cells, self._joined(table[first], table, first + 1, last, 1, join))
        return get(cells)

    def scan(self, record: Record, join: Join, neutral: Record) -> tuple[Record, Record]:
        """The records of the threads before this one, joined; and those of all of them."""
        k, thread = self.lw.k, self.at.thread
        if self.warp == 1:
            table, rake = self._published(record), self.size.min(_RAKE)
            near = self._joined(neutral, table, thread & -rake, thread, 1, join)
            k.barrier()
            with k.when((~thread & (rake - 1)).eq(0)):
                table[thread] = join(near, record)
            k.barrier()
            first = self._first + rake - 1
            return self._across(near, neutral, table, first, thread, first + self.size, rake, join)
        lanes = self.size.min(self.warp)
        lane, running = thread & (lanes - 1), [k.cell(value) for value in record]
        with _levels(self.lw, self._warp_bits) as level:
            earlier = [k.from_lane(value, thread - (1 << level)) for value in get(running)]
            with k.when(lane >= 1 << level):
                put(running, join(earlier, get(running)))
        before = [k.from_lane(value, thread - 1) for value in get(running)]
        before = [k.select(lane > 0, value, none) for value, none in zip(before, neutral)]
        whole = [k.from_lane(value, thread | (lanes - 1)) for value in get(running)]
        results = [k.cell(value) for value in before + whole]
        with k.when(self.size > self.warp):
            table, first = self._of_warps(whole), self._first >> self._lane_bits
            own, last = thread >> self._lane_bits, first + (self.size >> self._lane_bits)
            before, whole = self._across(before, neutral, table, first, own, last, 1, join)
            put(results, before + whole)
        return get(results[: len(record)]), get(results[len(record) :])

    def _published(self, record: Record) -> Records:
        table = Records.shared(self.lw, record, self.at.threads)
        table[self.at.thread] = record
        self.lw.k.barrier()
        return table

    def _of_warps(self, record: Record) -> Records:
        k, table = self.lw.k, Records.shared(self.lw, record, self.at.threads // self.warp)
        with k.when((self.at.thread & (self.warp - 1)).eq(0)):
            table[self.at.thread >> self._lane_bits] = record
        k.barrier()
        return table

    def _joined(
        self, seed: Record, table: Records, start: Value, stop: Value, step: Operand, join: Join
    ) -> Record:
        cells = [self.lw.k.cell(value) for value in seed]
        with _steps(self.lw, start, stop, step) as place:
            put(cells, join(get(cells), table[place]))
        return get(cells)

    def _across(
        self,
        near: Record,
        neutral: Record,
        totals: Records,
        start: Value,
        own: Value,
        stop: Value,
        step: Operand,
        join: Join,
    ) -> tuple[Record, Record]:
        """The `totals` before `own` joined to `near`, and all of them."""
        k = self.lw.k
        whole, far = [[k.cell(value) for value in neutral] for _ in range(2)]
        with _steps(self.lw, start, stop, step) as place:
            put(whole, join(get(whole), totals[place]))
            with k.when(place < own):
                put(far, get(whole))
        return join(get(far), near), get(whole)


@contextmanager
def _steps(lw: GpuLowering, start: Value, stop: Value, step: Operand) -> Iterator[Value]:
    """A loop over the warps of a whole block is unrolled, so that its loads overlap."""
    if lw.target.warp > 1 and (count := stop - start).constant is not None:
        with lw.k.unrolled(int(count.constant)) as number:
            yield start + number
    else:
        with lw.k.range(start, stop, step) as place:
            yield place


@contextmanager
def _levels(lw: GpuLowering, count: Value) -> Iterator[Value]:
    """Unrolled, since the loop's own arithmetic would be three times that of a level."""
    most = int(count.constant) if count.constant else lw.target.warp.bit_length() - 1
    with lw.k.unrolled(most) as level, lw.k.when(level < count):
        yield level


def warp_total(lw: GpuLowering, thread: Value, record: Record, join: Join, bits: Operand) -> Record:
    """The records of `2 ** bits` neighbouring lanes, joined in order, in each of them."""
    k, cells = lw.k, [lw.k.cell(value) for value in record]
    with _levels(lw, k.value(bits)) as level:
        own, upper = get(cells), (thread & (1 << level)).ne(0)
        other = [k.from_lane(value, thread ^ (1 << level)) for value in own]
        left = [k.select(upper, theirs, ours) for ours, theirs in zip(own, other)]
        put(cells, join(left, [k.select(upper, ours, theirs) for ours, theirs in zip(own, other)]))
    return get(cells)
