"""Fourier transforms: each thread takes a few lines at a time through all passes, in its cache."""

from dataclasses import dataclass

from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import bits_for
from fissile.ir.types import DType
from fissile.schedule.base import Schedule
from fissile.schedule.cpu.target import CpuSetting

#: Measured on Zen 3: an item takes a nanosecond for so many bits of the length.
_BITS_FOR_A_NANOSECOND = 3
#: Lines whose two copies would fill more second-level caches than this go one by one.
_MOST_CACHES = 4


@dataclass(frozen=True)
class StockhamPasses(Schedule):
    lanes: int
    #: The longest lines that are taken one for each lane, if their items are neighbours.
    longest: int

    def __str__(self) -> str:
        return f"Stockham passes in {self.lanes} lanes; pocketfft for other lengths"

    def is_across(self, lines: Value, length: Value, stride: Value) -> Value:
        """Whether each lane takes one of these evenly spaced `lines`. Otherwise they share one."""
        return (lines >= self.lanes) & ((length <= self.longest) | (stride > 1))

    def duration(self, lines: Value, length: Value) -> Value:
        return lines * length * (1 + bits_for(length) // _BITS_FOR_A_NANOSECOND)


def for_fourier(setting: CpuSetting, real: DType) -> StockhamPasses:
    size = setting.target.vector_bits // 8
    longest = _MOST_CACHES * setting.target.cache_bytes // (4 * size)
    return StockhamPasses(size // real.itemsize, longest)
