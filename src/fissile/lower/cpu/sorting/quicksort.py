"""A vectorised quicksort of signed words, in place, on one thread.

Every segment knows bounds on its words. One whose bounds meet is done, so repeated words cost
little; and a segment that has been split too often is cut in the middle of its bounds, which can
happen only once for each bit. So no input takes quadratic time.
"""

from collections.abc import Callable

import numpy as np

from fissile.ir.kernel.builder import Operand, Value
from fissile.ir.types import BOOL, I64, U64
from fissile.lower.cpu.routines import call
from fissile.lower.cpu.sorting.network import sorted_registers
from fissile.lower.cpu.sorting.sweeps import bit_length
from fissile.lower.cpu.state import Lowering
from fissile.schedule.cpu.sorting import VectorQuicksort

#: The words must be readable for this many bytes past their end.
SLACK = 64
#: Two splits for each bit of the length, then one for each bit of a word.
_DEEPEST = 2 * 64 + 64 + 2
#: 2 ** 64 over the golden ratio: its multiples are evenly spread and have no period.
_GOLDEN = 0x9E3779B97F4A7C15


def _median(a: Value, b: Value, c: Value) -> Value:
    return a.min(b).max(a.max(b).min(c))


class Quicksort:
    def __init__(self, lw: Lowering, schedule: VectorQuicksort) -> None:
        self.lw, self.schedule = lw, schedule
        self.word, self.width, self.registers = schedule.word, schedule.lanes, schedule.registers
        self.least, self.most = int(np.iinfo(self.word).min), int(np.iinfo(self.word).max)
        #: The most words that a network sorts. Only longer segments may be partitioned.
        self.leaf = self.registers * self.width

    def sort(self, words: Value, count: Value, low: Operand, high: Operand) -> None:
        """Sorts words that lie from `low` to `high`."""
        call(self.lw, f"sort.quick.{self.word}", self._sort, (words, count, low, high))

    def partition(self, words: Value, count: Value, pivot: Value) -> Value:
        """Puts the words below `pivot` first, and counts them."""
        name = f"sort.partition.{self.word}"
        return call(self.lw, name, self._partition, (words, count, pivot))

    def sample_median(self, count: Value, word_at: Callable[[Value], Value]) -> Value:
        """Of one word from each of `self.leaf` equal stretches of at least so many words."""
        k, stretch = self.lw.k, count // self.leaf
        sample = k.scratch(self.leaf * self.word.itemsize)
        with k.range(0, self.leaf) as number:
            fraction = (number.to(U64) * _GOLDEN >> 48).to(I64)
            k.store(sample, number, word_at(number * stretch + (fraction * stretch >> 16)))
        self._finish(sample, k.const(self.leaf))
        return k.load(self.word, sample, self.leaf // 2).to(I64)

    def _finish(self, words: Value, count: Value) -> None:
        call(self.lw, f"sort.network.{self.word}", self._networks, (words, count))

    def _networks(self, words: Value, count: Value) -> None:
        k = self.lw.k
        for registers in [1 << bit for bit in range(1, self.registers.bit_length())]:
            last = k.const(registers == self.registers, BOOL)
            with k.when(last | (count <= registers * self.width)):
                self._network(words, count, registers, 0 if registers == 2 else registers // 2)
                k.ret(0)

    def _network(self, words: Value, count: Value, registers: int, full: int) -> None:
        """The first `full` registers are known to be full."""
        k, width = self.lw.k, self.width
        starts = range(0, registers * width, width)
        with k.lanes(width) as lane:
            items = [k.load(self.word, words, start + lane) for start in starts[:full]]
            present = [lane.to(self.word) < (count - start).to(self.word) for start in starts]
            for start, inside in zip(starts[full:], present[full:], strict=True):
                item = k.load(self.word, words, count.min(start) + lane)
                items.append(k.select(inside, item, self.most))
            items = sorted_registers(items, width)
            for start, item in zip(starts[:full], items, strict=False):
                k.store(words, start + lane, item)
            for start, item, inside in list(zip(starts, items, present, strict=True))[full:]:
                with k.when(inside):
                    k.store(words, start + lane, item)

    def _partition(self, words: Value, count: Value, pivot: Value) -> Value:
        """Sets aside a block from each end. That leaves room to write every vector to both ends,
        its small words first, as long as the next block is read from the end with less room."""
        k, word, width = self.lw.k, self.word, self.schedule.partition_lanes
        block, pivot = self.schedule.step * width, pivot.to(word)
        aside = k.scratch(3 * block * word.itemsize)
        left, right = k.cell(0), k.cell(count)
        first, last = k.cell(block), k.cell(count - block)
        with k.lanes(width) as lane:

            def read(start: Operand) -> list[Value]:
                return [k.load(word, words, lane + start + at) for at in range(0, block, width)]

            def set_aside(slot: int, start: Operand) -> None:
                for number, item in enumerate(read(start)):
                    k.store(aside, lane + (slot * block + number * width), item)

            def to_left(item: Value, small: Value) -> None:
                k.store(words, left.get() + lane, k.special("parted", word, item, small))
                left.set(left.get() + k.special("count", I64, small))

            def to_right(item: Value, small: Value) -> None:
                start = right.get() - width
                k.store(words, start + lane, k.special("parted", word, item, small))
                right.set(start + k.special("count", I64, small))

            def place(item: Value) -> None:
                to_left(item, item < pivot)
                to_right(item, item < pivot)

            set_aside(0, 0)
            set_aside(1, count - block)
            with k.loop():
                front, back = first.get(), last.get() - block
                k.stay_while(front <= back)
                from_front = front - left.get() <= block
                first.set(k.select(from_front, front + block, front))
                last.set(k.select(from_front, back + block, back))
                for item in read(k.select(from_front, front, back)):
                    place(item)
                self.lw.poll()
            set_aside(2, first.get())
            # The odd words go first: the gap then shrinks to exactly one vector.
            rest = right.get() - left.get()
            whole = rest & -width
            item, present = k.load(word, aside, whole + lane), lane < rest - whole
            to_left(item, (item < pivot) & present)
            to_right(item, (item < pivot) | ~present)
            with k.range(0, whole, width) as start:
                place(k.load(word, aside, start + lane))
        return left.get()

    def _rough_median(self, words: Value, count: Value) -> Value:
        """A median of medians of three vectors."""
        k, width = self.lw.k, self.width
        pivot, quarter = k.cell(0), count >> 2
        with k.lanes(width) as lane:
            item = _median(*[k.load(self.word, words, quarter * n + lane) for n in (1, 2, 3)])
            for gap in [gap for gap in (1, 3) if 2 * gap < width]:
                turns = [[(at + n * gap) % width for at in range(width)] for n in (1, 2)]
                item = _median(item, *[k.shuffle(turn, item) for turn in turns])
            pivot.set(k.lane(item, 0).to(I64))
        return pivot.get()

    def _sort(self, first_words: Value, first_count: Value, least: Value, most: Value) -> None:
        k = self.lw.k
        starts = (k.const(0), first_count, least, most, 2 * bit_length(first_count))
        segment = [k.cell(value) for value in starts]
        stack, depth = k.scratch(_DEEPEST * len(segment) * 8), k.cell(0)
        with k.loop():
            start, count, low, high, splits = [cell.get() for cell in segment]
            words, top = first_words + start * self.word.itemsize, depth.get()
            with k.when((count > self.leaf) & (low < high)):
                guess = k.cell(0)
                with k.when(count < self.schedule.sampled):
                    guess.set(self._rough_median(words, count))
                with k.otherwise():
                    guess.set(self.sample_median(count, lambda at: k.load(self.word, words, at)))
                middle = (low >> 1) + (high >> 1) + 1
                pivot = k.select(splits > 0, guess.get().max(low + 1), middle)
                small = self.partition(words, count, pivot)
                for slot, value in enumerate((start + small, count - small, pivot, high)):
                    k.store(stack, top * len(segment) + slot, value)
                k.store(stack, top * len(segment) + 4, splits - 1)
                depth.set(top + 1)
                for cell, value in zip(segment, (start, small, low, pivot - 1, splits - 1)):
                    cell.set(value)
            with k.otherwise():
                with k.when((count > 1) & (low < high)):
                    self._finish(words, count)
                k.stay_while(top > 0)
                depth.set(top - 1)
                for slot, cell in enumerate(segment):
                    cell.set(k.load(I64, stack, (top - 1) * len(segment) + slot))
