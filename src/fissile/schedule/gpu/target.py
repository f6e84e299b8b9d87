"""What lowering needs to know about the GPU that a program is compiled for."""

from dataclasses import dataclass
from typing import Literal

from fissile.passes.machine import Machine, Maths

#: The device memory in which a call's kernels leave their failures and their scalars.
STATUS_BYTES = 1 << 16


@dataclass(frozen=True)
class GpuTarget:
    #: For people: "CUDA sm_90".
    name: str
    #: The back end, and so the dialect of C.
    backend: Literal["cuda", "opencl"]
    #: Multiprocessors, or compute units.
    processors: int
    #: The threads that can shuffle values among themselves; 1 if there are no shuffles.
    warp: int = 1
    #: Whether a block that has started keeps running while others wait for it.
    progress: bool = False
    #: The threads of a block, in most kernels. A power of two, and a multiple of `warp`.
    threads: int = 256
    #: The most shared memory that a block may declare.
    shared_bytes: int = 48 << 10
    #: The most 8-byte parameters of a kernel.
    parameters: int = 512
    float64: bool = True
    atomics64: bool = True
    #: Whether the least or greatest of two `float32`, which keeps NaN, is one instruction.
    extremes: bool = False

    def machine(self, fast_math: bool) -> Machine:
        maths = Maths(fast_math, fma=True, permute_bytes=0, rough_roots=True)
        return Machine(self.backend, maths, private_cache=False)


def cuda_target(capability: int, processors: int) -> GpuTarget:
    """`capability` is 90 for sm_90."""
    name = f"CUDA sm_{capability}"
    return GpuTarget(name, "cuda", processors, warp=32, progress=True, extremes=capability >= 80)
