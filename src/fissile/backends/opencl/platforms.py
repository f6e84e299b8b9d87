"""The devices of all installed OpenCL drivers."""

import functools
from contextlib import suppress
from typing import Any

import pyopencl as cl

from fissile.backends.driver import Device, Driver, Unavailable
from fissile.backends.opencl.driver import OpenClDriver, require_same_process
from fissile.ir.types import C128, F64
from fissile.schedule.gpu.target import GpuTarget

_NONE = (
    "no OpenCL driver offers a device: install the one from your GPU's maker, "
    "or PoCL to run on the CPU"
)
_THREADS = 256


class OpenClDevice(Device):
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

    def _open(self) -> Driver:
        require_same_process()
        return OpenClDriver(self)


def find() -> list[OpenClDevice]:
    handles: list[Any] = []
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                handles += [each for each in platform.get_devices() if _is_usable(each)]
    if not handles:
        raise Unavailable(_NONE)
    handles.sort(key=lambda each: bool(each.type & cl.device_type.CPU))
    return [OpenClDevice(number, handle) for number, handle in enumerate(handles)]


def _is_usable(handle: Any) -> bool:
    old = handle.opencl_c_version.split()[2] in ("1.0", "1.1")
    wide = handle.address_bits == 64 and handle.endian_little
    return bool(handle.available and handle.compiler_available and wide and not old)
