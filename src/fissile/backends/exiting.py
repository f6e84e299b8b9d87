"""Keeps Python from ending while a daemon thread is in a library that would then crash.

A compiler crashes if its globals are destroyed under it, and PyOpenCL aborts if a call returns to
a Python that has ended. So exit waits for the calls that have begun, and holds new ones back for
long enough that Python stops their threads.
"""

import atexit
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

#: In seconds. It must end, since a later exit handler may be waiting for the thread.
_PAUSE = 1.0

#: For each call that has begun: how many seconds exit waits for it.
_calls: dict[object, float] = {}
#: The thread that runs the exit handlers, and the time until which it holds others back.
_leaver, _quiet_until = 0, -math.inf


@contextmanager
def awaited(patience: float = math.inf) -> Iterator[None]:
    """Around a call of such a library. If it may never return, exit needs a finite `patience`."""
    key = object()
    try:
        _calls[key] = patience  # first, so that exit either sees it or is seen
        if _leaver not in (0, threading.get_ident()) and time.monotonic() < _quiet_until:
            del _calls[key]
            time.sleep(_PAUSE)
            _calls[key] = patience
        yield
    finally:
        _calls.pop(key, None)


@atexit.register
def _wait() -> None:
    global _leaver, _quiet_until
    start, _quiet_until, _leaver = time.monotonic(), math.inf, threading.get_ident()
    while time.monotonic() - start < max(_calls.copy().values(), default=0):
        time.sleep(_PAUSE / 500)
    _quiet_until = time.monotonic() + _PAUSE


#: Registers an exit handler that runs before calls are held back, as later ones run earlier.
first = atexit.register

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_calls.clear)
