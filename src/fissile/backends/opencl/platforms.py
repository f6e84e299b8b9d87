"""The devices of all installed OpenCL drivers."""

from contextlib import suppress
from typing import Any

import pyopencl as cl

from fissile.backends.driver import Driver, Unavailable
from fissile.backends.opencl.hardware import Hardware, require_same_process

_NONE = (
    "no OpenCL driver offers a device: install the one from your GPU's maker, "
    "or PoCL to run on the CPU"
)


class OpenClDevice(Hardware):
    def _open(self) -> Driver:
        from fissile.backends.opencl.driver import OpenClDriver  # a list needs no compiler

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
