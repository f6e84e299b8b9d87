"""Element types, the questions that can be asked of them, and the constants."""

from typing import Any

import numpy as np
from numpy import (
    bool,
    complex64,
    complex128,
    e,
    float16,
    float32,
    float64,
    inf,
    int8,
    int16,
    int32,
    int64,
    intp,
    isdtype,
    nan,
    newaxis,
    pi,
    uint8,
    uint16,
    uint32,
    uint64,
)

from fissile.ir.types import DType
from fissile.language.interop.data import Array, element_type
from fissile.language.values import Traced

__all__ = [
    "bool",
    "can_cast",
    "complex64",
    "complex128",
    "e",
    "finfo",
    "float16",
    "float32",
    "float64",
    "iinfo",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "intp",
    "isdtype",
    "nan",
    "newaxis",
    "pi",
    "result_type",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]


def _dtype(x: Any) -> Any:
    return x.dtype if isinstance(x, Traced | Array | np.ndarray) else x


def finfo(type: Any, /) -> Any:
    """The limits of a float or complex type, or of an array's."""
    return np.finfo(_dtype(type))


def iinfo(type: Any, /) -> Any:
    """The limits of an integer type, or of an array's."""
    return np.iinfo(_dtype(type))


def can_cast(from_: Any, to: Any, casting: Any = "safe") -> Any:
    """Whether a type, or an array's, converts to `to` under NumPy's rule `casting`."""
    return np.can_cast(_dtype(from_), to, casting)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The type to which the arguments promote. Python's numbers, indices and extents are weak."""
    given = [
        x.dtype.type(0).item() if isinstance(x, Traced) and x.weak else _dtype(x)
        for x in arrays_and_dtypes
    ]
    return element_type(np.result_type(*given))
