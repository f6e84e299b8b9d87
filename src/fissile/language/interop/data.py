"""Computed arrays: what is accepted from outside, and fissile's own `Array`."""

import math
import numbers
from collections.abc import Iterator
from inspect import getattr_static
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fissile.ir.contents import HOST, Contents, Deferred, DLPackDevice, Lent, aligned_empty
from fissile.ir.errors import Lacking, Unsupported
from fissile.ir.types import ELEMENT_TYPES, DType
from fissile.language import compressed
from fissile.language.interop import dlpack, wrappers
from fissile.language.notation import METHODS, Notation
from fissile.language.pytrees import flatten
from fissile.language.trace.scope import mistake, scopes

_PROTOCOLS = ("__array__", "__dlpack__", "__array_interface__", "__cuda_array_interface__")
_DLPACK_CUDA = 2
#: Equal dtypes can be distinct objects (`long` and `long long`); the IR gets one of each.
_CANONICAL = {dtype: dtype for dtype in ELEMENT_TYPES}


def element_type(dtype: DTypeLike) -> DType:
    """`dtype` in native byte order, if arrays can hold it."""
    given = np.dtype(dtype)
    known = _CANONICAL.get(given if given.isnative else given.newbyteorder("="))
    if known is not None:
        return known
    message = f"the element type {given} is not supported"
    if given.names or given.kind in "Mm":
        raise mistake(
            Lacking, f"{message} here: use it in a jitted function, with NumPy's functions"
        )
    advice = "use booleans, integers, or floats or complex numbers with parts of up to 64 bits"
    raise mistake(Unsupported, f"{message}: {advice}")


#: The commonest values, which are spared the search for a protocol.
_NEVER_DATA = frozenset([int, float, bool, slice, tuple, list, type(None), type(...)])


def is_data(value: object) -> bool:
    """Whether `value` offers an array through one of the usual protocols."""
    if type(value) in _NEVER_DATA or isinstance(value, type | str | bytes):
        return False
    if any(getattr_static(value, name, None) is not None for name in _PROTOCOLS):  # runs no hook
        return True
    try:
        memoryview(value)  # type: ignore[arg-type]
    except TypeError:
        return False
    return True


def elsewhere(data: Any) -> Contents | Lent | None:
    """`data` as the runtime takes it, if it has axes and may not be in the host's memory."""
    if isinstance(data, Array):
        return data._contents if data.ndim else None
    if isinstance(data, Contents | Lent):
        return data
    if hasattr(type(data), "__dask_graph__") and hasattr(data, "numblocks"):
        if any(map(math.isnan, data.shape)):
            message = "the shape of this Dask array is unknown: call its compute_chunk_sizes()"
            raise mistake(ValueError, message)
        return Deferred(data, element_type(data.dtype))
    if isinstance(data, np.ndarray | np.generic) or not dlpack.is_on_device(data):
        return None
    if hasattr(data, "dtype") and hasattr(data, "shape"):
        name, shape = str(data.dtype).rpartition(".")[2], data.shape  # as in "torch.float32"
    else:
        described = data.__cuda_array_interface__
        name, shape = described["typestr"], described["shape"]
    try:
        dtype = np.dtype(name)
    except TypeError:
        raise mistake(
            Unsupported, f"the element type {name} is not supported: convert it"
        ) from None
    return Lent(data, element_type(dtype), tuple(map(int, shape)))


def as_argument(data: Any) -> Any:
    """`data` as a context takes it. Nothing moves between the host and a device but a scalar."""
    away = None if type(data) is np.ndarray else elsewhere(data)
    if away is not None and away.ndim:
        return away
    found = borrow(data)
    return found if found.ndim else found[()]


def as_numpy(data: Any) -> NDArray[Any]:
    """`data` as a plain NumPy array, which shares its memory if it has any."""
    if type(data) is np.ndarray:
        return data
    if isinstance(data, Array):
        return data._data
    if (away := elsewhere(data)) is not None:
        return away.read()
    wrappers.require_plain(data)
    if isinstance(data, np.ndarray):
        return np.asarray(data)
    if compressed.is_scipys(data):
        message = f"expected a dense array, not {type(data).__name__}"
        raise mistake(TypeError, f"{message}: for products, wrap it in fs.sparse.asarray")
    if hasattr(data, "__dlpack__") and not hasattr(data, "__array__"):
        return np.from_dlpack(data)
    if not (isinstance(data, int | float | complex | list | tuple | range) or is_data(data)):
        # NumPy would convert it, or compute with it in an array of objects.
        is_number = any(hasattr(type(data), x) for x in ("__float__", "__index__", "__radd__"))
        kind = Unsupported if is_number or isinstance(data, numbers.Number) else TypeError
        raise mistake(kind, f"expected an array or a number, not {type(data).__name__}")
    return np.asarray(data)


