"""Fourier transforms: a block takes a few lines through all passes, in its shared memory."""

from dataclasses import dataclass

from fissile.ir.array import Fourier
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling
from fissile.ir.types import DType
from fissile.schedule.base import Schedule
from fissile.schedule.gpu.target import GpuTarget

#: A row of shared memory has a word in each bank.
_ROW_BYTES = 128
#: Neighbouring lines should fill a sector, since a part of one costs as much as all.
_SECTOR_BYTES = 32


@dataclass(frozen=True)
class SharedPasses(Schedule):
    target: GpuTarget
    real: DType

    @property
    def room(self) -> int:
        """The complex items that a block holds."""
        return Fourier.SHARED_BYTES // (2 * self.real.itemsize)

    @property
    def row_bits(self) -> int:
        """An item is skipped after each row, so that even strides meet all banks."""
        return (_ROW_BYTES // self.real.itemsize).bit_length() - 1

    def width(self, lines: Value, height: Value) -> Value:
        """The lines of a block: as many as fit, unless that would leave processors idle."""
        fewest = _SECTOR_BYTES // (2 * self.real.itemsize)
        return (self.room // height).min(ceiling(lines, self.target.processors).max(fewest))

    def __str__(self) -> str:
        return "Stockham passes in shared memory"
