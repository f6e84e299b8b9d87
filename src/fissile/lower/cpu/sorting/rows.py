"""Sorts whole rows, one after another, on one thread."""

from fissile.ir.array import Sort
from fissile.ir.kernel.builder import Operand, Value
from fissile.ir.types import BOOL, I64
from fissile.lower.buffers import allocate_bytes
from fissile.lower.cpu.routines import call
from fissile.lower.cpu.sorting.counting import Counting
from fissile.lower.cpu.sorting.keys import Keys
from fissile.lower.cpu.sorting.quicksort import SLACK
from fissile.lower.cpu.sorting.ranking import Ranking
from fissile.lower.cpu.sorting.sweeps import sweep
from fissile.lower.cpu.sorting.words import Words
from fissile.lower.cpu.state import Lowering
from fissile.schedule.cpu.sorting import schedule_sort


class Sorter:
    """The routines for one type of key and one kind of result."""

    def __init__(self, lw: Lowering, op: Sort) -> None:
        self.lw, self.op = lw, op
        self.schedule = schedule = schedule_sort(lw.setting, op)
        self.keys = keys = Keys(lw, op.keys.dtype, schedule.key_lanes)
        self.words = Words(lw, schedule.quicksort, keys, op.positions)
        self.counting = schedule.counting and Counting(lw, schedule.counting, keys, op.positions)
        self.ranking = Ranking(lw, schedule.ranking, keys, op.positions)
        #: The bytes of one item of the result.
        self.size = I64.itemsize if op.positions else self.keys.size

    def sort_rows(self, keys: Value, result: Value, rows: Operand, length: Value) -> None:
        call(self.lw, f"sort.rows.{self.words.name}", self._rows, (keys, result, rows, length))

    def row(self, keys: Value, result: Value, number: Value, length: Value) -> tuple[Value, Value]:
        """The addresses of a row's keys and of its results."""
        return keys + number * length * self.keys.size, result + number * length * self.size

    def copy_in_order(self, row: Value, to: Value, start: Operand, stop: Value) -> Value:
        """Writes the results for part of a row as if the row were in order, for as long as it is.

        Gives whether it got to the end. The key before `start` counts too.
        """
        args = (row, to, start, stop)
        return call(self.lw, f"sort.copy.{self.words.name}", self._copy_in_order, args).ne(0)

    def _copy_in_order(self, row: Value, to: Value, start: Value, stop: Value) -> Value:
        k, keys, second = self.lw.k, self.keys, start.max(1)

        def write(position: Value) -> None:
            k.store(
                to, position, position if self.op.positions else k.load(keys.bits, row, position)
            )

        def visit(at: Value) -> None:
            falls = keys.at(row, second + at) < keys.at(row, second + at - 1)
            with k.when(k.special("any", BOOL, falls)):
                k.ret(0)
            write(second + at)

        write(start)
        with k.lanes(self.words.width) as lane:
            sweep(self.lw, lane, self.words.width, stop - second, visit)
        return k.const(1)

    def _rows(self, keys: Value, result: Value, rows: Value, length: Value) -> None:
        lw, k, counting = self.lw, self.lw.k, self.counting
        with k.when(self.schedule.ranking.suits(rows, length)):
            self.ranking.sort_rows(keys, result, rows, length)
            k.ret(0)
        if counting:
            with k.when(length >= counting.schedule.shortest):
                tables = allocate_bytes(lw, 2 * counting.table_bytes)
                with k.range(0, rows) as number:
                    self._count(counting, *self.row(keys, result, number, length), length, tables)
                k.do("fs_release", lw.call, tables)
                k.ret(0)
        wider = self.words.size > self.size
        spare = allocate_bytes(lw, length * self.words.size + SLACK) if wider else None
        with k.range(0, rows) as number:
            row, to = self.row(keys, result, number, length)
            pending = k.cell(True, BOOL)
            with k.when(length > self.words.quicksort.leaf):
                pending.set(~self.copy_in_order(row, to, 0, length))
            with k.when(pending.get()):
                self._quicksort(row, to, length, to if spare is None else spare)
            lw.poll()
        if spare is not None:
            k.do("fs_release", lw.call, spare)

    def _count(self, counting: Counting, row: Value, to: Value, count: Value, table: Value) -> None:
        counting.count(row, 0, count, table)
        counting.accumulate(table, 1)
        counting.place(row, 0, count, table, to, count)
        if not self.op.positions:
            self.keys.restore(row, to, count)

    def _quicksort(self, row: Value, to: Value, count: Value, space: Value) -> None:
        k, words, quicksort = self.lw.k, self.words, self.words.quicksort
        packing = words.fixed_packing()
        if words.partial:
            packing = words.packing(*words.extremes(row, count), count)
        lost = words.encode(row, k.const(0), count, space, packing)
        quicksort.sort(space, count, quicksort.least, quicksort.most)
        words.decode(row, space, count, to, packing)
        if not self.op.positions:
            with k.when(lost):
                self.keys.restore(row, to, count)
