"""From keys to the words that quicksort sorts, and from those to the result.

For values, a word is an ordinal. For positions, it is an ordinal above a position, so that all
words differ and ties keep their order. Ordinals of 64 bits are taken from the least of their row;
if they still do not fit, their low bits are dropped, and each run that ties is sorted again.
"""

from typing import NamedTuple

from fissile.ir.kernel.builder import Value
from fissile.ir.types import BOOL, I64, U64
from fissile.lower.cpu.routines import call
from fissile.lower.cpu.sorting.keys import Keys
from fissile.lower.cpu.sorting.quicksort import Quicksort
from fissile.lower.cpu.sorting.sweeps import bit_length, sweep
from fissile.lower.cpu.state import Lowering
from fissile.schedule.cpu.sorting import VectorQuicksort

#: A position and the bits that were dropped for it must fit one word.
POSITION_BITS = 32


class Packing(NamedTuple):
    """A word is `(ordinal - base) >> dropped << position_bits | position`, less 2 ** 63."""

    base: Value
    dropped: Value
    position_bits: Value

    @property
    def position_mask(self) -> Value:
        return (1 << self.position_bits) - 1

    def exact(self) -> "Packing":
        """For a run that ties: the bits that overflow are the same in all its words."""
        return self._replace(dropped=self.base.builder.const(0))


class Words:
    def __init__(
        self, lw: Lowering, schedule: VectorQuicksort, keys: Keys, positions: bool
    ) -> None:
        self.lw, self.keys, self.positions = lw, keys, positions
        self.dtype = schedule.word
        self.size = self.dtype.itemsize
        self.quicksort = Quicksort(lw, schedule)
        self.width = self.quicksort.width
        #: Whether a word may hold only a part of an ordinal.
        self.partial = positions and keys.size == 8
        self.name = f"{'positions' if positions else 'values'}.{keys.dtype}"

    # Packing

    def fixed_packing(self) -> Packing:
        """The packing unless words are `partial`."""
        k = self.lw.k
        return Packing(k.const(self.keys.least), k.const(0), k.const(POSITION_BITS))

    def packing(self, least: Value, most: Value, count: Value) -> Packing:
        position_bits = bit_length(count - 1)
        return Packing(least, (bit_length(most - least) + position_bits - 64).max(0), position_bits)

    def extremes(self, keys: Value, count: Value) -> tuple[Value, Value]:
        """The least and the greatest ordinal."""
        k = self.lw.k
        found = k.scratch(16)
        call(self.lw, f"sort.extremes.{self.keys.dtype}", self._extremes, (keys, count, found))
        return k.load(I64, found, 0), k.load(I64, found, 1)

    def _extremes(self, keys: Value, count: Value, found: Value) -> None:
        k, width = self.lw.k, self.width
        with k.lanes(width) as lane:
            cells = {"minimum": k.cell(self.keys.most), "maximum": k.cell(self.keys.least)}

            def visit(at: Value) -> None:
                ordinal = self.keys.at(keys, at)
                for op, cell in cells.items():
                    cell.set(k.op(op, cell.get(), ordinal))

            sweep(self.lw, lane, width, count, visit)
            for slot, (op, cell) in enumerate(cells.items()):
                best = cell.get()
                for bit in range(width.bit_length() - 1):
                    best = k.op(op, best, k.shuffle([n ^ 1 << bit for n in range(width)], best))
                k.store(found, slot, k.lane(best, 0))

    # Keys to words

    def word(self, bits: Value, position: Value, packing: Packing) -> Value:
        ordinal = self.keys.ordinal(bits).to(self.dtype)
        if not self.positions:
            return ordinal
        kept = ((ordinal - packing.base).to(U64) >> packing.dropped.to(U64)).to(I64)
        return (kept << packing.position_bits | position) ^ self.quicksort.least

    def encode(self, row: Value, start: Value, count: Value, to: Value, packing: Packing) -> Value:
        """Writes the words of `count` keys. Gives whether the result will need restoring."""
        args = (row, start, count, to, *packing)
        return call(self.lw, f"sort.encode.{self.name}", self._encode, args).ne(0)

    def _encode(self, row: Value, start: Value, count: Value, to: Value, *packing: Value) -> Value:
        k = self.lw.k
        result = k.cell(0)
        with k.lanes(self.width) as lane:
            lost = k.cell(False, BOOL)

            def visit(at: Value) -> None:
                bits = k.load(self.keys.bits, row, start + at)
                k.store(to, at, self.word(bits, start + at, Packing(*packing)))
                if not self.positions:
                    lost.set(lost.get() | self.keys.is_lost(bits))

            sweep(self.lw, lane, self.width, count, visit)
            result.set(k.special("any", BOOL, lost.get()).to(I64))
        return result.get()

    def refine(self, row: Value, words: Value, count: Value, packing: Packing) -> Value:
        """Makes the words of a run that ties exact. Gives whether they are out of order."""
        k = self.lw.k
        previous, disordered = k.cell(self.quicksort.least), k.cell(False, BOOL)
        with k.range(0, count) as at:
            position = k.load(I64, words, at) & packing.position_mask
            word = self.word(k.load(I64, row, position), position, packing.exact())
            k.store(words, at, word)
            disordered.set(disordered.get() | (word < previous.get()))
            previous.set(word)
            self.lw.poll()
        return disordered.get()

    # Words to results

    def decode(self, row: Value, words: Value, count: Value, to: Value, packing: Packing) -> None:
        """Writes the results for sorted words, which hold whole runs. `to` may be `words`."""
        if self.positions or self.keys.dtype != self.dtype:
            args = (row, words, count, to, *packing)
            call(self.lw, f"sort.decode.{self.name}", self._decode, args)

    def _decode(self, row: Value, words: Value, count: Value, to: Value, *fields: Value) -> None:
        k, packing = self.lw.k, Packing(*fields)
        if self.partial:
            with k.when(packing.dropped > 0):
                self._break_ties(row, words, count, packing)

        def visit(at: Value) -> None:
            word = k.load(self.dtype, words, at)
            if self.positions:
                k.store(to, at, word & packing.position_mask)
            else:
                k.store(to, at, self.keys.from_ordinal(word.to(self.keys.bits)))

        with k.lanes(self.width) as lane:
            sweep(self.lw, lane, self.width, count, visit)

    def _break_ties(self, row: Value, words: Value, count: Value, packing: Packing) -> None:
        k, quicksort = self.lw.k, self.quicksort

        def ties_with_next(at: Value) -> Value:
            differing = k.load(I64, words, at) ^ k.load(I64, words, at + 1)
            return (differing & ~packing.position_mask).eq(0)

        done = k.cell(0)
        with k.loop():
            start, some = done.get(), k.cell(False, BOOL)
            k.stay_while(start + 1 < count)
            with k.lanes(self.width) as lane:
                some.set(k.special("any", BOOL, ties_with_next(start + lane)))
            done.set(start + self.width)
            with k.when(some.get()):
                last = k.cell(start)
                with k.loop():
                    k.stay_while((last.get() + 1 < count) & ties_with_next(last.get()))
                    last.set(last.get() + 1)
                    self.lw.poll()
                tied, length = words + start * 8, last.get() + 1 - start
                with k.when(length > 1), k.when(self.refine(row, tied, length, packing)):
                    quicksort.sort(tied, length, quicksort.least, quicksort.most)
                done.set(start + length)
            self.lw.poll()
