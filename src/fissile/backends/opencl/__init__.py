"""Any OpenCL 1.2 device, through `pyopencl`. Only this file may be imported without it."""

import os
import sys
from importlib.util import find_spec

from fissile.backends.driver import Device, Unavailable, require_gil

#: Linux reaches a GPU through one of these.
_GPU_FILES = ("/dev/dri", "/dev/kfd", "/dev/nvidiactl", "/dev/dxg", "/dev/mali0")


def may_be_fastest() -> bool:
    """False if there can be no GPU: the default is then chosen without loading any driver."""
    return sys.platform != "linux" or any(map(os.path.exists, _GPU_FILES))


def devices() -> list[Device]:
    require_gil()
    if not find_spec("pyopencl"):
        raise Unavailable("pyopencl is not installed: run `pip install 'fissile[opencl]'`")
    from fissile.backends.opencl import platforms

    return list(platforms.find())
