"""The GPU that a program is compiled for. Schedules ask what it can do, never what it is."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from fissile.ir.types import F16, F64, DType
from fissile.passes.machine import Machine, Maths
from fissile.schedule.base import Setting

#: The device memory in which a call's kernels leave their failures and their scalars.
STATUS_BYTES = 1 << 16
#: The widest load or store of one thread.
VECTOR_BYTES = 16
#: The threads that keep one processor busy.
_BUSY_THREADS = 1024
#: The A100, H100 and B200. Other cards multiply tiles of `float64` no faster than single items.
_WIDE_TENSOR_CORES = (80, 90, 100)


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
    #: Whether a buffer is an address, which a kernel can take in an array of words.
    addresses: bool = False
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
    #: The types of which a warp multiplies tiles, by `GpuBuilder.multiply_tiles`, at a gain.
    tensor_cores: tuple[DType, ...] = ()

    @property
    def busy_threads(self) -> int:
        """The threads that fill the device."""
        return self.processors * _BUSY_THREADS

    def threads_for(self, shared_bytes: int) -> int:
        """The size of a block whose threads each need `shared_bytes`."""
        fit = max(1, self.shared_bytes // 2 // max(1, shared_bytes))
        return max(self.warp, min(self.threads, 1 << fit.bit_length() - 1))

    def block_for(self, dtypes: Iterable[DType]) -> int:
        """The size of a block whose groups join values of these types."""
        return self.threads_for(sum(dtype.itemsize for dtype in dtypes) // self.warp)

    def machine(self, fast_math: bool) -> Machine:
        maths = Maths(fast_math, fma=True, permute_bytes=0, rough_roots=True, costly_branches=True)
        return Machine(self.backend, maths, private_cache=False)


GpuSetting: TypeAlias = Setting[GpuTarget]


def cuda_target(capability: int, processors: int) -> GpuTarget:
    """`capability` is 90 for sm_90."""
    name = f"CUDA sm_{capability}"
    return GpuTarget(
        name,
        "cuda",
        processors,
        warp=32,
        progress=True,
        addresses=True,
        extremes=capability >= 80,
        tensor_cores=(F16, F64) if capability in _WIDE_TENSOR_CORES else (F16,),
    )
