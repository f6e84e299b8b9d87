"""Keys as signed integers of the same order: their ordinals.

Both zeros have the ordinal 0, and all NaNs the highest. Other keys with equal ordinals have equal
bits.
"""

import numpy as np

from fissile.ir.kernel.builder import Value
from fissile.ir.types import DType, signed


class Ordinals:
    def __init__(self, dtype: DType) -> None:
        self.dtype, self.size = dtype, dtype.itemsize
        #: The type of an ordinal, which is also how a key is loaded.
        self.bits = signed(self.size)
        self.least, self.most = int(np.iinfo(self.bits).min), int(np.iinfo(self.bits).max)
        #: The bits of a key that none comes after.
        self.last = -1 if dtype.kind == "u" else self.most

    def _is_nan(self, bits: Value) -> Value:
        return (bits & self.most) > int(np.array(np.inf, self.dtype).view(self.bits))

    def ordinal(self, bits: Value) -> Value:
        k = bits.builder
        if self.dtype.kind == "f":
            number = k.select(bits < 0, self.least - bits, bits)
            return k.select(self._is_nan(bits), self.most, number)
        if self.dtype.kind == "b":
            return bits.ne(0).to(self.bits)
        return bits ^ self.least if self.dtype.kind == "u" else bits

    def at(self, keys: Value, position: Value) -> Value:
        return self.ordinal(keys.builder.load(self.bits, keys, position))
