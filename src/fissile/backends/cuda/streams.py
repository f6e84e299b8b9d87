"""The stream on which one call runs its steps."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from fissile.backends.cuda import graphs
from fissile.backends.cuda.calls import SUCCESS, check, new_event, new_stream, wait
from fissile.backends.cuda.cards import Card
from fissile.backends.cuda.modules import Parameters
from fissile.backends.cuda.pinned import PINNED
from fissile.backends.gpu.queue import STATUS_BYTES, Fill, LaunchCommand, Queue, Recording, Step

_FLAG_BYTES = 4


class Alarm:
    """Sets a flag in a card's memory while kernels run. It is made in the card's context."""

    def __init__(self, card: Card) -> None:
        self._context, self._lock = card.context, threading.RLock()
        self._stream = new_stream(check(cu.cuCtxGetStreamPriorityRange()))  # the most urgent
        pinned = PINNED.take(_FLAG_BYTES)
        self._ones = np.empty(_FLAG_BYTES, np.uint8) if pinned is None else pinned
        self._ones[:] = 1

    def ring(self, flag: int) -> None:
        # A copy, since a memset may be a kernel, which would wait for a free multiprocessor.
        with self._lock, self._context:
            check(cu.cuMemcpyHtoDAsync(flag, self._ones, _FLAG_BYTES, self._stream))
            check(cu.cuStreamSynchronize(self._stream))

    def close(self) -> None:
        cu.cuStreamDestroy(self._stream)


class Stream(Queue):
    """It is made and closed in the card's context."""

    status: int

    def __init__(self, card: Card, name: str, alarm: Alarm) -> None:
        super().__init__()
        self.name, self._context, self._pool, self._alarm = name, card.context, card.pool, alarm
        self._parameters, self._report = Parameters(), PINNED.take(STATUS_BYTES)
        self._stream = new_stream()
        try:
            self.status = self._pool.allocate(STATUS_BYTES)
        except BaseException:
            cu.cuStreamDestroy(self._stream)
            raise
        self.mirror = self._mapped() or self.status
        self._spare_events: list[Any] = []
        self._interrupted = False

    def _mapped(self) -> int:
        """The address of the report for kernels, or 0 if the card cannot reach it."""
        if self._report is None:
            return 0
        status, address = cu.cuMemHostGetDevicePointer(self._report.ctypes.data, 0)
        return int(address) if status == SUCCESS else 0

    def __enter__(self) -> None:
        self._context.__enter__()

    def __exit__(self, *details: object) -> None:
        cu.cuCtxPopCurrent()

    def outside(self, function: Callable[[], Any]) -> Any:
        self.__exit__()
        try:
            return function()
        finally:
            self.__enter__()

    def submit(self, step: Step) -> None:
        if type(step) is LaunchCommand:
            kernel, values = step.kernel, self._parameters.of(step)
            reply = cu.cuLaunchKernel(
                kernel.function, step.blocks, 1, 1, kernel.threads, 1, 1, 0, self._stream, values, 0
            )
        elif isinstance(step, Fill):
            if step.buffer == self.status:
                self._interrupted = False
            reply = cu.cuMemsetD8Async(*step, self._stream)
        else:
            reply = cu.cuMemcpyDtoDAsync(*step, self._stream)
        check(reply)

    def read(self, size: int) -> bytes:
        report = self._report
        if not size or report is None:  # a copy to other memory would wait inside the driver
            wait(cu.cuStreamQuery, self._stream, self._remind)
            if not size:
                return b""
            report = np.empty(size, np.uint8)
        check(cu.cuMemcpyDtoHAsync(report, self.status, size, self._stream))
        wait(cu.cuStreamQuery, self._stream, self._remind)
        return report[:size].tobytes()

    def glance(self, size: int) -> bytes:
        if self._report is None or self.mirror == self.status:
            return self.read(size)
        wait(cu.cuStreamQuery, self._stream, self._remind)
        return self._report[:size].tobytes() if size else b""

    def interrupt(self) -> None:
        self._interrupted = True
        self._alarm.ring(self.status)

    def _remind(self) -> None:
        """A step that was submitted earlier may have cleared the flag since."""
        if self._interrupted:
            self._alarm.ring(self.status)

    def mark(self) -> Any:
        event = self._spare_events.pop() if self._spare_events else new_event(timed=True)
        check(cu.cuEventRecord(event, self._stream))
        return event

    def wait_for(self, mark: Any) -> None:
        wait(cu.cuEventQuery, mark, self._remind)

    def between(self, earlier: Any, later: Any) -> int:
        return round(1e6 * float(check(cu.cuEventElapsedTime(earlier, later))))

    def release(self, mark: Any) -> None:
        self._spare_events.append(mark)

    def record(self, steps: Sequence[Step]) -> Recording | None:
        return graphs.record(steps, self._context, self._stream, self._parameters)

    def close(self) -> None:
        for graph in filter(None, self.graphs.values()):
            graph.close()
        self.graphs.clear()
        for event in self._spare_events:
            cu.cuEventDestroy(event)
        cu.cuStreamDestroy(self._stream)
        self._pool.free(self.status)
