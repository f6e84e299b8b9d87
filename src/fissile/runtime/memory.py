"""One context's share of a device's memory: the copies of arrays, and what running calls hold.

A copy dies with its array. When memory is short, copies that nothing is using are evicted, least
recently used first, and one that is an array's last is moved to the host. If other calls hold what
is needed, a call waits for them. If they are all waiting too, it lets go, and then starts again
with the right of way.

Direct calls, which run no Python, take no lock and pin nothing. They add and remove copies under
the GIL, and are barred while any is evicted.
"""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fissile.backends import cancellation
from fissile.backends.counts import count
from fissile.backends.driver import Buffer, DeviceArray, Driver, Residency
from fissile.diagnostics import debug, timeline, units
from fissile.ir.contents import Contents, DLPackDevice

T = TypeVar("T")

#: In seconds: how often a call that waits for memory looks at its cancellation.
_PATIENCE = 0.02


class Copy(weakref.ref[Contents]):
    """Calling it gives its array, while that lives."""

    __slots__ = ("buffer", "loans", "pins", "size")
    __hash__, __eq__ = object.__hash__, object.__eq__

    buffer: Buffer
    size: int
    #: It cannot be evicted while calls are using it, or other libraries have its address.
    pins: int
    loans: "tuple[weakref.ref[_Loan], ...]"

    @property
    def array(self) -> DeviceArray:
        contents = self()
        assert contents is not None
        return DeviceArray.dense(self.buffer, contents.dtype, contents.shape)

    @property
    def in_use(self) -> bool:
        return self.pins > 0 or any(loan() for loan in self.loans)


class _Loan:
    def __init__(self, contents: Contents) -> None:
        self.contents = contents


class _GiveWay(Exception):
    """Every call that holds memory is waiting for more."""


