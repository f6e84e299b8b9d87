"""DLPack for memory that is not the host's."""

import ctypes
from typing import Any

import numpy as np

from fissile.ir.contents import HOST, Contents, DLPackDevice

#: The kinds of device whose memory is the host's: its own, and pinned for CUDA or ROCm.
_ON_HOST = (HOST[0], 3, 11)
#: By a capsule's name: where its `DLTensor` starts. The device follows the data pointer in that.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}


def is_on_device(data: Any) -> bool:
    """Whether `data` is another library's array, in memory that the host cannot read."""
    if hasattr(data, "__dlpack_device__"):
        try:
            return data.__dlpack_device__()[0] not in _ON_HOST
        except (BufferError, RuntimeError, ValueError):  # sharded, say: `__array__` may do
            return False
    return hasattr(data, "__cuda_array_interface__")


class _Memory:
    def __init__(self, interface: dict[str, Any], keeper: object) -> None:
        self.__array_interface__, self.keeper = interface, keeper


def interface(contents: Contents, address: int, read_only: bool = True) -> dict[str, Any]:
    """In the form that NumPy's and CUDA's array interfaces share."""
    return {
        "version": 3,
        "data": (address, read_only),
        "typestr": contents.dtype.str,
        "shape": contents.shape,
        "strides": None,
    }


def export(
    contents: Contents, address: int, keeper: object, device: DLPackDevice, version: Any
) -> Any:
    """A capsule for the dense array at `address`, which keeps `keeper` alive.

    NumPy makes it, for an array that it never reads, so its deleter needs no Python code.
    """
    marks_read_only = version is not None and version[0] >= 1
    view = np.asarray(_Memory(interface(contents, address, marks_read_only), keeper))
    capsule = view.__dlpack__(max_version=version) if marks_read_only else view.__dlpack__()
    name = _python("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)(capsule)
    pointer = _python("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = pointer(capsule, name) + _TENSOR_OFFSETS[name]
    (ctypes.c_int32 * 2).from_address(tensor + ctypes.sizeof(ctypes.c_void_p))[:] = [*device]
    return capsule


def _python(name: str, returns: Any, *params: Any) -> Any:
    return ctypes.PYFUNCTYPE(returns, *params)((name, ctypes.pythonapi))
