"""The events of the timeline over a stretch of time, and their totals."""

import threading
from typing import NamedTuple, Self

from fissile.diagnostics import timeline
from fissile.diagnostics.timeline import Activity, Event
from fissile.ir.errors import Line

#: Names that never repeat would otherwise grow the table without end.
_MOST_ROWS = 10_000


class Row(NamedTuple):
    """The totals of one kernel, copy or other activity on one device."""

    device: str
    kind: str
    name: str
    line: Line | None
    method: str
    calls: int
    seconds: float
    #: Of the arrays that were read and written.
    bytes: int

    @property
    def bandwidth(self) -> float:
        """In bytes a second."""
        return self.bytes / self.seconds if self.seconds else 0.0


class Recording:
    """It listens while it is open, and keeps the first `limit` events."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        #: Calls, nanoseconds and bytes.
        self._totals: dict[tuple[str, Activity], list[int]] = {}
        # Reentrant, since the collector may run a finaliser that reports.
        self._lock = threading.RLock()
        self._start: int | None = None
        self._end: int | None = None
        self._events: list[Event] = []
        #: Events that are in the totals, but past the timeline's limit.
        self.dropped = 0

    def __enter__(self) -> Self:
        if self._start is not None:
            raise RuntimeError("a profile records once: call fs.profile() for a new one")
        self._start = timeline.now()
        timeline.listen(self._add)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            timeline.stop_listening(self._add)
        finally:
            self._end = timeline.now()

    def _add(self, event: Event) -> None:
        assert self._start is not None
        if event.start < self._start:  # another thread had begun it
            return
        key = event.lane.device, event.activity
        with self._lock:
            if key not in self._totals and len(self._totals) >= _MOST_ROWS:
                key = key[0], Activity(key[1].kind, "others")
                event = event._replace(activity=key[1])
            totals = self._totals.setdefault(key, [0, 0, 0])
            totals[0] += 1
            totals[1] += 0 if event.end is None else event.end - event.start
            totals[2] += event.bytes
            if len(self._events) < self._limit:
                self._events.append(event)
            else:
                self.dropped += 1

    @property
    def seconds(self) -> float:
        """How long it was open, or has been so far."""
        return 0.0 if self._start is None else ((self._end or timeline.now()) - self._start) / 1e9

    @property
    def rows(self) -> list[Row]:
        """The longest first."""
        with self._lock:
            rows = [
                Row(device, *activity, calls, time / 1e9, size)
                for (device, activity), (calls, time, size) in self._totals.copy().items()
            ]
        return sorted(rows, key=lambda row: -row.seconds)

    @property
    def kernels(self) -> list[Row]:
        return [row for row in self.rows if row.kind == "kernel"]

    @property
    def copies(self) -> list[Row]:
        return [row for row in self.rows if row.kind == "copy"]

    @property
    def events(self) -> list[Event]:
        """In order, each before those inside it. Times are nanoseconds since the profile began."""
        origin = self._start or 0
        events = [
            each._replace(start=each.start - origin, end=each.end and each.end - origin)
            for each in self._events.copy()
        ]
        return sorted(events, key=lambda each: (each.start, -(each.end or 0)))
