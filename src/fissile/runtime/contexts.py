"""Contexts, which run programs on one device each, and the way from `on` to a context."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fissile.backends.driver import Device
from fissile.ir.array import Program
from fissile.ir.contents import Contents, Lent, aligned_empty
from fissile.ir.types import DType
from fissile.runtime import devices
from fissile.runtime.bounded_cache import BoundedCache
from fissile.runtime.expression_cache import Recall
from fissile.runtime.in_flight import InFlight, Ticket

if TYPE_CHECKING:
    from fissile.lower.plan import Listings, Plan

_contexts: weakref.WeakSet[Context] = weakref.WeakSet()
#: The context that a device or its name stands for. These are never closed.
_shared: BoundedCache[Context] = BoundedCache(1 << 16)


class Strategy(NamedTuple):
    """How a context would run one call."""

    #: As it runs: optimised, unless it is interpreted.
    program: Program
    #: None where the program is interpreted.
    plan: Plan | None
    target: str
    #: 0 where the vectors and the threads are not worth showing.
    vector_bits: int
    threads: int
    listings: Listings = MappingProxyType({})
    #: Whatever else `explain` should show, as (title, text).
    sections: tuple[tuple[str, str], ...] = ()


class Context:
    """Owns streams, kernels and memory on one device. Pass it as `on`, and close it afterwards.

    `threads` caps the CPU threads of each call. `memory_limit` is in bytes. On a device with memory
    of its own it caps all that the context holds there, and on the CPU what each call allocates.
    """

    __module__ = "fissile"

    def __new__(cls, device: object = None, *args: Any, **kwargs: Any) -> Self:
        return super().__new__(_class_for(_device(device)) if cls is Context else cls)  # type: ignore[return-value]

    def __init__(
        self,
        device: str | Device | None = None,
        threads: int | None = None,
        memory_limit: int | None = None,
    ) -> None:
        self.device = _device(device)
        self.threads = None if threads is None else positive("threads", threads)
        self.memory_limit = None if memory_limit is None else positive("memory_limit", memory_limit)
        self._gate = InFlight(self.device.name)
        self._recall = Recall(lambda program: partial(self._execute, self.load(program)))
        #: Whatever runs the programs that do not fit it, in pieces.
        self.streamers: dict[int, Any] = {}
        self._start()
        _contexts.add(self)

    @property
    def closed(self) -> bool:
        return bool(self._gate.shut)

    def close(self) -> None:
        """Waits for running and submitted calls, moves live arrays to the host, frees the rest."""
        self._gate.close()
        self._release()
        self._recall.clear()
        self.streamers.clear()

    def __enter__(self) -> Self:
        with self.admit():
            return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __repr__(self) -> str:
        options = {"threads": self.threads, "memory_limit": self.memory_limit}
        given = "".join(f", {name}={value}" for name, value in options.items() if value)
        return f"<{'closed ' if self.closed else ''}Context {self.device.name}{given}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Its copy is a new context with the same options."""
        if type(self) is not _class_for(self.device):
            raise TypeError(f"{self!r} cannot be pickled: pass a list of devices as `on`")
        return Context, (self.device, self.threads, self.memory_limit)

    # The rest is for fissile's own layers. An argument is a scalar, a NumPy array, `Contents` or
    # `Lent`. A result is a NumPy scalar or array, or `Contents` that nothing else refers to.

    #: Whether arguments and results must be copied, so that `stage` is worth doing early.
    has_own_memory = False

    def load(self, program: Program, fast_math: bool = False) -> Any:
        """`program`, ready for many a `call`. It is compiled by the first."""
        raise NotImplementedError

    def call(self, loaded: Any, args: list[Any]) -> list[Any]:
        """Runs on this thread, and obeys its `Cancellation`."""
        return self._gate.through(self._execute, loaded, args)

    def prepare(self, loaded: Any, args: list[Any]) -> None:
        """On a device with memory of its own: compiles what a call on `args` would."""

    def enqueue(self, loaded: Any, args: list[Any]) -> list[Any]:
        """As `call`, but it may return once its work is queued. A read of a result then waits."""
        return self.call(loaded, args)

    def direct(self, loaded: Any, wrapper: type | None, form: Any) -> Callable[..., Any] | None:
        """`DeviceProgram.direct`, on a device with memory of its own."""
        return None

    def run(self, program: Program, args: Sequence[Any], name: Hashable = None) -> list[Any]:
        """The results of a program that was built for this one call: see `Recall`."""
        return self._gate.through(self._recall.run, program, args, self._setting(), name)

    def run_again(self, name: Hashable, args: Sequence[Any]) -> list[Any] | None:
        return self._gate.through(self._recall.run_again, name, args, self._setting())

    def admit(self) -> Ticket:
        """For work that starts later or has several steps: the context will not close under it."""
        return self._gate.admit()

    def host_array(self, shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
        """A new array on the host, of the kind that is quickest to upload."""
        return aligned_empty(shape, dtype)

    def stage(self, data: Any) -> Any:
        """`data`, a NumPy array that will not change or `Contents`, in the device's memory."""
        return data

    def duplicate(self, data: Contents | Lent) -> Any:
        """A result with the items of `data`. They pass through the host only if they must."""
        return np.array(data, order="C")

    def settle(self, contents: Contents) -> None:
        """Makes the device the home of `contents`."""

    def holds(self, arg: Any) -> int:
        """The bytes of the argument `arg` that a call would find in the device's memory."""
        if isinstance(arg, Contents):
            arg = arg.host
        return arg.nbytes if isinstance(arg, np.ndarray) else 0

    def strategy(self, program: Program, loaded: Any, args: list[Any]) -> Strategy:
        """How `loaded`, which `load` made of `program`, would run on `args`."""
        raise NotImplementedError

    def _start(self) -> None:
        raise NotImplementedError

    def _execute(self, loaded: Any, args: list[Any]) -> list[Any]:
        raise NotImplementedError

    def _release(self) -> None:
        """Frees what it owns. It may be called again."""
        raise NotImplementedError

    def _setting(self) -> Hashable:
        """Whatever, besides a program, decides the code that `load` makes."""
        return None


def _class_for(device: Device) -> type[Context]:
    if device in (devices.CPU, devices.REFERENCE):
        from fissile.runtime.hosts import CpuContext, ReferenceContext

        return CpuContext if device is devices.CPU else ReferenceContext
    from fissile.runtime.offload import DeviceContext

    return DeviceContext


def _device(on: object) -> Device:
    if on is None:
        return devices.default()
    if isinstance(on, str):
        return devices.named(on)
    if isinstance(on, Device):
        return on
    raise TypeError(
        f"`on` must name a device ({devices.known()}), but it is of type {type(on).__name__}"
    )


def positive(name: str, value: Any) -> int:
    whole = isinstance(value, float) and value.is_integer()  # as in 4e9
    if isinstance(value, bool) or not (whole or hasattr(value, "__index__")):
        raise TypeError(f"`{name}` must be a whole number, not {value!r}")
    number = int(value) if whole else operator.index(value)
    if number < 1:
        raise ValueError(f"`{name}` must be at least 1, not {number}")
    return number


def resolve(on: object) -> Context:
    """The context that the argument `on` chooses."""
    if isinstance(on, Context):
        return on
    device = _device(on)
    return _shared.find(device, lambda: Context(device))


def clear_cache() -> None:
    """Empties the kernel cache, on disk and in memory. Compiled functions keep their kernels."""
    from fissile.backends import kernel_cache

    for context in list(_contexts):
        context._recall.clear()
    kernel_cache.clear()