def host_view(data: Any) -> NDArray[Any] | None:
    """The caller's own memory behind `data`, if it is on the host and `data` is no `Array`."""
    if isinstance(data, np.ndarray):
        return data
    if data is None or isinstance(data, Array | np.generic) or elsewhere(data) is not None:
        return None
    if hasattr(data, "__dlpack__"):
        return np.from_dlpack(data)
    try:
        return np.asarray(memoryview(data))
    except TypeError:
        return None


def borrow(data: Any) -> NDArray[Any]:
    """`data` as an aligned array in native byte order. Only those two needs force a copy."""
    found = as_numpy(data)
    if found.dtype in _CANONICAL and found.flags.aligned:
        return found
    return found.astype(element_type(found.dtype))


class Array(Notation):
    """A computed, immutable array. Make one with `fs.array`, or with `resident=True`.

    Operators, methods and indexing give an `Acc`, and so do NumPy's functions while tracing.
    Elsewhere those read the items, as `np.asarray` does.
    """

    __module__ = "fissile"
    __slots__ = ("__weakref__", "_contents", "_loan")

    def __init__(self, contents: Contents) -> None:
        if not isinstance(contents, Contents):
            raise mistake(TypeError, "fs.Array is a type: make one with fs.array(data)")
        self._contents = contents

    @property
    def _data(self) -> NDArray[Any]:
        # A view of a read-only buffer cannot be made writable again.
        host = self._contents.read()
        return np.frombuffer(host.ravel().data.toreadonly(), host.dtype).reshape(host.shape)

    @property
    def dtype(self) -> DType:
        return self._contents.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._contents.shape

    @property
    def ndim(self) -> int:
        return self._contents.ndim

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self._contents.nbytes

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._data, dtype, copy=copy)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        leaves, structure = flatten((args, kwargs))
        if scopes() or any(issubclass(cls, Notation) and cls is not Array for cls in types):
            return METHODS["array_function"](self, function, types, args, kwargs)
        if not any(isinstance(x, Array) for x in leaves):
            return NotImplemented
        args, kwargs = structure.build(np.asarray(x) if isinstance(x, Array) else x for x in leaves)
        return function(*args, **kwargs)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: DLPackDevice | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Shares its memory, which the consumer must not write. DLPack 1 marks it as read-only."""
        contents, device = self._contents, self.__dlpack_device__()
        wanted = device if dl_device is None else tuple(map(int, dl_device))
        if wanted == HOST and (device == HOST or copy is not False):
            data = contents.read()
            if copy:
                return data.__dlpack__(max_version=max_version, copy=True)
            return dlpack.export(contents, data.ctypes.data, data, HOST, max_version)
        if wanted != device or copy or contents.home is None:
            raise BufferError(f"the array can be shared on the DLPack device {device}, uncopied")
        return dlpack.export(contents, *contents.home.expose(contents, stream), device, max_version)

    def __dlpack_device__(self) -> DLPackDevice:
        home = self._contents.home
        return (home and home.dlpack_device) or HOST

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        contents = self._contents
        if contents.home is None or self.__dlpack_device__()[0] != _DLPACK_CUDA:
            raise AttributeError("the array is not on a CUDA device")
        # This interface cannot say when the consumer is done, so the copy stays for good.
        address, self._loan = contents.home.expose(contents, None)
        return dlpack.interface(contents, address if contents.nbytes else 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return copy_of, (self._data,)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a 0-d array has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._data)

    def __bool__(self) -> bool:
        return bool(self._data)

    def __int__(self) -> int:
        return int(self._data)

    def __float__(self) -> float:
        return float(self._data)

    def __complex__(self) -> complex:
        return complex(self._data)

    def __index__(self) -> int:
        return self._data.__index__()

    def wait(self) -> "Array":
        """Returns itself once a GPU has computed it. Only timings need this: every read waits."""
        if self._contents.home is not None:
            self._contents.home.wait()
        return self

    def item(self) -> Any:
        return self._data.item()

    def tolist(self) -> Any:
        return self._data.tolist()

    def __str__(self) -> str:
        return str(self._data)

    def __format__(self, specification: str) -> str:
        return format(self._data, specification)

    def __repr__(self) -> str:
        items = np.array2string(self._data, separator=", ", prefix="Array(")
        return f"Array({items}, dtype={self.dtype})"


def copy_of(data: Any, dtype: DTypeLike | None = None) -> Array:
    """An immutable copy of `data` on the host, converted to `dtype` if given."""
    found = as_numpy(wrappers.unwrapped(data))
    wanted = element_type(found.dtype if dtype is None else dtype)
    copy = aligned_empty(found.shape, wanted)
    with np.errstate(all="ignore"):
        # Python's numbers are converted from the originals, so that their range is checked.
        copy[...] = np.array(data, wanted) if isinstance(data, int | list | tuple) else found
    return Array(Contents.of(copy))


def is_large(value: Any) -> bool:
    """Whether `value` is a Python `int` that only a `uint64` can bring into a program."""
    return type(value) is int and 1 << 63 <= value < 1 << 64
