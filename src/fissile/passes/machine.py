"""What the passes know of the machine that they compile for. Each target describes itself so."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Maths:
    """What the user allows, and what the target offers."""

    #: Results may be 4 ULP out.
    fast: bool
    #: The target has a fused multiply-add, and instructions that round to an integer.
    fma: bool
    #: The largest `Lookup` table that is a register permute. Larger ones are gathers.
    permute_bytes: int
    #: The target has `rough_rsqrt`.
    rough_roots: bool = False
    #: Whether a branch costs about as much as a short path that it might skip.
    costly_branches: bool = False


@dataclass(frozen=True)
class Machine:
    #: One of `ir.array.BACKENDS`.
    backend: str
    maths: Maths
    #: Whether a thread computes whole rows and tiles, which then stay in a cache of its own.
    #: Where many threads share a row, as on a GPU, its items are computed again or stored.
    private_cache: bool
