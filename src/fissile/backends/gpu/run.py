"""Runs a plan once. The methods of `Run` are what its host steps call."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import partial
from itertools import islice
from typing import Any, NoReturn

import numpy as np

from fissile.backends.cancellation import NEVER
from fissile.backends.counts import count
from fissile.backends.driver import Call, DeviceArray, Replay
from fissile.backends.gpu.buffers import Allocation, Buffers
from fissile.backends.gpu.dialects import HEAP_FULL
from fissile.backends.gpu.host import held
from fissile.backends.gpu.loaded import LoadedPlan
from fissile.backends.gpu.queue import Copy, Fill, GpuDriver, LaunchCommand, Step
from fissile.backends.gpu.replays import MIRROR, MOST_STEPS, STATUS, GpuReplay, Recorder, Status
from fissile.backends.gpu.submitting import Submitter, clear
from fissile.diagnostics import timeline
from fissile.ir.array import Program
from fissile.ir.errors import WRONG_VARIANT, CompilerError, Unsupported, at_line, located
from fissile.ir.types import F64, I64, DType, part_type
from fissile.lower.gpu.state import NO_SITE, SITE, SLOTS, VALUES

_MOST_BLOCKS = 2**31 - 1
#: A kernel's first heap has this much for each thread that runs, within limits.
_HEAP_FOR_EACH_THREAD, _SMALLEST_HEAP, _LARGEST_FIRST_HEAP = 512, 1 << 16, 64 << 20
_HEAP_GROWTH = 4
_HELD_AS_THEY_ARE = {int: I64, float: F64}
#: While a loop runs, the status is read once in this many marks, to learn of a failure.
_MARKS_BETWEEN_READS = 16


class WrongVariant(Exception):
    """The arguments need another variant of the program."""


class _HeapFull(Exception):
    pass


def run_plan(
    driver: GpuDriver,
    program: Program,
    loaded: LoadedPlan,
    args: Sequence[Any],
    call: Call,
    records: bool,
) -> tuple[list[Any], Replay | None]:
    given: list[Any] = []
    for place, arg in enumerate(args):
        if type(arg) is DeviceArray:
            given += (Allocation(arg.buffer), *arg.shape, *arg.strides)
        elif _HELD_AS_THEY_ARE.get(type(arg)) is (dtype := program.inputs[place].dtype):
            given.append(arg)
        else:
            given += _parts(np.asarray(arg, dtype)[()])
    while True:
        run = Run(driver, loaded, call, records and not (loaded.has_heap or program.written))
        try:
            return run.all(given), run.replay(given)
        except (_HeapFull, WrongVariant) as error:
            run.buffers.give_back_all()
            if isinstance(error, WrongVariant):
                raise


def _parts(scalar: Any) -> list[Any]:
    return [held(scalar.real), held(scalar.imag)] if scalar.dtype.kind == "c" else [held(scalar)]


def _scalar(parts: Sequence[Any], dtype: DType, status: Any = None) -> Any:
    """A part that follows from slots is a function of the `status`."""
    parts = [part(status) if callable(part) else part for part in parts]
    if dtype.kind != "c":
        return dtype.type(parts[0])
    return np.array(parts, part_type(dtype)).view(dtype)[0]


def _scalar_parts(slots: Iterator[Any], dtype: DType) -> list[Any]:
    return list(islice(slots, 2 if dtype.kind == "c" else 1))


class Run:
    def __init__(self, driver: GpuDriver, loaded: LoadedPlan, call: Call, records: bool) -> None:
        self._driver, self._loaded, self._plan, self._call = driver, loaded, loaded.plan, call
        self._cancellation = call.cancellation
        self._steps: Submitter
        self.buffers = Buffers(call)
        self._spoilt, self._launched, self._marks = False, False, 0
        self._heaps: dict[int, int] = {}
        #: None unless the call is being recorded, and has done nothing that a replay could not.
        self._recorder = Recorder() if records else None
        self._outcomes: list[Any] = []
        self._is_finishing = False

    def all(self, args: list[Any]) -> list[Any]:
        start = timeline.now()
        self._steps = steps = Submitter(self._driver)
        try:
            with steps.queue:
                try:
                    if self._cancellation is NEVER:
                        results = self._results(args)
                    else:
                        with self._cancellation.watched(steps.queue.interrupt):
                            results = self._results(args)
                finally:
                    steps.close(self._spoilt or self._cancellation.cancelled)
        finally:
            self._driver.idle.append(steps.queue)
        if timeline.listeners:
            lane = timeline.here(self._driver.name)
            call = timeline.Activity("call", "call", self._plan.line)
            timeline.span(lane, call, start, timeline.now(), peak_bytes=self.buffers.peak)
        return results

    def _results(self, args: list[Any]) -> list[Any]:
        loaded, results = self._loaded, []
        slots: list[Any] = [0] * loaded.slots
        if not self._steps.queue.is_clear:
            clear(self._steps.queue)
        try:
            loaded.main(self, args, slots)
            if loaded.has_heap:  # it may have to start again
                self._wait()
            read = iter(slots)
            for dtype, rank in loaded.returned:  # while the kernels run
                results.append(self._array(read, dtype, rank) if rank else self._total(read, dtype))
        except MemoryError:
            self._wait()  # a kernel that has failed comes first
            raise
        self._wait()
        return results

    def _array(self, slots: Iterator[Any], dtype: DType, rank: int) -> Any:
        allocation = next(slots)
        shape = tuple([each(self) if callable(each) else each for each in islice(slots, rank)])
        if not allocation.size:
            allocation = self.allocate(1)
        array = DeviceArray.dense(self.buffers.hand_over(allocation), dtype, shape)
        self._outcomes.append((allocation, array))
        return self._call.result(array)

    def _total(self, slots: Iterator[Any], dtype: DType) -> Any:
        self._outcomes.append(total := partial(_scalar, _scalar_parts(slots, dtype), dtype))
        self._is_finishing = True
        found = total(self)
        self._is_finishing = False
        return found

    def replay(self, args: list[Any]) -> Replay | None:
        if self._recorder is None:
            return None
        given = [each for each in args if isinstance(each, Allocation)]
        own = [each[0] for each in self._outcomes if isinstance(each, tuple)]
        own += self.buffers.all
        return GpuReplay(self._driver, self._recorder.segments, given, own, self._outcomes)

    def _note(self, step: Step) -> None:
        if self._recorder is not None:
            self._recorder.add(step)
            if self._recorder.count > MOST_STEPS:
                self._recorder = None

    # Steps

    def allocate(self, size: int, number: int = -1) -> Allocation:
        try:
            return self.buffers.allocate(size, self._before_freeing)
        except MemoryError as error:
            line = self._plan.allocations[number] if number >= 0 else None
            raise located(error, line or self._plan.line) from None

    def _before_freeing(self) -> None:
        self._recorder = None
        self._wait()

    def launch(
        self,
        place: int,
        blocks: int,
        operands: tuple[Allocation | None, ...],
        integers: tuple[int, ...],
    ) -> None:
        self._launched = blocks > 0
        if blocks <= 0:
            return
        steps, loaded, running = self._steps, self._loaded, blocks
        source, kernel = loaded.sources[place], loaded.kernels[place]
        queue = steps.queue
        buffers = [queue.status, queue.mirror] if source.mirrors else [queue.status]
        for each in operands:
            buffers.append(each and each.buffer)
        if source.heap or source.launch.resident:
            running = min(blocks, kernel.resident_blocks)
        if source.heap:
            heap = self._heap(place, running * source.launch.threads)
            buffers.append(heap.buffer)
            integers += heap.size, blocks
            self.buffers.release(heap)
        number = source.launch.number
        if running > _MOST_BLOCKS:
            message = f"a kernel of {blocks} blocks is too large for a GPU: do it in parts"
            raise Unsupported(at_line(message, self._plan.kernels[number].line))
        activity = None if steps.timed is None else self._plan.kernels[number].activity(number)
        steps.submit(LaunchCommand(kernel, running, tuple(buffers), integers), activity)
        if self._recorder is not None:
            first = (STATUS, MIRROR) if source.mirrors else (STATUS,)
            self._note(LaunchCommand(kernel, running, (*first, *operands), integers))

    def _heap(self, place: int, threads: int) -> Allocation:
        first = min(max(_SMALLEST_HEAP, threads * _HEAP_FOR_EACH_THREAD), _LARGEST_FIRST_HEAP)
        self._heaps[place] = max(first, self._loaded.heaps.get(place, 0))
        try:
            heap = self.allocate(self._heaps[place])
        except MemoryError:
            self._loaded.heaps.clear()  # a later call may need less
            raise
        self.fill(heap, 0, 8)
        return heap

    def fill(self, to: Allocation, byte: int, size: int) -> None:
        if size:
            self._steps.submit(Fill(to.buffer, byte, size))
            self._note(Fill(to, byte, size))

    def copy(self, to: Allocation, source: Allocation, size: int, number: int) -> None:
        if size:
            if self._heaps and not to.size:
                self._wait()  # an argument must stay as it is if the call is to start again
            activity = timeline.Activity("copy", "copy", self._plan.copies[number])
            self._steps.submit(Copy(to.buffer, source.buffer, size), activity, 2 * size)
            self._note(Copy(to, source, size))

    def account(self, number: int, size: int) -> None:
        if self._steps.timed and self._launched:
            self._steps.timed[-1][-1] += size

    def foreign(self, number: int, args: list[Any], results: list[Any]) -> int:
        foreign, given = self._plan.foreign[number], iter(args)
        self._recorder = None
        self._wait()
        operands = [self._downloaded(given, arg.dtype, arg.rank) for arg in foreign.args]
        activity = timeline.Activity("foreign", "foreign", foreign.line)
        with timeline.timed(timeline.here(self._driver.name), activity):
            returned = self._steps.queue.outside(partial(foreign.function, *operands))
        results.clear()
        for value in map(np.asarray, returned):
            results += [self._uploaded(value), *value.shape] if value.ndim else _parts(value[()])
        return 0

    def _downloaded(self, slots: Iterator[Any], dtype: DType, rank: int) -> Any:
        if not rank:
            return _scalar(_scalar_parts(slots, dtype), dtype)
        allocation, *layout = [next(slots) for _ in range(1 + 2 * rank)]
        data = np.empty(layout[:rank], dtype)
        if data.size:
            staged = self._driver.host_array(data.shape, dtype)
            self._driver.download(allocation.buffer, staged)
            count("bytes_downloaded", data.nbytes)
            data[...] = staged
        return data

    def _uploaded(self, data: Any) -> Allocation:
        allocation = self.allocate(data.nbytes)
        if data.size:
            self._driver.upload(allocation.buffer, np.ascontiguousarray(data))
            count("bytes_uploaded", data.nbytes)
        return allocation

    # Loops

    def poll(self) -> None:
        self._cancellation.check()
        if self._steps.throttle():
            self._marks += 1
            if self._marks % _MARKS_BETWEEN_READS == 0:
                self._wait()

    def repeat(self, turns: range, cells: Callable[[], tuple[Any, ...]]) -> Iterator[int]:
        def state() -> Any:  # floats by their bits: 0.0 equals -0.0
            parts = [
                np.array(x).tobytes() if isinstance(x, float | np.floating) else x for x in cells()
            ]
            return *parts, *self.buffers.spare

        if self._recorder is not None and not turns[MOST_STEPS:]:
            return iter(turns)
        self._recorder = None
        return self._steps.repeat(turns, state, self.poll)

    # The status

    def slot(self, offset: int, dtype: DType) -> Any:
        exact = self._loaded.has_heap or offset in self._loaded.unmirrored
        status = self._steps.status((offset | 0x3FF) + 1, exact)
        self._check(status)
        if self._recorder is not None:
            expected = None if self._is_finishing else status[offset : offset + dtype.itemsize]
            self._recorder.read(offset, dtype.itemsize, exact, expected)
        return Status(status).slot(offset, dtype)

    def fail(self, site: int | None, values: tuple[Any, ...]) -> NoReturn:
        self._wait()
        if site is None:
            raise CompilerError("lowering made a plan that fails without a cause")
        self._raise(
            site, [value.item() if isinstance(value, np.generic) else value for value in values]
        )

    def _wait(self) -> None:
        loaded = self._loaded
        self._check(self._steps.wait(SLOTS if loaded.can_fail else 0, loaded.has_heap))

    def _check(self, status: bytes | None) -> None:
        if self._cancellation.cancelled:
            raise CancelledError
        if not status or status[SITE:VALUES] == NO_SITE:
            return
        self._spoilt, status = True, self._steps.status(SLOTS, True)
        site = int.from_bytes(status[SITE:VALUES], "little", signed=True)
        if site == HEAP_FULL:
            self._grow_heaps(int(np.frombuffer(status, I64, 1, VALUES)[0]))
        types = enumerate(self._plan.sites[site - 1][1])
        values = [np.frombuffer(status, t, 1, VALUES + 8 * n).item() for n, t in types]
        self._raise(site - 1, values)

    def _grow_heaps(self, wanted: int) -> NoReturn:
        if wanted < 0:
            self.allocate(wanted)
        for place, size in self._heaps.items():
            self._loaded.heaps[place] = _HEAP_GROWTH * max(size, wanted)
        raise _HeapFull

    def _raise(self, number: int, values: list[Any]) -> NoReturn:
        site = self._plan.sites[number][0]
        raise WrongVariant if site is WRONG_VARIANT else site.error(values)
