"""Folds whose lengths differ from item to item, such as segments, balanced however skewed they are.

Groups of threads that suit the mean length run the short folds, and only note the long ones. If
there are any, they are cut into equal pieces, a group for each, and their totals are joined. The
pieces follow from the lengths alone, so the bits do not depend on the order of the notes.
"""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from fissile.analysis.loop_nests import can_fail
from fissile.ir.array import Generate, Index
from fissile.ir.array.walk import body_of, postorder
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import bits_for, ceiling, product, unravel
from fissile.ir.types import I64
from fissile.lower import buffers
from fissile.lower.gpu import fold
from fissile.lower.gpu.groups import Group, Record, Records
from fissile.lower.gpu.rows import Stages
from fissile.lower.gpu.state import GpuLowering
from fissile.lower.state import Buffer
from fissile.schedule.base import Schedule
from fissile.schedule.gpu.folds import Segments

#: One atomic word counts both the long folds and, in this many low bits, their pieces.
_HALF = 32


class _Item(NamedTuple):
    """What a group knows of the item that it works for."""

    group: Group
    stages: Stages
    number: Value
    #: Of its fold; 0 in a group that has no item.
    length: Value


class SegmentedFolds:
    def __init__(
        self, lw: GpuLowering, op: Generate, schedule: Segments, outputs: Sequence[Buffer]
    ) -> None:
        self.lw, self.op, self.element, self.schedule = lw, op, op.element, schedule
        self.fold, self.threads, self.largest = schedule.fold, schedule.threads, schedule.group
        self.outputs = Records([o.dtype for o in outputs], [o.data for o in outputs])
        self.extents = lw.values(op.element.extents)
        self.dtypes = [result.dtype for result in self.fold.results]

    def write(self) -> None:
        lw, k, count = self.lw, self.lw.k, product(self.lw.k, self.extents)
        covered = [lw.buffer(array).shape[axis] for array, axis in self.schedule.covered]
        items = functools.reduce(Value.max, covered or [k.const(0)])
        bits = self.schedule.group_bits(items // self.extents[-1].max(1))
        notes = buffers.allocate(lw, I64, [count, k.const(2)])
        # A slot that is only stored is quicker for the host to read than one that is added to.
        any_long, noted, items, dealt = slots = [lw.slot() for _ in range(4)]
        with lw.threads(self.op, "clears the counts", k.const(1), counted=False):
            for slot in slots:
                k.store(slot, 0, 0)
        with self._groups(self.schedule, count, bits, True) as group:
            with self._item(group, group.number < count, group.number) as item:
                is_long = self.schedule.is_long(item.length, bits)
                with k.when(is_long & group.rank.eq(0)):
                    note = k.atomic("add", I64, noted, 1)
                    k.store(notes.data, 2 * note, item.number, item.length)
                    k.atomic("add", I64, items, item.length)
                    with k.when(note.eq(0)):
                        k.store(any_long, 0, 1)
                stop = k.select(is_long, 0, item.length)
                total = fold.in_short_group(lw, self.fold, group, stop)
                self._finish(item, total, ~is_long)
        with k.when(k.load(I64, any_long) > 0), lw.large():
            self._in_pieces(notes.data, k.load(I64, noted), k.load(I64, items), dealt)
        lw.release(notes)

    @contextmanager
    def _groups(
        self, how: Schedule | str, count: Value, bits: Value, counted: bool = False
    ) -> Iterator[Group]:
        blocks = ceiling(count << bits, self.threads)
        with self.lw.launch(self.op, how, blocks, self.threads, counted=counted) as at:
            yield Group(self.lw, at, bits)

    @contextmanager
    def _item(self, group: Group, active: Value, number: Value) -> Iterator[_Item]:
        lw, length = self.lw, self.fold.element.extents[0]
        with lw.scope(zip(self.element.ids, [None, *unravel(number, self.extents)])):
            stages = Stages(lw, group, active)
            effects = [node for node in self.element.effects if self.fold not in postorder([node])]
            stages.compute([*effects, *self.fold.operands, length])
            yield _Item(group, stages, number, lw.k.select(active, lw.value(length), 0))

    def _finish(self, item: _Item, totals: Record, wanted: Value) -> None:
        lw, each, stages = self.lw, self.fold, item.stages
        for node, value in zip((each, *each.results), (totals, *totals)):
            lw.define(node, value)
        stages.doubtful = can_fail(body_of(each.element) + body_of(each.combine))
        writes = wanted & stages.active & item.group.rank.eq(0)
        with lw.k.when(writes), stages.next(self.element.roots):
            lw.evaluate(self.element.roots)
            self.outputs[item.number] = lw.values(self.element.results)

    def _in_pieces(self, notes: Value, count: Value, items: Value, dealt: Value) -> None:
        lw, k = self.lw, self.lw.k
        size = self.schedule.piece(items)
        most = items // size + count
        memory = [buffers.allocate(lw, dtype, [most]) for dtype in self.dtypes]
        totals = Records(self.dtypes, [each.data for each in memory])
        memory += [buffers.allocate(lw, I64, [count]) for _ in range(2)]
        #: Each long fold's item and first piece, in the order of the pieces.
        table = Records([I64, I64], [each.data for each in memory[-2:]])
        with lw.threads(self.op, "deals out pieces", count, counted=False) as note:
            number, length = [k.load(I64, notes, 2 * note + part) for part in range(2)]
            earlier = k.atomic("add", I64, dealt, ceiling(length, size) + (1 << _HALF))
            table[earlier >> _HALF] = [number, earlier & ((1 << _HALF) - 1)]
        bits = k.const(self.largest.bit_length() - 1)
        with self._groups("long folds, a group of threads for each piece", most, bits) as group:
            number, first = table[_last_not_after(table.fields[1], count, group.number)]
            with self._item(group, group.number < most, number) as item:
                start = ((group.number - first) * size).min(item.length)
                total = fold.in_group(lw, self.fold, group, start, (start + size).min(item.length))
                with k.when((group.number < most) & group.rank.eq(0)):
                    totals[group.number] = total
        self._join(table, memory[: len(self.dtypes)], count, size)
        for each in memory:
            lw.release(each)

    def _join(self, table: Records, totals: Sequence[Buffer], count: Value, size: Value) -> None:
        lw, arrays = self.lw, fold.stand_ins(self.fold.element, 1)
        joined = fold.over(
            self.fold, arrays[0].shape[0], lambda p: [Index(a, (p,)) for a in arrays]
        )
        bits = bits_for((totals[0].shape[0] // count).max(self.largest).min(self.threads))
        with lw.scope(zip([array.id for array in arrays], totals)):
            with self._groups("joins the pieces of long folds", count, bits) as group:
                number, first = table[group.number.min(count - 1)]
                with self._item(group, group.number < count, number) as item:
                    stop = first + ceiling(item.length, size)
                    total = fold.in_group(lw, joined, group, first, stop)
                    self._finish(item, total, item.length > 0)


def _last_not_after(rising: Value, count: Value, wanted: Value) -> Value:
    k = rising.builder
    low, high = k.cell(0), k.cell(count - 1)
    with k.loop():
        k.stay_while(low.get() < high.get())
        middle = (low.get() + high.get() + 1) >> 1
        fits = k.load(I64, rising, middle) <= wanted
        low.set(k.select(fits, middle, low.get()))
        high.set(k.select(fits, high.get(), middle - 1))
    return low.get()
