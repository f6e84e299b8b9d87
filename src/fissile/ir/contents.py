"""Arguments that need not be in the host's memory. The language passes them to the runtime.

Both kinds tell their type and shape without being read, and `np.asarray` brings them to the host.
"""

import functools
import math
import threading
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fissile.ir.types import DType

#: DLPack's kind of device, and its number.
DLPackDevice = tuple[int, int]
HOST: DLPackDevice = (1, 0)
#: Some libraries share only data that is aligned so.
_ALIGNMENT = 64


@functools.lru_cache(256)
def dense_strides(dtype: DType, shape: tuple[int, ...]) -> tuple[int, ...]:
    """In bytes."""
    return tuple([dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def aligned_empty(shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    size = dtype.itemsize * math.prod(shape)
    room = np.empty(size + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % _ALIGNMENT)


def resolved(data: Any) -> Any:
    """Another library's array, with the items in its memory.

    PyTorch negates and conjugates by setting a bit, and exports the memory without the first.
    """
    for name in ("resolve_conj", "resolve_neg"):
        if hasattr(type(data), name):
            data = getattr(data, name)()
    return data


class MemorySpace(Protocol):
    """Memory, other than the host's, that can hold a copy of an array."""

    @property
    def dlpack_device(self) -> DLPackDevice | None:
        """None unless other libraries can use its memory."""

    def fetch(self, contents: "Contents") -> NDArray[Any] | None:
        """A new array from its copy, or None if that has just gone."""

    def wait(self) -> None:
        """Until the arrays that calls have returned are complete."""

    def expose(self, contents: "Contents", stream: Any) -> tuple[int, object]:
        """The address of its copy, which stays there for as long as the second item lives."""


class Contents:
    """The items of an immutable array, dense and row-major, and the places that hold them.

    A place will `offer` the host a copy before it gives up its own.
    """

    __slots__ = ("__weakref__", "copies", "dtype", "home", "host", "shape", "uploading")

    def __init__(
        self, dtype: DType, shape: tuple[int, ...], home: MemorySpace | None = None
    ) -> None:
        self.dtype, self.shape = dtype, shape
        #: Where it was made or put, and is offered to other libraries. None is the host.
        self.home = home
        self.host: NDArray[Any] | None = None
        #: Each place's own record of its copy.
        self.copies: dict[MemorySpace, Any] = {}
        #: Held while a copy is made, so that racing threads make one.
        self.uploading = threading.Lock()

    @staticmethod
    def of(owned: Any) -> "Contents":
        """Takes over a dense array or a scalar, which nothing else may write."""
        host = np.asarray(owned)
        contents = Contents(host.dtype, host.shape)
        contents.host = host
        return contents

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        return dense_strides(self.dtype, self.shape)

    def read(self) -> NDArray[Any]:
        """The host's copy, which is downloaded at most once, and must not be written."""
        while self.host is None:
            for place in list(self.copies):
                if (found := place.fetch(self)) is not None:
                    self.offer(found)
                    break
        return self.host

    def offer(self, downloaded: NDArray[Any]) -> None:
        """The first copy on the host stands, since native code may be reading it."""
        if self.host is None:
            self.host = downloaded

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.read(), dtype, copy=copy)


class Deferred(Contents):
    """A Dask array. A cluster takes its chunks where they lie, and other devices compute it."""

    __slots__ = ("data",)

    def __init__(self, data: Any, dtype: DType) -> None:
        super().__init__(dtype, tuple(map(int, data.shape)))
        self.data = data

    def read(self) -> NDArray[Any]:
        while self.host is None:
            self.offer(np.require(self.data.compute(), self.dtype, ["C", "A", "E"]))
        return self.host


class Lent:
    """Another library's array in a device's memory. Like a NumPy array, it is read at each call."""

    __slots__ = ("data", "dtype", "shape")

    def __init__(self, data: Any, dtype: DType, shape: tuple[int, ...]) -> None:
        self.data, self.dtype, self.shape = data, dtype, shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def read(self) -> NDArray[Any]:
        """A copy on the host, which the array's own library makes."""
        try:
            return np.from_dlpack(resolved(self.data), device="cpu")
        except (AttributeError, BufferError, RuntimeError, TypeError) as error:
            raise TypeError(
                f"this {type(self.data).__name__} is in a device's memory, and its library will "
                "not copy it to the host: run on that device, or copy the array yourself"
            ) from error

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.read(), dtype)


def on_host(result: Any) -> Any:
    """A program's result as a NumPy array or scalar."""
    return result.read() if isinstance(result, Contents) else result
