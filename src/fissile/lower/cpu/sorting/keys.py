"""Any sort of the keys' ordinals is stable once the zeros and NaNs have been `restore`d."""

from fissile.ir.kernel.builder import Cell, Value
from fissile.ir.types import BOOL, I64, DType
from fissile.lower.cpu.routines import call
from fissile.lower.cpu.state import Lowering
from fissile.lower.ordinals import Ordinals


class Keys(Ordinals):
    def __init__(self, lw: Lowering, dtype: DType, width: int) -> None:
        super().__init__(dtype)
        self.lw, self.width = lw, width

    def from_ordinal(self, ordinal: Value) -> Value:
        if self.dtype.kind == "f":
            return self.lw.k.select(ordinal < 0, self.least - ordinal, ordinal)
        return ordinal ^ self.least if self.dtype.kind == "u" else ordinal

    def is_lost(self, bits: Value) -> Value:
        """Whether the ordinal does not tell the bits."""
        if self.dtype.kind != "f":
            return self.lw.k.const(False, BOOL)
        return self._is_nan(bits) | bits.eq(self.least)

    def restore(self, keys: Value, result: Value, count: Value) -> None:
        """Writes the zeros and NaNs of `keys`, in their order, over those of the sorted result."""
        if self.dtype.kind == "f":
            call(self.lw, f"sort.restore.{self.dtype}", self._restore, (keys, result, count))

    def _first(self, result: Value, count: Value, ordinal: int) -> Cell:
        k = self.lw.k
        low, high = k.cell(0), k.cell(count)
        with k.loop():
            k.stay_while(low.get() < high.get())
            middle = (low.get() + high.get()) >> 1
            before = self.at(result, middle) < ordinal
            low.set(k.select(before, middle + 1, low.get()))
            high.set(k.select(before, high.get(), middle))
        return low

    def _restore(self, keys: Value, result: Value, count: Value) -> None:
        k, width = self.lw.k, self.width
        zeros, nans = self._first(result, count, 0), self._first(result, count, self.most)
        unused = k.scratch(self.size)
        with k.range(0, count, width) as start:
            stop, some = (start + width).min(count), k.cell(True, BOOL)
            with k.when(start + width <= count), k.lanes(width) as lane:
                bits = k.load(self.bits, keys, start + lane)
                some.set(k.special("any", BOOL, self._is_nan(bits) | (bits & self.most).eq(0)))
            with k.when(some.get()), k.range(start, stop) as position:
                bits = k.load(self.bits, keys, position)
                nan, zero = self._is_nan(bits), (bits & self.most).eq(0)
                # The bound holds even if another thread changes the keys meanwhile.
                target = k.select(nan, nans.get(), zeros.get()).min(count - 1)
                k.store(k.select(nan | zero, result + target * self.size, unused), 0, bits)
                nans.set(nans.get() + nan.to(I64))
                zeros.set(zeros.get() + zero.to(I64))
            self.lw.poll()
