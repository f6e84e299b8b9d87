"""Computed arrays: what is accepted from outside, and fissile's own `Array`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fissile.ir.types import ELEMENT_TYPES, DType
from fissile.language.nests import flatten
from fissile.language.notation import Notation
from fissile.language.scope import mistake

#: Equal dtypes can be distinct objects (`long` and `long long`); the IR gets one of each.
_CANONICAL = {dtype: dtype for dtype in ELEMENT_TYPES}


def element_type(dtype: DTypeLike) -> DType:
    """`dtype` in native byte order, if arrays can hold it."""
    given = np.dtype(dtype)
    known = _CANONICAL.get(given if given.isnative else given.newbyteorder("="))
    if known is not None:
        return known
    advice = (
        "pass a tuple, NamedTuple or dataclass with one array for each field"
        if given.names
        else "use booleans, integers, or floats or complex numbers with parts of up to 64 bits"
    )
    raise mistake(TypeError, f"the element type {given} is not supported: {advice}")


def is_data(value: object) -> bool:
    """Whether `value` offers an array through one of the usual protocols."""
    if isinstance(value, type | str | bytes):
        return False
    if any(hasattr(value, name) for name in ("__array__", "__dlpack__", "__array_interface__")):
        return True
    try:
        memoryview(value)  # type: ignore[arg-type]
    except TypeError:
        return False
    return True


def as_numpy(data: Any) -> NDArray[Any]:
    """`data` as a plain NumPy array, which shares its memory if it has any."""
    if type(data) is np.ndarray:
        return data
    if isinstance(data, Array):
        return data._data
    if isinstance(data, np.ndarray):
        if isinstance(data, np.matrix):
            raise mistake(TypeError, "np.matrix is not supported: pass np.asarray(matrix)")
        if isinstance(data, np.ma.MaskedArray):
            message = "masked arrays are not supported: pass a.filled(value), or a.data and a.mask"
            raise mistake(TypeError, message)
    elif hasattr(data, "__dlpack__") and not hasattr(data, "__array__"):
        return np.from_dlpack(data)
    elif not (isinstance(data, int | float | complex | list | tuple | range) or is_data(data)):
        raise mistake(TypeError, f"expected an array or a number, not {type(data).__name__}")
    return np.asarray(data)


def borrow(data: Any) -> NDArray[Any]:
    """`data` as an aligned array in native byte order. Only those two needs force a copy."""
    found = as_numpy(data)
    if found.dtype in _CANONICAL and found.flags.aligned:
        return found
    return found.astype(element_type(found.dtype))


class Array(Notation):
    """A computed, immutable array. Make one with `fs.array`, or with `resident=True`.

    Operators and indexing give an `Acc`. `np.asarray` and NumPy's functions read the items.
    """

    __module__ = "fissile"
    __slots__ = ("__weakref__", "_data", "_on")

    def __init__(self, owned: NDArray[Any], on: Any = None) -> None:
        """Takes over `owned`, which nothing else may write."""
        owned = np.asarray(owned)
        owned.flags.writeable = False
        # NumPy refuses to make a view writable again while its base is read-only.
        self._data = owned.view()
        self._on = on

    @property
    def dtype(self) -> DType:
        return self._data.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._data.shape

    @property
    def ndim(self) -> int:
        return self._data.ndim

    @property
    def size(self) -> int:
        return self._data.size

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._data.view(), dtype, copy=copy)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        leaves, structure = flatten((args, kwargs))
        if not any(isinstance(x, Array) for x in leaves):
            return NotImplemented
        args, kwargs = structure.build(np.asarray(x) if isinstance(x, Array) else x for x in leaves)
        return function(*args, **kwargs)

    def __dlpack__(self, **options: Any) -> Any:
        return self._data.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._data.__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return array, (self._data,)

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._data)

    def __bool__(self) -> bool:
        return bool(self._data)

    def __int__(self) -> int:
        return int(self._data)

    def __float__(self) -> float:
        return float(self._data)

    def __repr__(self) -> str:
        items = np.array2string(self._data, separator=", ", prefix="Array(")
        return f"Array({items}, dtype={self.dtype})"


def array(data: Any, dtype: DTypeLike | None = None, on: Any = None) -> Array:
    """An immutable copy of `data`, converted to `dtype` if given, for use on the device `on`."""
    found = as_numpy(data)
    wanted = element_type(found.dtype if dtype is None else dtype)
    # Python's numbers are converted from the originals, so that their range is checked.
    source = data if isinstance(data, int | list | tuple) else found
    with np.errstate(all="ignore"):
        return Array(np.array(source, wanted, order="C"), on)
