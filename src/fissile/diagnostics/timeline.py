"""Spans and instants on lanes, for whichever profiles are open. Any thread may report.

    with timeline.timed(timeline.here("tasks"), Activity("task", name, line)):
        ...
    if timeline.listeners:      # on a hot path: one test is then all that it costs
        timeline.instant(timeline.here("tasks"), Activity("steal", "steal"), victim=3)
        timeline.span(Lane("cuda:0", "stream 1"), Activity("copy", "upload"), start, end, nbytes)

Times are nanoseconds of `now()`. Keywords are details of the one event: numbers or short strings.
A back end that learns its times late, as from a GPU's events, also registers with `follow`.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import CodeType
from typing import NamedTuple, TypeAlias

from fissile.diagnostics import debug, units
from fissile.ir.errors import Line

#: The clock that native code reads too.
now: Callable[[], int] = time.perf_counter_ns

Detail: TypeAlias = int | float | str


class Lane(NamedTuple):
    """A stream or a thread. Lanes are grouped by device."""

    device: str
    name: str


class Activity(NamedTuple):
    """What an event is an instance of. A profile's table has a row for each, on each device."""

    #: "kernel", "copy", "call", "foreign", "trace", "compile", "task", "steal", or a new word.
    kind: str
    name: str
    line: Line | None = None
    #: How it is done, in words.
    method: str = ""


class Event(NamedTuple):
    lane: Lane
    activity: Activity
    start: int
    #: None for an instant.
    end: int | None
    #: Read and written.
    bytes: int
    details: Mapping[str, Detail]


Listener: TypeAlias = Callable[[Event], None]
Source: TypeAlias = Callable[[bool], None]

#: Empty unless events are wanted. It is replaced, never changed, so read it through the module.
listeners: tuple[Listener, ...] = ()
_sources: list[Source] = []
_lock = threading.RLock()


def here(device: str = "host") -> Lane:
    """The lane of the calling thread."""
    return Lane(device, threading.current_thread().name)


def of_foreign(function: object, line: Line | None) -> Activity:
    """A host call goes by the name of what it calls."""
    return Activity("foreign", getattr(function, "callee_name", "foreign"), line)


def of_function(kind: str, function: object) -> Activity:
    """An activity that is named after one of the user's functions, and has its line."""
    code = getattr(function, "__code__", None)
    line = Line(code.co_filename, code.co_firstlineno) if isinstance(code, CodeType) else None
    return Activity(kind, str(getattr(function, "__name__", type(function).__name__)), line)


def span(
    lane: Lane, activity: Activity, start: int, end: int, bytes: int = 0, **details: Detail
) -> None:
    for listener in listeners:
        listener(Event(lane, activity, start, end, bytes, details))


def instant(lane: Lane, activity: Activity, **details: Detail) -> None:
    for listener in listeners:
        listener(Event(lane, activity, now(), None, 0, details))


@contextmanager
def timed(lane: Lane, activity: Activity, bytes: int = 0, **details: Detail) -> Iterator[None]:
    """A span around the block, even if that raises."""
    start = now()
    try:
        yield
    finally:
        span(lane, activity, start, now(), bytes, **details)


def follow(source: Source) -> None:
    """Calls `source(wanted)` now, and just before each profile starts or ends.

    It must report the events that it still holds, and go on timing only if they are `wanted`.
    """
    with _lock:
        _sources.append(source)
        source(bool(listeners))


def unfollow(source: Source) -> None:
    """For a source that is closing. It is called once more, to report what it holds."""
    with _lock:
        if source in _sources:
            _sources.remove(source)
            source(False)


def listen(listener: Listener) -> None:
    with _lock:
        _change((*listeners, listener))


def stop_listening(listener: Listener) -> None:
    with _lock:
        _change(tuple(each for each in listeners if each != listener))


def _change(new: tuple[Listener, ...]) -> None:
    global listeners
    try:
        for source in tuple(_sources):
            source(bool(new))
    finally:
        listeners = new


def _log(event: Event) -> None:
    lane, activity = event.lane, event.activity
    facts = [] if event.end is None else [units.duration((event.end - event.start) / 1e9)]
    facts += [units.size(event.bytes)] if event.bytes else []
    facts += [f"{name}={value}" for name, value in event.details.items()]
    what = activity.kind if activity.name == activity.kind else f"{activity.kind} {activity.name}"
    place = f" at {activity.line}" if activity.line else ""
    debug.exec("[%s, %s] %s%s: %s", lane.device, lane.name, what, place, ", ".join(facts))


def _start_afresh() -> None:
    """A forked child is no part of its parent's profiles, whose locks it may have inherited."""
    global listeners, _lock
    listeners, _lock = (_log,) if debug.exec else (), threading.RLock()


_start_afresh()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
