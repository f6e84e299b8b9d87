"""What an OpenCL device is, and what all contexts on it share."""

import functools
import os
from typing import Any

import pyopencl as cl

from fissile.backends.driver import Device
from fissile.ir.types import C128, F64
from fissile.schedule.gpu.target import GpuTarget

FORKED = (
    "OpenCL cannot be used in a forked child of a process that has used it: start the child with "
    "multiprocessing's 'spawn' or 'forkserver' method, or run there with on='cpu'"
)
#: This module is first imported in order to load the drivers.
_OWNER = os.getpid()
_THREADS = 256


def require_same_process() -> None:
    if os.getpid() != _OWNER:
        raise RuntimeError(FORKED)


class Hardware(Device):
    def __init__(self, number: int, handle: Any) -> None:
        self.name, self.number, self.handle = f"opencl:{number}", number, handle
        self.description = f"{handle.name.strip()}, {handle.platform.name.strip()}"
        self.memory = handle.global_mem_size
        self.is_cpu = bool(handle.type & cl.device_type.CPU)
        extensions = handle.extensions.split()
        self.target = GpuTarget(
            f"OpenCL on {handle.name.strip()}",
            "opencl",
            handle.max_compute_units,
            threads=min(_THREADS, 1 << handle.max_work_group_size.bit_length() - 1),
            shared_bytes=min(handle.local_mem_size, GpuTarget.shared_bytes),
            parameters=handle.max_parameter_size // 8,
            float64="cl_khr_fp64" in extensions,
            atomics64="cl_khr_int64_extended_atomics" in extensions,
        )
        self._lacks = frozenset(() if self.target.float64 else (F64, C128))
        # Only a card with its own memory beats the CPU, and CUDA beats OpenCL on the same card.
        discrete = not self.is_cpu and not handle.host_unified_memory
        self._speed = (
            1 + handle.max_compute_units / 1000 if discrete else 0.5 if self.is_cpu else 0.9
        )

    @functools.cached_property
    def context(self) -> Any:
        return cl.Context([self.handle])

    def new_queue(self) -> Any:
        return cl.CommandQueue(
            self.context, properties=cl.command_queue_properties.PROFILING_ENABLE
        )

    @functools.cached_property
    def shared_queue(self) -> Any:
        return self.new_queue()
