"""The Python objects that native code reads in place, and the check that they are laid out so.

Each layout is in CPython's or NumPy's public headers. No version is taken on trust: before the
runtime is loaded, each field is read from an object whose contents are known.
"""

import ctypes
import functools
import platform
import sys
import sysconfig
from collections.abc import Iterator
from types import CellType
from typing import Any

import numpy as np

from fissile.backends.host.layouts import ALIGNED, C_CONTIGUOUS, OWNDATA, WRITEABLE
from fissile.backends.host.structs import Struct
from fissile.ir.errors import Unsupported
from fissile.ir.types import I32, I64, POINTER

#: Whether this build of Python can run without the GIL. Its objects have longer headers.
FREE_THREADED = sys.version_info >= (3, 13) and bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

OBJECT = Struct(references=object.__basicsize__ - 8, type=POINTER)
SIZED = Struct(head=OBJECT.size, length=I64)
LIST = Struct(head=SIZED.size, items=POINTER)
CELL = Struct(head=OBJECT.size, contents=POINTER)
#: Python's floats and complex numbers, and NumPy's scalars.
SCALAR = Struct(head=OBJECT.size, value=16)
ARRAY = Struct(
    head=OBJECT.size,
    data=POINTER,
    rank=I32,
    extents=POINTER,
    strides=POINTER,
    base=POINTER,
    dtype=POINTER,
    flags=I32,
    weak_references=POINTER,
    buffer_info=POINTER,
    allocator=POINTER,
)
DTYPE = Struct(head=OBJECT.size, scalar_type=POINTER, codes=8, flags=I64, itemsize=I64)
#: Where a tuple's items and the contents of `bytes` begin.
TUPLE_ITEMS, BYTES_CONTENTS = tuple.__basicsize__, bytes.__basicsize__ - 1

#: By `sys.platform`: the processors, by `platform.machine`.
_SUPPORTED = {"linux": ("x86_64", "aarch64"), "darwin": ("x86_64", "arm64"), "win32": ("AMD64",)}
_NUMPY_ABI = 0x0200_0000
#: Places in the table of that ABI.
_ABI_VERSION, _GET_ALLOCATOR = 0, 305
_NUMPY_API = {"PyArray_Scalar": 60, "PyArray_NewFromDescr": 94, "PyArray_EquivTypes": 182}
_ADDRESS = ctypes.c_void_p


def c_function(name: str, returns: Any, *params: Any) -> Any:
    """One of Python's C API. The prototypes in `ctypes.pythonapi` are shared with others."""
    return ctypes.PYFUNCTYPE(returns, *params)((name, ctypes.pythonapi))


def _numpy_api(place: int) -> int:
    """Found as `import_array` finds it."""
    capsule = sys.modules["numpy._core._multiarray_umath"]._ARRAY_API
    table = c_function("PyCapsule_GetPointer", _ADDRESS, ctypes.py_object, _ADDRESS)(capsule, None)
    return _word(table + 8 * place)


def imports() -> dict[str, int]:
    """What native routines use by a name that the process does not have."""
    objects = {"array_type": np.ndarray, "not_implemented": NotImplemented}
    objects |= {"none": None, "true": True, "false": False}
    functions = {name: _numpy_api(place) for name, place in _NUMPY_API.items()}
    return functions | {f"fs_{name}": id(value) for name, value in objects.items()}


@functools.cache
def require_supported() -> None:
    """Raises `Unsupported` unless native code can be made for this process, and run in it."""
    machine, bits = platform.machine(), sys.maxsize.bit_length() + 1
    if (sys.implementation.name, bits) != ("cpython", 64) or machine not in _SUPPORTED.get(
        sys.platform, ()
    ):
        need = (
            "it needs a 64-bit CPython on x86-64 or AArch64 Linux, on macOS, or on x86-64 Windows"
        )
    elif differing := next((name for name, holds in _layouts() if not holds), None):
        need = f"with NumPy {np.__version__}, {differing} not as it expects, so try a newer fissile"
    else:
        return
    raise Unsupported(
        f"fissile cannot compile for {bits}-bit {sys.implementation.name} "
        f"{platform.python_version()} on {machine} {sys.platform}: {need}. "
        'on="reference" runs anywhere'
    )


def _word(address: int, kind: Any = ctypes.c_uint64) -> int:
    return int(kind.from_address(address).value)


def _field(value: object, layout: Struct, name: str) -> int:
    kind = ctypes.c_uint32 if layout.fields[name] is I32 else ctypes.c_uint64
    return _word(id(value) + layout.offsets[name], kind)


def _layouts() -> Iterator[tuple[str, bool]]:
    """What must hold. A pointer is followed only after the fields around it have proved right."""
    item, other = object(), object()
    pair, items, cell, data = (other, item), [other, other, item], CellType(item), b"fissile"
    yield "an object's header is", _field(pair, OBJECT, "type") == id(tuple)
    yield "a tuple is", _field(pair, SIZED, "length") == 2
    yield "a tuple is", _word(id(pair) + TUPLE_ITEMS + 8) == id(item)
    yield "bytes are", _field(data, SIZED, "length") == len(data)
    yield "bytes are", ctypes.string_at(id(data) + BYTES_CONTENTS, len(data)) == data
    yield "a cell is", _field(cell, CELL, "contents") == id(item)
    # The items are followed only by their capacity.
    yield "a list is", list.__basicsize__ == LIST.size + 8 and _field(items, SIZED, "length") == 3
    yield "a list is", _word(_field(items, LIST, "items") + 16) == id(item)
    for number in (1.5, 1.5 - 2j, np.int8(3), np.float32(1.5), np.complex128(1.5 - 2j)):
        expected = np.asarray(number).tobytes()
        found = ctypes.string_at(id(number) + SCALAR.offsets["value"], len(expected))
        yield f"a scalar of type {type(number).__name__} is", found == expected

    version = ctypes.PYFUNCTYPE(ctypes.c_uint)(_numpy_api(_ABI_VERSION))()
    yield "NumPy's C interface is", version == _NUMPY_ABI
    array = np.zeros((2, 3), np.complex64)
    yield "a dtype is", _field(array.dtype, DTYPE, "itemsize") == 8
    yield "an array is", np.ndarray.__basicsize__ >= ARRAY.size
    known = {
        "data": array.ctypes.data,
        "rank": 2,
        "dtype": id(array.dtype),
        "flags": C_CONTIGUOUS | OWNDATA | ALIGNED | WRITEABLE,
        "allocator": id(ctypes.PYFUNCTYPE(ctypes.py_object)(_numpy_api(_GET_ALLOCATOR))()),
    }
    yield "an array is", all(_field(array, ARRAY, name) == known[name] for name in known)
    for name, last in (("extents", 3), ("strides", 8)):
        yield "an array is", _word(_field(array, ARRAY, name) + 8) == last