class Memory:
    def __init__(self, name: str, driver: Driver, limit: int | None) -> None:
        self.name, self.driver, self.limit = name, driver, limit
        #: The bytes of its buffers, apart from those in the ledger; and the most ever `used`.
        self._used = self.peak = 0
        self._ledger = driver.ledger
        self._closed = False
        #: `with` takes the bare lock: Ctrl-C can land inside a condition's own methods.
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._sleepers = 0
        #: Least recently used first.
        self._copies: dict[Copy, None] = {}
        #: Copies whose arrays have died. That can happen anywhere, even under the lock.
        self._orphans: deque[Copy] = deque()
        self._leases: set[Lease] = set()
        self._right_of_way = threading.RLock()
        self._close_driver = weakref.finalize(self, driver.close)
        self._close_driver.atexit = False

    @property
    def used(self) -> int:
        return int(self._used + self._ledger.held)

    def residency(self) -> Residency:
        return Residency(self, self._copies, Copy, self._orphaned)

    def wait(self) -> None:
        if not self._closed:
            self.driver.wait()

    def lend(self, work: "Callable[[Lease], T]") -> T:
        """`work(lease)`, which may be started twice."""
        try:
            with Lease(self) as lease:
                return work(lease)
        except _GiveWay:
            pass
        with self._right_of_way, Lease(self, insists=True) as lease:
            return work(lease)

    def upload(self, buffer: Buffer, data: NDArray[Any]) -> None:
        if data.size:
            with self.copying("upload", data.nbytes):
                self.driver.upload(buffer, np.ascontiguousarray(data))
            count("bytes_uploaded", data.nbytes)

    def download(self, buffer: Buffer, like: Any) -> NDArray[Any]:
        return self._download_to(buffer, self.driver.host_array(like.shape, like.dtype))

    def write_back(self, buffer: Buffer, argument: Any) -> None:
        if type(argument) is np.ndarray and argument.flags.carray:
            self._download_to(buffer, argument)
        else:
            argument[...] = self.download(buffer, argument)

    def _download_to(self, buffer: Buffer, data: NDArray[Any]) -> NDArray[Any]:
        if data.size:
            with self.copying("download", data.nbytes):
                self.driver.download(buffer, data)
            count("bytes_downloaded", data.nbytes)
        return data

    def copying(self, name: str, size: int) -> Any:
        return timeline.timed(timeline.here(self.name), timeline.Activity("copy", name), size)

    @property
    def dlpack_device(self) -> DLPackDevice | None:
        return None if self._closed else self.driver.dlpack_device

    def fetch(self, contents: Contents) -> NDArray[Any] | None:
        with Lease(self) as lease:
            copy = lease.pin(contents)
            return None if copy is None else self.download(copy.buffer, contents)

    def expose(self, contents: Contents, stream: Any) -> tuple[int, object]:
        def work(lease: Lease) -> tuple[int, object]:
            copy, loan = lease.place(contents), _Loan(contents)
            with self._lock:
                copy.loans = (*[each for each in copy.loans if each()], weakref.ref(loan))
            return self.driver.expose(copy.buffer, stream), loan

        return self.lend(work)

    def close(self) -> None:
        """What other libraries are using stays, and so does the driver, until its array dies."""
        try:
            with self._lock:
                self._ledger.barred += 1
                while self._leases or self._ledger.running:
                    self._sleep()
                while self._evict():
                    pass
                self._closed = True
        finally:
            self._tidy()

    def _tidy(self) -> None:
        """Never waits for the lock: whoever has it comes here by the end of their lease."""
        while self._lock.acquire(False):
            try:
                self._bury()
                if self._closed and not self._copies:
                    self._close_driver()
            finally:
                self._lock.release()
            if not self._orphans:
                return

    def _orphaned(self, copy: Copy) -> None:
        self._orphans.append(copy)
        self._tidy()

    # The rest need the lock.

    def _bury(self) -> None:
        while self._orphans:
            self._discard(self._orphans.popleft())

    def _discard(self, copy: Copy) -> None:
        if copy in self._copies:
            del self._copies[copy]
            self._free(copy.buffer, copy.size)

    def _free(self, buffer: Buffer, size: int) -> None:
        self._used -= size
        self.driver.free(buffer)
        if self._sleepers:
            self._wake()

    def _sleep(self) -> None:
        self._sleepers += 1
        try:
            self._changed.wait(_PATIENCE)
        finally:
            self._sleepers -= 1

    def _wake(self) -> None:
        for lease in self._leases:
            lease.waiting = False
        self._changed.notify_all()

    def _evict(self) -> bool:
        copy = next((each for each in self._copies if not each.in_use), None)
        if copy is None:
            return False
        if (contents := copy()) is not None:
            # A copy on another device will not do: that may be on its way out too.
            if contents.host is None:
                contents.offer(self.download(copy.buffer, contents))
            del contents.copies[self]
        debug.memory("evicted %s from %s", units.size(copy.size), self.name)
        self._discard(copy)
        return True

    def _take(self, size: int) -> Buffer | None:
        used = self.used + size
        if self.limit is not None and used > self.limit:
            return None
        try:
            buffer = self.driver.allocate(size)
        except MemoryError:
            return None
        self._used += size
        if used > self.peak:
            self.peak = used
        return buffer

    def _allocate(self, size: int, lease: "Lease") -> Buffer:
        if not self._orphans and (buffer := self._take(size)) is not None:
            return buffer
        self._ledger.barred += 1
        try:
            return self._make_room(size, lease)
        finally:
            self._ledger.barred -= 1

    def _make_room(self, size: int, lease: "Lease") -> Buffer:
        while self.limit is None or lease.held + size <= self.limit:
            if self._orphans:
                self._bury()
            if (buffer := self._take(size)) is not None:
                return buffer
            if not self._ledger.running:
                if self._evict():
                    continue
                others = [x for x in self._leases if x.held and x.thread != lease.thread]
                if lease.held and others and all(other.waiting for other in others):
                    if not lease.insists:
                        raise _GiveWay
                    others = [other for other in others if not other.insists]
                if not others:
                    break
            lease.waiting = True
            self._sleep()
            lease.waiting = False
            lease.cancellation.check()
        raise MemoryError(self._shortage(size, lease.held))

    def _shortage(self, size: int, held: int) -> str:
        if self.limit is not None and held + size > self.limit:
            needed, limit = units.exact_size(held + size), units.exact_size(self.limit)
            return (
                f"the call needs at least {needed} on {self.name}, but the memory limit is {limit}"
            )
        limit = "" if self.limit is None else f", under a memory limit of {units.size(self.limit)}"
        return (
            f"cannot allocate {units.exact_size(size)} on {self.name}: this call holds "
            f"{units.size(held)}, and other libraries use {units.size(self.used - held)} "
            f"of fissile's arrays{limit}"
        )


