"""Counting sort, for long rows of 8-bit and 16-bit keys.

A row is cut into parts, each with its own table of one count for each ordinal. `accumulate` turns
the counts into the places where each part's keys begin; one more table then holds where they end.
"""

from fissile.ir.kernel.builder import Operand, Value
from fissile.ir.types import I64
from fissile.lower.cpu.routines import call
from fissile.lower.cpu.sorting.keys import Keys
from fissile.lower.cpu.sorting.sweeps import sweep
from fissile.lower.cpu.state import Lowering
from fissile.schedule.cpu.sorting import CountingSort

#: Keys between polls.
_BLOCK = 1 << 20


class Counting:
    def __init__(self, lw: Lowering, schedule: CountingSort, keys: Keys, positions: bool) -> None:
        self.lw, self.schedule, self.keys, self.positions = lw, schedule, keys, positions
        self.ordinals = schedule.ordinals
        self.table_bytes = 8 * self.ordinals

    def count(self, row: Value, start: Operand, stop: Value, table: Value) -> None:
        call(self.lw, f"sort.count.{self.keys.dtype}", self._count, (row, start, stop, table))

    def accumulate(self, tables: Value, parts: Operand) -> None:
        call(self.lw, f"sort.accumulate.{self.ordinals}", self._accumulate, (tables, parts))

    def place(
        self, row: Value, start: Operand, stop: Value, table: Value, result: Value, length: Value
    ) -> None:
        """Writes the results for one part. Values are yet to be restored."""
        if self.positions:
            args = (row, start, stop, table, result, length)
            call(self.lw, f"sort.scatter.{self.keys.dtype}", self._scatter, args)
        else:
            call(self.lw, f"sort.fill.{self.keys.dtype}", self._fill, (table, result))

    def _scatter(self, row: Value, start: Value, stop: Value, table: Value, *output: Value) -> None:
        """Adds each key to the table. Given a result and its length, writes its position too."""
        k = self.lw.k
        with k.range(start, stop, _BLOCK) as first:
            with k.range(first, (first + _BLOCK).min(stop)) as position:
                slot = self.keys.at(row, position).to(I64) - self.keys.least
                place = k.load(I64, table, slot)
                k.store(table, slot, place + 1)
                if output:
                    result, length = output
                    # The bound holds even if another thread has changed the keys since the count.
                    k.store(result, place.min(length - 1), position)
            self.lw.poll()

    def _count(self, row: Value, start: Value, stop: Value, table: Value) -> None:
        k, width = self.lw.k, self.schedule.lanes
        with k.range(0, self.ordinals, width) as first, k.lanes(width) as lane:
            k.store(table, first + lane, 0)
        self._scatter(row, start, stop, table)

    def _accumulate(self, tables: Value, parts: Value) -> None:
        k = self.lw.k
        total = k.cell(0)
        with k.range(0, self.ordinals) as slot:
            with k.range(0, parts) as part:
                count = k.load(I64, tables, part * self.ordinals + slot)
                k.store(tables, part * self.ordinals + slot, total.get())
                total.set(total.get() + count)
            k.store(tables, parts * self.ordinals + slot, total.get())

    def _fill(self, table: Value, result: Value) -> None:
        k, keys, width = self.lw.k, self.keys, self.keys.width
        with k.range(0, self.ordinals) as slot:
            start, stop = k.load(I64, table, slot), k.load(I64, table, slot + self.ordinals)
            bits = keys.from_ordinal((slot + keys.least).to(keys.bits))
            with k.when(start < stop), k.lanes(width) as lane:
                sweep(
                    self.lw, lane, width, stop - start, lambda at: k.store(result, start + at, bits)
                )
