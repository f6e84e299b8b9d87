"""Reads where another library's array lies on a card, and waits for that library's writes."""

import ctypes
import math
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver as cu

from fissile.backends.cuda.calls import SUCCESS, follow, wait
from fissile.backends.driver import DeviceArray
from fissile.ir.contents import dense_strides, resolved
from fissile.ir.types import DType

#: DLPack's kinds of device: a card's memory, and managed memory.
CUDA, _MANAGED = 2, 13
#: NumPy's letter for each of DLPack's codes.
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
#: By a capsule's name: where its `DLTensor` starts.
_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Address(int):
    """A buffer that is another library's. Its memory stays for as long as `keeper` does."""

    keeper: object


class _View(NamedTuple):
    address: int
    dtype: DType
    shape: tuple[int, ...]
    #: In bytes.
    strides: tuple[int, ...]
    keeper: object


def borrow(data: Any, ordinal: int, stream: Any) -> DeviceArray | None:
    """`data`, if it is on this card. `stream` has no work of its own: it is only made to wait."""
    read = _by_dlpack if hasattr(data, "__dlpack_device__") else _by_interface
    found = read(resolved(data), ordinal, stream)
    if found is None:
        return None
    wait(cu.cuStreamQuery, stream)
    if not math.prod(found.shape):
        return DeviceArray.dense(0, found.dtype, found.shape)
    steps = [stride for stride, extent in zip(found.strides, found.shape) if extent > 1]
    if not found.dtype.isnative or any(x % found.dtype.alignment for x in (found.address, *steps)):
        raise TypeError(
            f"this {type(data).__name__} is not aligned for {found.dtype.name}, or has the other "
            "byte order: pass a copy"
        )
    buffer = _Address(found.address)
    buffer.keeper = found.keeper
    return DeviceArray(buffer, found.dtype, found.shape, found.strides)


def _by_dlpack(data: Any, ordinal: int, stream: Any) -> _View | None:
    kind, number = data.__dlpack_device__()
    if kind not in (CUDA, _MANAGED) or number != ordinal:
        return None
    try:
        capsule = data.__dlpack__(stream=int(stream), max_version=(1, 0))
    except TypeError:  # from before DLPack 1
        capsule = data.__dlpack__(stream=int(stream))
    # It keeps its name, so that its own destructor releases the array.
    name = _name(capsule)
    tensor = _Tensor.from_address(_pointer(capsule, name) + _OFFSETS[name])
    if tensor.code not in _KINDS or tensor.lanes != 1:
        raise TypeError(f"the element type of this {type(data).__name__} is not supported")
    dtype = np.dtype(f"{_KINDS[tensor.code]}{tensor.bits // 8}")
    shape = tuple(tensor.shape[: tensor.ndim])
    if tensor.strides:
        strides = tuple(dtype.itemsize * step for step in tensor.strides[: tensor.ndim])
    else:
        strides = dense_strides(dtype, shape)
    return _View(tensor.data + tensor.byte_offset, dtype, shape, strides, capsule)


def _by_interface(data: Any, ordinal: int, stream: Any) -> _View | None:
    described = data.__cuda_array_interface__
    if described.get("mask") is not None:
        raise TypeError("masked arrays are not supported: pass the data and the mask apart")
    address, dtype = described["data"][0], np.dtype(described["typestr"])
    shape = tuple(map(int, described["shape"]))
    if math.prod(shape):
        which = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, owner = cu.cuPointerGetAttribute(which, address)
        if status != SUCCESS:
            raise TypeError(f"the memory of this {type(data).__name__} is not known to CUDA")
        if owner != ordinal:
            return None
    # No stream should mean no pending writes, but PyTorch's and older libraries' arrays name none
    # even so. They write on the legacy stream. The numbers 1 and 2 are the driver's own handles.
    follow(stream, described.get("stream") or cu.CU_STREAM_LEGACY)
    strides = described.get("strides") or dense_strides(dtype, shape)
    return _View(address, dtype, shape, tuple(map(int, strides)), data)
