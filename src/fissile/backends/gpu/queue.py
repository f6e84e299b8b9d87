"""Python's side of a context's queue, whose rules `fissile.backends.gpu.native` gives."""

import ctypes
import os
import time
import weakref
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from fissile.backends import cancellation, exiting
from fissile.backends.gpu.handles import LoadedKernel, Status
from fissile.backends.gpu.native import layouts
from fissile.backends.gpu.native.layouts import KERNEL, MARK, QUEUE, STATUS, Owner
from fissile.backends.gpu.native.linkage import Runtime
from fissile.lower.status import VALUES

MOST_CACHED = layouts.MOST_CACHED
#: Of the device's memory: the most that a queue keeps in dead buffers.
_CACHED_SHARE = 1 / 8
#: In seconds: how long exit waits for queued steps. A driver may crash if they outlive it.
_PATIENCE = 10

_queues: "weakref.WeakSet[Queue]" = weakref.WeakSet()


class Served(Protocol):
    """What a queue needs of its `GpuDriver`."""

    name: str

    @property
    def ledger(self) -> Any: ...

    def release(self, buffer: int) -> None: ...

    def new_status(self) -> Status: ...

    def set_flag(self, status: Status, is_set: bool) -> None: ...

    def error(self, code: int) -> Exception: ...


class Queue(Owner):
    def __init__(
        self,
        driver: Served,
        runtime: Runtime,
        context: int,
        stream: int,
        memory: int,
        spin: float,
    ) -> None:
        """`memory` is the device's. A wait polls for `spin` seconds before it starts to sleep."""
        self.driver, self.runtime, self.is_forked = driver, runtime, False
        self.state = QUEUE.new(
            context=context,
            stream=stream,
            owner=id(self),
            ledger=ctypes.addressof(driver.ledger),
            spin=int(spin * 1e9),
            most_cached=MOST_CACHED,
            most_cached_bytes=int(memory * _CACHED_SHARE),
        )
        self.address = ctypes.addressof(self.state)
        #: By the address of the `STATUS` that stands for each.
        self._statuses: dict[int, tuple[Any, Status]] = {}
        #: Those that calls have left with their flag set, and the ticket until which they are used.
        self._spoilt: dict[int, int] = {}
        _queues.add(self)

    def _call(self, name: str, *operands: int) -> int:
        return self.runtime.functions[name](self.address, *operands)

    # Dead buffers

    def take(self, size: int) -> int:
        """0 if it has none of that size."""
        return self._call("fs_take", size)

    def put(self, buffer: int, size: int) -> None:
        self._call("fs_put", buffer, size)

    def trim_device(self) -> None:
        """Gives back the dead buffers of every context on the device."""
        for queue in [each for each in list(_queues) if each.driver.name == self.driver.name]:
            queue._call("fs_trim", 0, 0)
            queue.settle()

    # Steps and marks, outside any plan

    def launch(self, kernel: LoadedKernel, blocks: int, *params: int) -> None:
        described, words = KERNEL.new(**kernel_fields(kernel)), np.array(params, np.int64)
        self._call("fs_queue_launch", ctypes.addressof(described), blocks, words.ctypes.data)
        self.leave_behind()

    def fill(self, buffer: int, byte: int, size: int) -> None:
        self._call("fs_queue_fill", buffer, byte, size)
        self.leave_behind()

    def copy(self, to: int, source: int, size: int) -> None:
        self._call("fs_queue_copy", to, source, size)
        self.leave_behind()

    def leave_behind(self) -> None:
        """Makes `settle` wait for all that is in the driver's own queue now."""
        self._call("fs_leave_behind")

    def mark(self) -> Any:
        """A timed `MARK` after the steps so far. `forget` it afterwards."""
        mark = MARK.new()
        try:
            self._call("fs_queue_mark", ctypes.addressof(mark), True)
        except BaseException:
            self.forget(mark)
            raise
        return mark

    def wait_for(self, mark: Any) -> None:
        self._call("fs_queue_wait_for", ctypes.addressof(mark), id(self))

    def forget(self, mark: Any) -> None:
        event, mark.event = mark.event, 0
        if event:
            with suppress(RuntimeError):  # after a crash, that would only hide the first error
                self._call("fs_queue_destroy", event)

    @property
    def is_settled(self) -> bool:
        return bool(self.state.completed >= self.state.unsettled)

    def settle(self, owner: Owner | None = None) -> None:
        """Waits for the steps that calls have left behind. `owner` may end that by raising."""
        if not self.is_settled:
            self._call("fs_queue_settle", id(owner or self))

    def close(self) -> None:
        """No call may be running."""
        with suppress(RuntimeError, MemoryError):
            self.settle(_Deadline(float("inf")))
        self._call("fs_trim", 0, 0)
        _queues.discard(self)
        places = [self.address + QUEUE.offsets["settling"]]
        places += [self.address + QUEUE.offsets["pacing"] + turn * MARK.size for turn in (0, 1)]
        places += [address + STATUS.offsets["mark"] for address in self._statuses]
        for place in places:
            self.forget(MARK.at(place))
        self._statuses.clear()

    # Requests

    def _on_refused(self, code: int, _: int) -> None:
        raise self.driver.error(code)

    def _on_release(self, buffer: int, _: int) -> None:
        self.driver.release(buffer)

    def _on_check(self, *_: int) -> None:
        (cancellation.current() or cancellation.NEVER).check()

    def _on_new_status(self, *_: int) -> int:
        done = (at for at, ticket in self._spoilt.copy().items() if ticket <= self.state.completed)
        address = next((at for at in done if self._spoilt.pop(at, None) is not None), None)
        if address is None:
            made = self.driver.new_status()
            native = STATUS.new(**made._asdict() | {"report": made.report.ctypes.data})
            self._statuses[address := ctypes.addressof(native)] = native, made
        status = self._statuses[address][1]
        try:
            self.driver.set_flag(status, False)
        except BaseException:
            self._spoilt[address] = 0
            raise
        status.report[:VALUES] = 0
        return address

    def _on_halt(self, address: int, pending: int) -> None:
        """A call has failed. Its `pending` steps end early, but nothing need wait for that."""
        try:
            if pending:
                self.driver.set_flag(self._statuses[address][1], True)
        finally:
            self._spoilt[address] = self.state.submitted if pending else 0


def kernel_fields(kernel: LoadedKernel) -> dict[str, int]:
    """Those of a `KERNEL` that the driver needs."""
    _, buffers, integers, threads = kernel.signature
    return {
        "function": kernel.function,
        "threads": threads,
        "buffers": buffers,
        "integers": integers,
    }


class _Deadline(Owner):
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def _on_check(self, *_: int) -> None:
        if time.monotonic() > self._end:
            raise TimeoutError


@exiting.first
def _settle_all() -> None:
    deadline = _Deadline(_PATIENCE)
    for queue in list(_queues):
        with suppress(TimeoutError, RuntimeError):
            queue.settle(deadline)


def _disown_all() -> None:
    for queue in list(_queues):
        queue.is_forked, queue.driver.ledger.running = True, 0
        queue.driver.ledger.barred += 1
    _queues.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
