"""Shows how far a long compile has got, on one line of a terminal or a notebook.

    with progress.watched("heat"):
        ...
        progress.report("optimising", done, total)

The stages report as they go, so no thread is needed. The line is wiped at the end.
"""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

#: In seconds: how long a compile stays silent, and the least time between two lines.
QUIET, _INTERVAL = 2.0, 0.1
#: A compile that begins this soon after a trace has ended is part of the same wait.
_GAP = 0.25


class _Watch(threading.local):
    is_open, name = False, ""
    began = due = traced = float("-inf")
    #: The length of the line on show.
    width = 0


_watch = _Watch()


@contextmanager
def watched(traced: str | None = None) -> Iterator[None]:
    """Around the trace of the function so named, or a compile. An inner one changes nothing."""
    if _watch.is_open:
        yield
        return
    try:
        now, _watch.is_open = time.monotonic(), True
        if traced or now - _watch.traced > _GAP:
            _watch.began, _watch.name = now, traced or "a program"
        _watch.due = _watch.began + QUIET
        yield
    finally:
        _watch.is_open, _watch.traced = False, time.monotonic() if traced else float("-inf")
        if _watch.width:
            _show("")


def report(stage: str, done: int, total: int | None = None) -> None:
    if not _watch.is_open or (now := time.monotonic()) < _watch.due:
        return
    _watch.due = now + _INTERVAL
    count = f"{done:,}" if total is None else f"{done:,} of {total:,}"
    _show(f"fissile: compiling {_watch.name}, {now - _watch.began:.0f} s, {stage}: {count}")


def _show(text: str) -> None:
    stream = sys.stderr
    with suppress(AttributeError, OSError, ValueError):  # it may be missing or closed
        if stream.isatty() or type(stream).__module__.startswith("ipykernel"):
            text = text[:79]  # a line that wraps cannot be wiped
            stream.write(f"\r{text:{_watch.width}}" + "\r" * (not text))
            stream.flush()
            _watch.width = len(text)
