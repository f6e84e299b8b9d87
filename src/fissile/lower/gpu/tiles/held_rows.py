"""Emits `HeldRows`.

    a = x[i, rank :: size]              all loads are under way before any is used
    m = total(max(a));  s = total(sum(exp(a - m)));  y[i, rank :: size] = exp(a - m) / s

A thread past the end of a row, or past the last row, computes with the last item. So no branch
stands between the passes, and the device's compiler shares what they have in common.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fissile.analysis.loop_nests import last_index
from fissile.ir.array import Fold, Index, Lambda, Op
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling, unravel
from fissile.ir.types import I64, U32
from fissile.lower import buffers
from fissile.lower.accumulator import Accumulator, get
from fissile.lower.gpu.groups import Group, Records, joining
from fissile.lower.gpu.state import GpuLowering
from fissile.lower.gpu.vector_access import stream_of
from fissile.lower.state import Buffer
from fissile.schedule.gpu.held_rows import HeldRows
from fissile.schedule.gpu.runs import steady_reads


def lower_held_rows(lw: GpuLowering, op: Op, schedule: HeldRows, outputs: Sequence[Buffer]) -> None:
    k, rows, element = lw.k, schedule.rows, schedule.rows.element
    count, bits = rows.count(lw, 0, rows.split), schedule.group_bits(lw)
    with lw.launch(op, schedule, ceiling(count << bits, rows.threads), rows.threads) as at:
        group = Group(lw, at, bits)
        outer = unravel(group.number.min(count - 1), lw.values(element.extents[: rows.split]))
        token = [] if rows.inner else [(element.ids[0], None)]
        with lw.scope([*token, *zip(element.ids[1:], outer)]):
            row = _Row(lw, schedule, group)
            for each in rows.folds:
                row.fold(each)
            if rows.inner:
                row.write(element, outer, outputs, group.number < count)
                return
            with k.when((group.number < count) & group.rank.eq(0)), lw.scope():
                results = Records([o.dtype for o in outputs], [o.data for o in outputs])
                results[group.number] = lw.values(element.results)


class _Row:
    def __init__(self, lw: GpuLowering, schedule: HeldRows, group: Group) -> None:
        self.lw, self.schedule, self.group = lw, schedule, group
        self.last = (lw.value(schedule.length) - 1).to(U32)
        self.registers = {first: self._load(*each) for first, each in schedule.loads.items()}

    def _load(self, element: Lambda, read: Index) -> Value:
        lw, k = self.lw, self.lw.k
        registers = k.private(read.dtype, self.schedule.items)
        lw.evaluate([read])
        with lw.scope([(element.ids[-1], k.const(0))]):
            buffer, first, step = stream_of(lw, read, steady_reads(element)[read])
        row = buffer.data + first * read.dtype.itemsize
        with k.unrolled(self.schedule.items) as j:
            k.store(registers, j, k.load(read.dtype, row, self._place(j)[0] * step))
        return registers

    def _place(self, j: Value) -> tuple[Value, Value]:
        """Of the thread's item `j` in the row, and whether that exists."""
        place = self.group.rank.to(U32) + j.to(U32) * self.group.size.to(U32)
        return place.min(self.last).to(I64), place <= self.last

    @contextmanager
    def _items(self, element: Lambda) -> Iterator[tuple[Value, Value]]:
        lw, index = self.lw, last_index(element)
        lw.evaluate(element.roots)
        with lw.k.unrolled(self.schedule.items) as j:
            place, exists = self._place(j)
            with lw.scope([(element.ids[0], None), (index.id, place)]):
                for read, first in self.schedule.held.items():
                    if index.id in read.free:
                        lw.define(read, lw.k.load(read.dtype, self.registers[first], j))
                yield place, exists

    def fold(self, op: Fold) -> None:
        lw, total = self.lw, Accumulator(self.lw, op)
        total.start()
        with self._items(total.element) as (_, exists):
            values = lw.values(total.element.results)
            with lw.k.when(exists):
                total.add(values)
        lw.adopt(op, self.group.total(get(total.cells), joining(lw, op.combine)))

    def write(
        self, element: Lambda, outer: list[Value], outputs: Sequence[Buffer], is_active: Value
    ) -> None:
        lw, start = self.lw, [*outer, self.lw.k.const(0)]
        rows = [o.data + buffers.flat_index(o, start) * o.dtype.itemsize for o in outputs]
        with self._items(element) as (place, exists), lw.k.when(exists & is_active):
            for output, row, value in zip(outputs, rows, lw.values(element.results), strict=True):
                lw.k.store(row, place * output.strides[-1], value)
