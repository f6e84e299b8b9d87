"""One call's use of a queue: its steps, its waits, its loops and the profiler's events."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from fissile.backends.counts import count, counts
from fissile.backends.gpu.queue import (
    STATUS_BYTES,
    Fill,
    GpuDriver,
    LaunchCommand,
    Queue,
    Recording,
    Step,
)
from fissile.diagnostics import timeline
from fissile.lower.gpu.state import VALUES

#: A loop leaves a mark after this many steps, and waits until it is only two marks ahead.
_STEPS_BETWEEN_MARKS = 128
#: A loop is watched for a cycle during its first turns, if they have no more steps than this.
_WATCHED_TURNS, _LONGEST_CYCLE = 8, 256
#: A graph is made of about this many steps, if it will be replayed this often.
_GRAPH_STEPS, _FEWEST_REPLAYS = 32, 4
#: The device idles while a graph is made, so fewer steps than this are submitted one by one.
_FEWEST_RECORDED = 40


def clear(queue: Queue) -> None:
    queue.is_clear = False
    queue.submit(Fill(queue.status, 0, STATUS_BYTES))
    queue.read(VALUES)
    queue.is_clear = True


def halt(queue: Queue) -> None:
    """Ends its work early, and waits even through Ctrl-C: no buffer may be freed under a kernel."""
    queue.is_clear = False
    queue.interrupt()
    while True:
        with suppress(KeyboardInterrupt):
            queue.read(VALUES)
            return


class Submitter:
    """Use it inside `with` its queue, and then give that back to the driver's idle ones."""

    def __init__(self, driver: GpuDriver) -> None:
        self._driver = driver
        try:
            self.queue = driver.idle.pop()
        except IndexError:
            self.queue = driver.new_queue()
        #: What has been read of the status, if no step has come since.
        self._status = b""
        self._busy = self._is_exact = False
        self._waits = self._unmarked = 0
        self._marks: list[Any] = []
        self._recordings: list[Recording] = []
        #: For each loop that is being watched, its steps so far.
        self._logs: list[list[Step]] = []
        #: For the profiler: each step's activity, marks and bytes.
        self.timed: list[list[Any]] | None = [] if timeline.listeners else None

    def submit(self, step: Step, activity: timeline.Activity | None = None, size: int = 0) -> None:
        self._status, self._busy = b"", True
        self._unmarked += 1
        for log in self._logs:
            if len(log) <= _LONGEST_CYCLE:
                log.append(step)
        if self.timed is None or activity is None:
            self.queue.submit(step)
        else:
            start = self.queue.mark()
            self.queue.submit(step)
            self.timed.append([activity, start, self.queue.mark(), size])
        if type(step) is LaunchCommand:
            counts["launches"] += 1

    def status(self, size: int, exact: bool) -> bytes:
        """The first `size` bytes or more of the status, once all steps are done. Unless it must be
        `exact`, its mirror will do."""
        self._waits += 1
        if self._busy or len(self._status) < size or exact > self._is_exact:
            self._status = self.queue.read(size) if exact else self.queue.glance(size)
            self._busy, self._is_exact = False, exact
        return self._status

    def wait(self, size: int, exact: bool) -> bytes | None:
        """`status`, unless no step has come since the last wait."""
        self._waits += 1
        return self.status(size, exact) if self._busy else None

    def throttle(self) -> bool:
        """Keeps the host near the device. Gives whether it has waited."""
        if self._unmarked < _STEPS_BETWEEN_MARKS:
            return False
        self._unmarked = 0
        self._marks.append(self.queue.mark())
        if len(self._marks) > 2:
            self.queue.wait_for(self._marks[0])
            self.queue.release(self._marks.pop(0))
        return True

    def repeat(
        self, turns: range, state: Callable[[], Hashable], poll: Callable[[], None]
    ) -> Iterator[int]:
        """The turns of a loop that ignores its index. Once the host's `state` recurs with no wait
        between, so will the steps: the turns that follow are replayed, and not given."""
        done, waits, log = 0, self._waits, list[Step]()
        if self.timed is None and len(turns) > _WATCHED_TURNS:
            seen: dict[Hashable, tuple[int, int]] = {}
            self._logs.append(log)
            while done < _WATCHED_TURNS and (now := state()) not in seen:
                seen[now] = done, len(log)
                yield turns[done]
                done += 1
            self._logs.pop()
            if done < _WATCHED_TURNS and waits == self._waits and len(log) <= _LONGEST_CYCLE:
                turn, step = seen[now]
                cycles = (len(turns) - done) // (done - turn)
                self._replay(log[step:], cycles, poll)
                done += cycles * (done - turn)
        yield from turns[done:]

    def _replay(self, cycle: Sequence[Step], times: int, poll: Callable[[], None]) -> None:
        if not cycle:
            return
        joined = min(max(1, _GRAPH_STEPS // len(cycle)), times // _FEWEST_REPLAYS)
        steps = list(cycle) * joined
        pays = joined and times * len(cycle) >= _FEWEST_RECORDED and not self._logs
        recording = self.queue.record(steps) if pays else None
        if recording is not None:
            self._recordings.append(recording)
            launches = sum(isinstance(step, LaunchCommand) for step in steps)
            for _ in range(times // joined):
                self._status, self._busy = b"", True
                recording.replay()
                count("launches", launches)
                self._unmarked += len(steps)
                poll()
            times %= joined
        for _ in range(times):
            for step in cycle:
                self.submit(step)
            poll()

    def close(self, spoilt: bool) -> None:
        """Ends all work. A `spoilt` status is cleared."""
        queue = self.queue
        queue.is_clear &= not spoilt
        if self._busy:
            halt(queue)
        if self.timed:
            self._report(self.timed)
        for mark in self._marks:
            queue.release(mark)
        for recording in self._recordings:
            recording.close()
        if not queue.is_clear:
            clear(queue)

    def _report(self, timed: list[list[Any]]) -> None:
        queue, lane = self.queue, timeline.Lane(self._driver.name, self.queue.name)
        last = queue.mark()
        queue.wait_for(last)
        now = timeline.now()
        for activity, start, end, size in timed:
            began = now - queue.between(start, last)
            timeline.span(lane, activity, began, began + queue.between(start, end), size)
            queue.release(start)
            queue.release(end)
        queue.release(last)
