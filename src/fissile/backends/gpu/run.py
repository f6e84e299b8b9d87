"""Python's side of one call: what its native steps ask for, and the errors that they end in."""

import ctypes
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from fissile.backends.counts import count
from fissile.backends.cpu.manifests import ForeignCall
from fissile.backends.cpu.slots import Slots, checked_results
from fissile.backends.driver import Call, DeviceArray
from fissile.backends.gpu.direct import DirectRun
from fissile.backends.gpu.driver import GpuDriver
from fissile.backends.gpu.loaded import LoadedPlan
from fissile.backends.gpu.native.layouts import BLOCK, Mode
from fissile.diagnostics import timeline
from fissile.ir.errors import call_foreign, located
from fissile.ir.types import I64, DType

#: A kernel's first heap has this much for each thread that runs, within limits.
_HEAP_FOR_EACH_THREAD, _SMALLEST_HEAP, _LARGEST_FIRST_HEAP = 512, 1 << 16, 64 << 20
_HEAP_GROWTH = 4

#: What each foreign function has returned so far. A call that starts again does not repeat those.
Journal: TypeAlias = defaultdict[Any, list[Any]]


class _HeapFull(Exception):
    pass


class Run(DirectRun):
    """One attempt at a call, whose buffers come from the runtime's `call`."""

    def __init__(self, driver: GpuDriver, loaded: LoadedPlan, call: Call, journal: Journal) -> None:
        super().__init__(driver, loaded.manifest)
        self._loaded, self._call, self._journal = loaded, call, journal
        self._sizes: dict[Any, int] = {}
        self._peak, self._refusal = 0, ""
        self._heaps: dict[int, int] = {}
        self._foreign_calls: defaultdict[Any, int] = defaultdict(int)
        #: For the profiler: each step's activity, bytes and marks.
        self._timed: list[list[Any]] = []
        self._has_launched = False

    def results(self, args: Sequence[Any]) -> list[Any] | None:
        """None if the arguments are for another variant."""
        start, is_timed = timeline.now(), bool(timeline.listeners)
        mode = Mode.LEASED | (Mode.TIMED if is_timed else Mode.QUEUED * self._call.may_queue)
        try:
            found = self._loaded.run(self, mode, *args)
            self._call.cancellation.check()
            if self._timed:
                self._report()
        except _HeapFull:
            self._free_all()
            return Run(self._driver, self._loaded, self._call, self._journal).results(args)
        finally:
            for mark in [mark for step in self._timed for mark in step[2:]]:
                self._driver.queue.forget(mark)
        if found is None:
            self._free_all()
            return None
        if is_timed:
            activity = timeline.Activity("call", "call", self._plan.line)
            lane = timeline.here(self._driver.name)
            timeline.span(lane, activity, start, timeline.now(), peak_bytes=self._peak)
        return [
            self._call.result(DeviceArray.dense(x[0], dtype, x[1:])) if type(x) is tuple else x
            for x, dtype in zip(found, self._loaded.result_types, strict=True)
        ]

    def _on_check(self, *_: int) -> None:
        self._call.cancellation.check()

    # Memory

    def _on_allocate(self, size: int, _: int) -> Any:
        try:
            buffer = self._call.allocate(size)
        except MemoryError as error:
            self._refusal = str(error)
            return 0
        self._sizes[buffer] = size
        if timeline.listeners:
            self._peak = max(self._peak, sum(self._sizes.values()))
        return buffer

    def _on_free(self, buffer: int, _: int) -> None:
        del self._sizes[buffer]
        self._call.free(buffer)

    def _free_all(self) -> None:
        for buffer in list(self._sizes):
            self._on_free(buffer, 0)

    def _shortage(self, size: int) -> MemoryError:
        self._loaded.heaps.clear()  # a later call may need less
        return super()._shortage(size) if size < 0 else MemoryError(self._refusal)

    def _on_heap(self, place: int, threads: int) -> int:
        first = min(max(_SMALLEST_HEAP, threads * _HEAP_FOR_EACH_THREAD), _LARGEST_FIRST_HEAP)
        self._heaps[place] = max(first, self._loaded.heaps.get(place, 0))
        return self._heaps[place]

    def _grow_heaps(self, wanted: int) -> NoReturn:
        if wanted < 0:
            raise located(self._shortage(wanted), self._plan.line)
        for place, size in self._heaps.items():
            self._loaded.heaps[place] = min(_HEAP_GROWTH * max(size, wanted), 1 << 62)
        raise _HeapFull

    # Foreign functions

    def _on_foreign(self, number: int, addresses: int) -> int:
        foreign = self._plan.foreign[number]
        call, args, results = (ctypes.c_int64 * 3).from_address(addresses)
        earlier, turn = self._journal[foreign.function], self._foreign_calls[foreign.function]
        self._foreign_calls[foreign.function] += 1
        values = earlier[turn] if turn < len(earlier) else self._call_foreign(foreign, Slots(args))
        if self._loaded.may_restart and turn == len(earlier):
            earlier.append([value.copy() for value in values])
        slots, allocate = Slots(results), self._driver.queue.runtime.functions["fs_allocate"]
        for value in values:
            if not value.ndim:
                slots.write_scalar(value[()])
                continue
            if not (block := allocate(call, value.nbytes, -1)):
                return 1
            if value.size:
                self._driver.upload(BLOCK.peek(block, "buffer"), np.ascontiguousarray(value))
                count("bytes_uploaded", value.nbytes)
            for word in (block, *value.shape):
                slots.write_scalar(np.int64(word))
        return 0

    def _call_foreign(self, foreign: ForeignCall, given: Slots) -> list[Any]:
        operands = [self._downloaded(given, dtype, rank) for dtype, rank in foreign.takes]
        self._call.cancellation.check()
        self._call.commit()
        start = timeline.now()
        try:
            returned = call_foreign(foreign.function, *operands)
        finally:
            activity = timeline.of_foreign(foreign.function, foreign.line)
            timeline.span(timeline.here(self._driver.name), activity, start, timeline.now())
        return checked_results(foreign.gives, returned)

    def _downloaded(self, slots: Slots, dtype: DType, rank: int) -> Any:
        if not rank:
            return slots.read_scalar(dtype)
        block, *layout = [int(slots.read_scalar(I64)) for _ in range(1 + 2 * rank)]
        data = np.empty(layout[:rank], dtype)
        if data.size:
            self._driver.download(BLOCK.peek(block, "buffer"), data)
            count("bytes_downloaded", data.nbytes)
        return data

    # The profiler

    def _on_before_kernel(self, number: int, _: int) -> None:
        """`number` is -1 for a launch without blocks."""
        self._has_launched = number >= 0
        if self._has_launched:
            activity = self._plan.kernels[number].activity(number)
            self._timed.append([activity, 0, self._driver.queue.mark()])

    def _on_before_copy(self, number: int, size: int) -> None:
        activity = timeline.Activity("copy", "copy", self._plan.copies[number])
        self._timed.append([activity, size, self._driver.queue.mark()])

    def _on_after_step(self, *_: int) -> None:
        self._timed[-1].append(self._driver.queue.mark())

    def _on_account(self, size: int, _: int) -> None:
        if self._has_launched:
            self._timed[-1][1] += size

    def _report(self) -> None:
        queue, between = self._driver.queue, self._driver.between
        lane, last = timeline.Lane(self._driver.name, "queue"), queue.mark()
        try:
            queue.wait_for(last)
            now = timeline.now()
            for activity, size, start, end in self._timed:
                began = now - between(start.event, last.event)
                timeline.span(lane, activity, began, began + between(start.event, end.event), size)
        finally:
            queue.forget(last)