class Lease:
    """What one call holds: buffers of its own, and copies that must stay. It is a `driver.Call`."""

    __slots__ = (
        "_memory", "_pinned", "_sizes", "cancellation", "held", "insists", "may_queue", "thread",
        "waiting",
    )  # fmt: skip

    def __init__(self, memory: Memory, insists: bool = False) -> None:
        self._memory, self.insists = memory, insists
        self.cancellation = cancellation.current() or cancellation.NEVER
        self.thread, self.waiting, self.may_queue = threading.get_ident(), False, False
        #: In bytes.
        self.held = 0
        self._sizes: dict[Buffer, int] = {}
        self._pinned: dict[Contents, Copy] = {}

    def __enter__(self) -> "Lease":
        with self._memory._lock:
            self._memory._leases.add(self)
        return self

    def __exit__(self, *details: object) -> None:
        memory = self._memory
        try:
            with memory._lock:
                memory._leases.discard(self)
                for copy in self._pinned.values():
                    copy.pins -= 1
                while self._sizes:
                    memory._free(*self._sizes.popitem())
                if memory._sleepers:
                    memory._wake()
        finally:
            self._pinned.clear()
            if memory._orphans or memory._closed:
                memory._tidy()

    def allocate(self, size: int) -> Buffer:
        size = size or 1
        with self._memory._lock:
            buffer = self._memory._allocate(size, self)
            self._sizes[buffer] = size
            self.held += size
        return buffer

    def free(self, buffer: Buffer) -> None:
        with self._memory._lock:
            size = self._sizes.pop(buffer)
            self.held -= size
            self._memory._free(buffer, size)

    def commit(self) -> None:
        self.insists = True

    def pin(self, contents: Contents) -> Copy | None:
        """The copy of `contents`, if there is one."""
        self.resident([contents])
        return self._pinned.get(contents)

    def resident(self, args: Iterable[Any]) -> list[Any]:
        """`args`, with a `DeviceArray` for each that has a copy. Those copies are pinned."""
        memory, pinned, found = self._memory, self._pinned, []
        with memory._lock:
            for arg in args:
                copy = arg.copies.get(memory) if isinstance(arg, Contents) else None
                if copy is not None and arg not in pinned:
                    self._pin(arg, copy)
                found.append(arg if copy is None else copy.array)
        return found

    def _pin(self, contents: Contents, copy: Copy) -> None:
        copies = self._memory._copies
        copies[copy] = copies.pop(copy)
        self._pinned[contents] = copy
        copy.pins += 1
        self.held += copy.size

    def keep(self, contents: Contents, array: DeviceArray) -> Copy:
        """Makes an array in one of its own buffers the copy of `contents`."""
        memory = self._memory
        copy = Copy(contents, memory._orphaned)
        copy.buffer, copy.pins, copy.loans = array.buffer, 1, ()
        with memory._lock:
            copy.size = self._sizes.pop(array.buffer)
            memory._copies[copy] = None
            contents.copies[memory] = self._pinned[contents] = copy
        return copy

    def result(self, array: DeviceArray) -> Contents:
        self.keep(contents := Contents(array.dtype, array.shape, self._memory), array)
        return contents

    def place(self, contents: Contents) -> Copy:
        """The copy of `contents`, which is made if there is none."""
        if (copy := self.pin(contents)) is not None:
            return copy
        buffer = self.allocate(contents.nbytes)  # may wait, so not under the array's lock
        with contents.uploading:
            if (copy := self.pin(contents)) is not None:
                self.free(buffer)
                return copy
            if not self._received(contents, buffer):
                self._memory.upload(buffer, contents.read())
            return self.keep(contents, DeviceArray.dense(buffer, contents.dtype, contents.shape))

    def _received(self, contents: Contents, buffer: Buffer) -> bool:
        memory, size = self._memory, contents.nbytes
        for sender in list(contents.copies) if size else ():
            if isinstance(sender, Memory):
                with Lease(sender) as lease:
                    copy, start = lease.pin(contents), timeline.now()
                    source = copy and copy.buffer
                    if copy and memory.driver.receive(buffer, sender.driver, source, size):
                        count("bytes_exchanged", size)
                        move = timeline.Activity("copy", f"from {sender.name}")
                        timeline.span(timeline.here(memory.name), move, start, timeline.now(), size)
                        return True
        return False
