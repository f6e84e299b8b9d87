"""The CPU that a program is compiled for. Schedules ask what it can do, never what it is."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeAlias

from fissile.passes.machine import Machine, Maths
from fissile.schedule.base import RunTime, Setting

if TYPE_CHECKING:  # A process that finds its plans in the cache needs a target, but no kernel IR.
    from fissile.ir.kernel.builder import Value


@dataclass(frozen=True)
class Target:
    #: For people: "x86-64 AVX-512".
    name: str
    #: LLVM's triple, processor name and feature string ("+avx2,+fma,...").
    triple: str
    processor: str
    features: str
    vector_bits: int
    #: The number of vector registers.
    registers: int
    fma: bool
    #: The size of one core's second-level cache, in bytes.
    cache_bytes: int

    def has(self, feature: str) -> bool:
        """For instruction selection, and for the capabilities below."""
        return f"+{feature}," in f"{self.features},"

    @property
    def mask_registers(self) -> bool:
        """Whether any instruction takes a mask, at no cost."""
        return self.has("avx512f")

    @property
    def wide_gathers(self) -> bool:
        """Whether a gather fills so many lanes that it beats as many single loads."""
        return self.has("avx512f")

    @property
    def permute_bytes(self) -> int:
        """The largest table that one permutation reads from registers: `vpermt2d`, `vpermd`, or
        NEON's `tbl`, which takes twice as long with more than two registers."""
        return 128 if self.has("avx512f") else 32 if self.has("avx2") or self.has("neon") else 0

    @property
    def partitions_lanes(self) -> bool:
        """Whether it can move the lanes that a mask chooses before the others, in a register."""
        return self.permute_bytes > 0

    @property
    def rough_roots(self) -> bool:
        """Whether it estimates a reciprocal square root to 14 bits: `vrsqrt14ps`."""
        return self.has("avx512f")

    def machine(self, fast_math: bool) -> Machine:
        maths = Maths(fast_math, self.fma, self.permute_bytes, self.rough_roots)
        return Machine("cpu", maths, private_cache=True)


CpuSetting: TypeAlias = Setting[Target]


class CpuRunTime(RunTime, Protocol):
    def threads(self) -> "Value":
        """The most threads that a kernel may get."""
