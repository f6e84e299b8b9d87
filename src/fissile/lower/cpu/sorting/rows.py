"""Sorts whole rows, one after another, on one thread."""

from fissile.ir.array import Sort
from fissile.ir.builder import Operand, Value
from fissile.ir.types import I64
from fissile.lower.cpu.buffers import allocate_bytes
from fissile.lower.cpu.sorting.counting import Counting
from fissile.lower.cpu.sorting.keys import Keys
from fissile.lower.cpu.sorting.routines import run
from fissile.lower.cpu.sorting.words import Words
from fissile.lower.cpu.state import Lowering


class Sorter:
    """The routines for one type of key and one kind of result."""

    def __init__(self, lw: Lowering, op: Sort) -> None:
        self.lw, self.op = lw, op
        self.keys = Keys(lw, op.keys.dtype)
        self.words = Words(lw, self.keys, op.positions)
        self.counting = Counting(lw, self.keys, op.positions) if self.keys.size <= 2 else None
        #: The bytes of one item of the result.
        self.size = I64.itemsize if op.positions else self.keys.size

    def sort_rows(self, keys: Value, result: Value, rows: Operand, length: Value) -> None:
        run(self.lw, f"sort.rows.{self.words.name}", self._rows, (keys, result, rows, length))

    def row(self, keys: Value, result: Value, number: Value, length: Value) -> tuple[Value, Value]:
        """The addresses of a row's keys and of its results."""
        return keys + number * length * self.keys.size, result + number * length * self.size

    def _rows(self, keys: Value, result: Value, rows: Value, length: Value) -> None:
        lw, k, counting = self.lw, self.lw.k, self.counting
        if counting:
            with k.when(length >= counting.shortest):
                tables = allocate_bytes(lw, 2 * counting.table_bytes)
                with k.range(0, rows) as number:
                    self._count(counting, *self.row(keys, result, number, length), length, tables)
                k.do("fs_release", lw.call, tables)
                k.ret(0)
        wider = self.words.size > self.size
        spare = allocate_bytes(lw, length * self.words.size) if wider else None
        with k.range(0, rows) as number:
            row, to = self.row(keys, result, number, length)
            self._quicksort(row, to, length, to if spare is None else spare)
            lw.poll()
        if spare is not None:
            k.do("fs_release", lw.call, spare)

    def _count(self, counting: Counting, row: Value, to: Value, count: Value, table: Value) -> None:
        counting.count(row, 0, count, table)
        counting.accumulate(table, 1)
        counting.place(row, 0, count, table, to)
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
