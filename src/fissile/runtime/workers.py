"""Background threads. At exit their programs are cancelled, so that none outlives Python."""

import contextvars
import itertools
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable

from fissile.backends import exiting
from fissile.backends.cancellation import Cancellation

#: Calls beyond this many wait their turn. Some are spare, for calls that wait on a device.
MOST_AT_ONCE = min(32, (os.cpu_count() or 1) + 4)
#: In seconds: how long a thread with no work stays.
_LINGER = 1.0
#: In seconds: how long exit waits for cancelled jobs that may be in a device's queue.
_PATIENCE = 3.0

Job = tuple[Callable[[], object], Cancellation, contextvars.Context]


class _Workers:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.waiting: deque[Job] = deque()
        #: The threads that serve `waiting`, and how many of them have no job.
        self.serving = self.idle = 0
        #: Of each job that must end before Python does.
        self.unfinished: list[Cancellation] = []
        self.patience = math.inf


_workers = _Workers()
_numbers = itertools.count(1)


def submit(work: Callable[[], object], cancellation: Cancellation) -> None:
    """Starts `work` on a shared thread, after what was submitted before. It must not raise."""
    workers = _workers
    with workers.changed:
        if len(workers.waiting) >= workers.idle and workers.serving < MOST_AT_ONCE:
            name = f"fissile async {next(_numbers)}"
            threading.Thread(target=_serve, args=(workers,), name=name, daemon=True).start()
            workers.serving += 1
        workers.waiting.append((work, cancellation, contextvars.copy_context()))
        workers.unfinished.append(cancellation)
        workers.changed.notify_all()


def spawn(
    name: str, work: Callable[[], object], cancellation: Cancellation, obeys: bool = True
) -> threading.Thread:
    """Starts `work` on a thread of its own. Exit waits for it only if it `obeys` promptly."""
    job = work, cancellation, contextvars.copy_context()
    with _workers.changed:
        thread = threading.Thread(target=_run, args=(job, obeys), name=name, daemon=True)
        thread.start()
        if obeys:
            _workers.unfinished.append(cancellation)
    return thread


def expect_queues() -> None:
    """On a device, a cancelled job may wait for ever behind the call of a user's daemon thread."""
    _workers.patience = _PATIENCE


def _serve(workers: _Workers) -> None:
    while (job := _take(workers)) is not None:
        _run(job, counted=True)
        del job  # and with it, the call's inputs


def _take(workers: _Workers) -> Job | None:
    with workers.changed:
        workers.idle += 1
        found = workers.changed.wait_for(lambda: workers.waiting, _LINGER)
        workers.idle -= 1
        if not found:
            workers.serving -= 1
        return workers.waiting.popleft() if found else None


def _run(job: Job, counted: bool) -> None:
    (work, cancellation, variables), workers = job, _workers
    try:
        variables.run(work)
    finally:
        if counted:
            with workers.changed:
                workers.unfinished.remove(cancellation)
                if not workers.unfinished:
                    workers.changed.notify_all()


@exiting.first
def _stop() -> None:
    workers = _workers
    deadline = time.monotonic() + workers.patience
    while (unfinished := list(workers.unfinished)) and time.monotonic() < deadline:
        for cancellation in unfinished:
            cancellation.cancel()
        with workers.changed:
            workers.changed.wait_for(lambda: not workers.unfinished, _LINGER)


def _start_afresh() -> None:
    global _workers
    _workers = _Workers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
