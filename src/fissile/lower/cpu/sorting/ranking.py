"""Sorts very short rows, one in each lane: a key's place is the number of keys that precede it."""

from fissile.ir.kernel.builder import Value
from fissile.ir.types import I64
from fissile.lower.cpu.sorting.keys import Keys
from fissile.lower.cpu.state import Lowering
from fissile.schedule.cpu.sorting import RankingSort


class Ranking:
    def __init__(self, lw: Lowering, schedule: RankingSort, keys: Keys, positions: bool) -> None:
        self.lw, self.keys, self.positions = lw, keys, positions
        self.dtype, self.width, self.longest = schedule.dtype, schedule.lanes, schedule.longest

    def sort_rows(self, keys: Value, result: Value, rows: Value, length: Value) -> None:
        k, dtype, width = self.lw.k, self.dtype, self.width
        all_bits, ordinals = (k.scratch(self.longest * width * dtype.itemsize) for _ in range(2))
        with k.range(0, rows, width) as first:
            with k.lanes(width) as lane:
                # The last step repeats some rows, so that no lane needs a mask.
                start = (first.min(rows - width) + lane) * length
                with k.range(0, length) as position:
                    bits = k.load(self.keys.bits, keys, start + position)
                    k.store(all_bits, position * width + lane, bits)
                    k.store(ordinals, position * width + lane, self.keys.ordinal(bits).to(dtype))
                with k.range(0, length) as position:
                    place = start + self._rank(ordinals, lane, position, length)
                    bits = k.load(self.keys.bits, all_bits, position * width + lane)
                    k.store(result, place, position if self.positions else bits)
            self.lw.poll()

    def _rank(self, ordinals: Value, lane: Value, position: Value, length: Value) -> Value:
        k, dtype = self.lw.k, self.dtype

        def ordinal(at: Value) -> Value:
            return k.load(dtype, ordinals, at * self.width + lane)

        own, rank = ordinal(position), k.cell(0, dtype)
        with k.range(0, position) as earlier:
            rank.set(rank.get() + (ordinal(earlier) <= own).to(dtype))
        with k.range(position + 1, length) as later:
            rank.set(rank.get() + (ordinal(later) < own).to(dtype))
        return rank.get().to(I64)
