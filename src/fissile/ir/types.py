"""Element types. Both IRs use NumPy's dtypes, in native byte order."""

from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
I8: DType = np.dtype(np.int8)
I16: DType = np.dtype(np.int16)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
U8: DType = np.dtype(np.uint8)
U16: DType = np.dtype(np.uint16)
U32: DType = np.dtype(np.uint32)
U64: DType = np.dtype(np.uint64)
F16: DType = np.dtype(np.float16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)
C64: DType = np.dtype(np.complex64)
C128: DType = np.dtype(np.complex128)

#: An address. It occurs in the kernel IR only.
POINTER: DType = np.dtype("V8")

ELEMENT_TYPES = (BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64, C64, C128)


def signed(itemsize: int) -> DType:
    return np.dtype(f"i{itemsize}")


def unsigned(itemsize: int) -> DType:
    return np.dtype(f"u{itemsize}")


def part_type(dtype: DType) -> DType:
    """The type of the real part of `dtype`."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def complex_type(part: DType) -> DType:
    return np.dtype(f"c{part.itemsize * 2}")


def short_name(dtype: DType) -> str:
    """`f32`, `u8`, `bool`: the spelling in printed IR."""
    if dtype == POINTER:
        return "ptr"
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{dtype.itemsize * 8}"
