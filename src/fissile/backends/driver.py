"""What a back end with memory of its own implements.

| Class | The back end supplies | The runtime then gives |
|---|---|---|
| `Device` | its name, memory, types and speed | `fs.devices`, `on=`, the default device |
| `Driver` | allocate, free, upload, download, load | `fs.Context`, copies, eviction, DLPack |
| `DeviceProgram` | run on buffers, obey a cancellation | `jit`, `run`, `submit`, `stream` |

Its package has a function `devices()`, and a row in `fissile.runtime.devices.BACKENDS`. It adds its
`compiles`, `cache_hits` and `launches` to `fissile.backends.counts`; the runtime counts the bytes.
It reports each compile, kernel and copy to `fissile.diagnostics.timeline`, with a lane for each
stream, and `fissile.lower.traffic` gives a kernel's bytes.
`tests/support/spare_device.py` is a whole back end.

**Threads.** Any method may be called from any thread, and from several at once; `free` may be
called by the garbage collector. Each acts as if its work were done when it returns, and releases
the GIL while it waits. A stream overlaps its items by uploading, running and downloading on three
threads, so a copy should not queue behind a running call. Waits should give way to Ctrl-C, and work
that is left queued must come before any later use of its buffers.
"""

from __future__ import annotations

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fissile.backends.cancellation import Cancellation
from fissile.backends.host.structs import Struct
from fissile.ir.array import Program
from fissile.ir.contents import DLPackDevice, MemorySpace, aligned_empty, dense_strides
from fissile.ir.types import ELEMENT_TYPES, I64, DType

if TYPE_CHECKING:
    from fissile.backends.host.layouts import Form
    from fissile.lower.plan import Listings, Plan

#: Whatever a driver knows an allocation by.
Buffer: TypeAlias = Hashable


class Unavailable(Exception):
    """From a back end's `devices()`. The message says what is missing, and how to get it."""


def require_gil() -> None:
    """The GPUs' native runtime leaves its queues to the GIL."""
    if sys.version_info >= (3, 13) and not sys._is_gil_enabled():
        raise Unavailable("the GPU back ends need the GIL: set PYTHON_GIL=1")


class Rates(NamedTuple):
    """What a card does in a second, roughly."""

    bytes: float
    #: Arithmetic operations on 32 bits, and on `float64`.
    singles: float
    doubles: float


class Device:
    """Something that can run programs. `fs.devices()` lists them."""

    __module__ = "fissile"

    #: What `on=` takes: "cpu", "cuda:0", ...
    name: str
    #: The hardware, in words.
    description: str
    #: In bytes.
    memory: int
    #: A rough guess, with the CPU as 1. It orders the devices. Above 1, one may be the default.
    _speed: float = 1.0
    #: For the cost model that chooses the default. These are a modest card's.
    _rates = Rates(2e11, 2e12, 6e10)
    #: The element types that it cannot hold.
    _lacks: frozenset[DType] = frozenset()

    def supports(self, dtype: DTypeLike) -> bool:
        """Whether programs on it can use the element type `dtype`."""
        native = np.dtype(dtype).newbyteorder("=")
        return native in ELEMENT_TYPES and native not in self._lacks

    def _open(self) -> Driver:
        """A new driver, for one context."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<Device {self.name}: {self.description}>"


class DeviceArray(NamedTuple):
    """It has at least one axis, and its first item is at the start of `buffer`."""

    buffer: Buffer
    dtype: DType
    #: Python's own integers.
    shape: tuple[int, ...]
    #: In bytes. Only what `Driver.borrow` gives is ever other than dense.
    strides: tuple[int, ...]

    @staticmethod
    def dense(buffer: Buffer, dtype: DType, shape: tuple[int, ...]) -> DeviceArray:
        return DeviceArray(buffer, dtype, shape, dense_strides(dtype, shape))


class Call(Protocol):
    """The runtime's side of one run. What is not freed or returned is freed when the run ends."""

    #: `check()` it between launches and while waiting, and then stop the kernels.
    cancellation: Cancellation
    #: Whether the run may return before its kernels have run, if they cannot fail.
    may_queue: bool

    def allocate(self, size: int) -> Buffer:
        """`Driver.allocate`, within the memory limit, and after evicting copies if need be."""

    def free(self, buffer: Buffer) -> None: ...

    def result(self, array: DeviceArray) -> Any:
        """Takes a dense array in a buffer from `allocate`, which kernels may still be writing."""

    def commit(self) -> None:
        """The run is about to have an effect, so the runtime must not start it again."""


