"""A call as the steps that it took, to take again on other arrays of the same shapes.

The host's steps depend only on shapes, scalars, and the slots that it reads. So a replay waits
where the call read a slot, and gives up unless that is as it was. It gives up after a failure too:
the call then runs in the general way, which raises the error.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fissile.backends.counts import counts
from fissile.backends.driver import Buffer, DeviceArray, Replay
from fissile.backends.gpu.buffers import Allocation
from fissile.backends.gpu.host import held
from fissile.backends.gpu.queue import Copy, Fill, GpuDriver, LaunchCommand, Queue, Step
from fissile.backends.gpu.submitting import clear, halt
from fissile.ir.types import DType
from fissile.lower.gpu.state import NO_SITE, SITE, VALUES

MOST_STEPS = 512
#: A queue remembers so many stretches with their buffers, and makes a graph of one that recurs.
_MOST_GRAPHS = 64
#: In a recorded step, they stand for the buffers of the queue.
STATUS, MIRROR = Allocation(None), Allocation(None)


class Status(NamedTuple):
    data: bytes

    def slot(self, offset: int, dtype: DType) -> Any:
        return held(np.frombuffer(self.data, dtype, 1, offset)[0])


class CommandSegment:
    """Steps between two waits. In place of its buffers, a step has their `Allocation`s."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.launches = 0
        #: How much of the status to read afterwards, and whether its mirror will not do.
        self.size, self.exact = VALUES, False
        #: The bytes that the host read there, by their offsets.
        self.expected: dict[int, bytes] = {}

    def bound(self, buffers: dict[Any, Buffer]) -> list[Step]:
        found: list[Step] = []
        for step in self.steps:
            match step:
                case LaunchCommand(kernel, blocks, operands, integers):
                    own = tuple([buffers.get(each) for each in operands])
                    found.append(LaunchCommand(kernel, blocks, own, integers))
                case Fill(to, byte, size):
                    found.append(Fill(buffers[to], byte, size))
                case Copy(to, source, size):
                    found.append(Copy(buffers[to], buffers[source], size))
        return found


class Recorder:
    def __init__(self) -> None:
        self.segments, self.count = [CommandSegment()], 0

    def add(self, step: Step) -> None:
        if self.segments[-1].expected:
            self.segments.append(CommandSegment())
        self.segments[-1].steps.append(step)
        self.segments[-1].launches += isinstance(step, LaunchCommand)
        self.count += 1

    def read(self, offset: int, size: int, exact: bool, expected: bytes | None) -> None:
        """A slot that only gives a scalar result is not `expected` to stay the same."""
        last = self.segments[-1]
        last.size, last.exact = max(last.size, offset + size), last.exact or exact
        if expected is not None:
            last.expected[offset] = expected


class GpuReplay(Replay):
    def __init__(
        self,
        driver: GpuDriver,
        segments: Sequence[CommandSegment],
        arguments: Sequence[Allocation],
        own: Sequence[Allocation],
        results: Sequence[tuple[Allocation, DeviceArray] | Callable[[Status], Any]],
    ) -> None:
        self._driver, self._stretches = driver, segments
        self._allocations = (STATUS, MIRROR, *arguments, *own)
        self.sizes = tuple([each.size or 1 for each in own])
        numbered = list(enumerate(results))
        self.arrays = [(at, own.index(r[0]), r[1]) for at, r in numbered if isinstance(r, tuple)]
        self._scalars = [(at, r) for at, r in numbered if not isinstance(r, tuple)]
        self._count = len(results)

    def run(
        self, buffers: tuple[Buffer, ...], meanwhile: Callable[[list[Any]], None]
    ) -> list[Any] | None:
        idle, results = self._driver.idle, [None] * self._count
        try:
            queue = idle.pop()
        except IndexError:
            queue = self._driver.new_queue()
        try:
            with queue:
                if not queue.is_clear:
                    clear(queue)
                try:
                    for segment in self._stretches:
                        graph = queue.graphs.get((segment, buffers))
                        if graph is None:
                            self._submit(queue, segment, buffers)
                        else:
                            graph.replay()
                        counts["launches"] += segment.launches
                        if segment is self._stretches[-1]:
                            meanwhile(results)
                        status = (queue.read if segment.exact else queue.glance)(segment.size)
                        if status[SITE:VALUES] != NO_SITE:
                            clear(queue)
                            return None
                        for offset, expected in segment.expected.items():
                            if not status.startswith(expected, offset):
                                return None
                except BaseException:
                    halt(queue)
                    raise
        finally:
            idle.append(queue)
        for place, scalar in self._scalars:
            results[place] = scalar(Status(status))
        return results

    def _submit(self, queue: Queue, segment: CommandSegment, buffers: tuple[Buffer, ...]) -> None:
        steps = segment.bound(dict(zip(self._allocations, (queue.status, queue.mirror, *buffers))))
        for step in steps:
            queue.submit(step)
        key, graphs = (segment, buffers), queue.graphs
        if key in graphs:
            graphs[key] = queue.record(steps) if steps else None
        else:
            graphs[key] = None
            if len(graphs) > _MOST_GRAPHS and (oldest := graphs.pop(next(iter(graphs)))):
                oldest.close()
