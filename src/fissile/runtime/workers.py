"""Background work. At exit its programs are cancelled, so that none outlives Python."""

import contextvars
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from fissile.backends import exiting
from fissile.backends.cancellation import Cancellation
from fissile.runtime import threads

#: Calls beyond this many wait their turn. Some are spare, for calls that wait on a device.
MOST_AT_ONCE = min(32, (os.cpu_count() or 1) + 4)
#: In seconds: how often exit cancels again, for jobs that have been submitted meanwhile.
_RETRY = 1.0
#: In seconds: how long exit waits for cancelled jobs that may be in a device's queue.
_PATIENCE = 3.0

Job = tuple[Callable[[], object], Cancellation, contextvars.Context]


class _Workers:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.waiting: deque[Job] = deque()
        #: The threads that have been borrowed to serve `waiting`.
        self.serving = 0
        #: Of each job that must end before Python does.
        self.unfinished: list[Cancellation] = []
        self.patience = math.inf


_workers = _Workers()


def submit(work: Callable[[], object], cancellation: Cancellation) -> None:
    """Starts `work` on a shared thread, after what was submitted before. It must not raise."""
    workers = _workers
    with workers.changed:
        if workers.serving < MOST_AT_ONCE:
            threads.shared.lend("fissile async", partial(_serve, workers))
            workers.serving += 1
        workers.waiting.append((work, cancellation, contextvars.copy_context()))
        workers.unfinished.append(cancellation)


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


def _serve(workers: _Workers, give_back: Callable[[], None]) -> None:
    while True:
        with workers.changed:
            if not workers.waiting:
                workers.serving -= 1
                return give_back()
            job = workers.waiting.popleft()
        _run(job, counted=True)
        del job  # and with it, the call's inputs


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
            workers.changed.wait_for(lambda: not workers.unfinished, _RETRY)


def _start_afresh() -> None:
    global _workers
    _workers = _Workers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