#: What the runtime shares with direct calls: the bytes that they have taken, less those that they
#: have given back; how many are running; and, unless it is 0, that no more may start.
LEDGER = Struct(held=I64, running=I64, barred=I64)


class Residency(NamedTuple):
    """How the runtime records the arrays that are on a device, for direct calls."""

    #: The key in `Contents.copies`, and the home of a result.
    memory: MemorySpace
    #: Every copy, least recently used first. Whoever removes one owns its buffer.
    copies: dict[Any, None]
    #: A weak reference to `Contents`, with the attributes `buffer`, `size`, `pins` and `loans`.
    copy_type: type
    #: Frees a copy whose array has died, if that is barred or if the copy has had loans.
    orphaned: Callable[[Any], None]


class DeviceProgram(ABC):
    """A program, with whichever of its variants have been compiled."""

    @abstractmethod
    def run(self, args: Sequence[Any], call: Call) -> list[Any]:
        """Takes a `DeviceArray` or a Python or NumPy scalar for each input.

        Each result is a NumPy scalar, or what `call.result` has given for it.
        It writes to no arguments but those of `Program.written`, whose results it does not return.
        A failed check raises its site's error.
        """

    def prepare(self, args: Sequence[Any]) -> None:  # noqa: B027
        """Compiles what `run` would. Arrays have only their `shape` and `strides` here."""

    def direct(
        self, residency: Residency, wrapper: type | None, form: Form
    ) -> Callable[..., Any] | None:
        """A native function that runs it without the runtime's help, if the back end has one.

        That takes `Contents` and scalars, and gives them in `form`. With a `wrapper`, each result
        is the `_contents` of a new one, and the call may return queued. It gives `NotImplemented`,
        having changed nothing, unless the arrays are on the device, `run` has compiled their
        variant, and there is room.
        """
        return None

    def plan_for(self, args: Sequence[Any]) -> Plan | None:
        """For `fs.explain`. Arrays have only their `shape` and `strides` here."""
        return None

    def listings(self, plan: Plan) -> Listings:
        """For `fs.explain`: the generated code of a plan from `plan_for`."""
        return {}


class Driver(ABC):
    """One context's streams, kernels and memory."""

    #: What the code is compiled for, and the width of its loads, for `fs.explain`.
    target: str
    vector_bits = 0
    #: Set by a driver that can `expose` its buffers to other libraries.
    dlpack_device: DLPackDevice | None = None

    @functools.cached_property
    def ledger(self) -> Any:
        return LEDGER.new()

    @abstractmethod
    def allocate(self, size: int) -> Buffer:
        """`size` is positive. On a `MemoryError`, the runtime evicts something and asks again."""

    @abstractmethod
    def free(self, buffer: Buffer) -> None: ...

    @abstractmethod
    def upload(self, buffer: Buffer, data: NDArray[Any]) -> None:
        """Copies `data`, which is dense and not empty, to the start of `buffer`."""

    @abstractmethod
    def download(self, buffer: Buffer, data: NDArray[Any]) -> None:
        """Fills `data`, which is from `host_array` and not empty, from the start of `buffer`."""

    @abstractmethod
    def load(self, program: Program, fast_math: bool) -> DeviceProgram:
        """`program` is as it was traced. Leave the compiling to its first run."""

    def wait(self) -> None:  # noqa: B027
        """Until the work that calls have left queued is done."""

    def close(self) -> None:  # noqa: B027
        """Called once, last. It frees its kernels and streams, and any buffers that are left."""

    def host_array(self, shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
        """A new dense array to copy to or from, perhaps pinned. It may outlive the driver."""
        return aligned_empty(shape, dtype)

    def receive(self, buffer: Buffer, sender: Driver, source: Buffer, size: int) -> bool:
        """Copies from another driver's buffer without the host, or gives False if it cannot."""
        return False

    def borrow(self, data: Any) -> DeviceArray | None:
        """Another library's array as it lies, once its writes are done; None if it is elsewhere.

        `data` has `__dlpack__` or `__cuda_array_interface__`. The buffer keeps it alive.
        """
        return None

    def expose(self, buffer: Buffer, stream: Any) -> int:
        """The address of `buffer`, for a library that will read it on DLPack's `stream`."""
        raise NotImplementedError
