"""What lowering needs to know about the machine that a program is compiled for."""

from dataclasses import dataclass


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
        return f"+{feature}," in f"{self.features},"
