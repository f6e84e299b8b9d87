"""Runs a list of jobs on a list of contexts, from an ordinary call on any thread or in a task.

    def piece(lo, hi):
        def launch(context):
            return Launch([x[lo:hi]], partial(context.call, loaded[context]))
        return Job(device=launch, inputs=[x[lo:hi]])

    results = run_batch([piece(0, 50), piece(50, 100)], [first, second])

Afterwards `job.worker.context` says where each ran. The caller is one of the workers, and the
others borrow lingering threads, so a run of batches starts none.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from fissile.runtime.contexts import Context
from fissile.sched import threads
from fissile.sched.cells import EMPTY, Failure
from fissile.sched.jobs import Job
from fissile.sched.resources import Device
from fissile.sched.scheduler import Scheduler
from fissile.sched.workers import Resource, Worker


def run_batch(
    jobs: Sequence[Job],
    places: Sequence[Context | Resource],
    homes: Sequence[int] | None = None,
) -> list[Any]:
    """The value of each job, in order. It obeys the calling thread's `Cancellation`.

    A job waits for the place that `homes` gives by position, or else for the one that holds most
    of its inputs, and equals take turns. If jobs fail, the error is that of the first in the list,
    as if they had run in order, and later ones are cancelled. Nothing is running when it returns.
    """
    if not places:
        raise ValueError("the list of devices is empty: name at least one")
    scheduler = Scheduler(threads.shared)
    outcomes = _Outcomes(scheduler, len(jobs))

    def begin() -> None:
        with scheduler.lock:
            for number, job in enumerate(jobs):
                able = [crew[0] for crew in crews if crew and crew[0].accepts(job)]
                if not able:
                    raise ValueError(f"none of {list(places)} can run job {number}")
                home = _home(job, able) if homes is None else crews[homes[number]][0]
                scheduler.submit(job, partial(outcomes.report, number), home)
            # Each takes a job of its own before any may steal.
            own = [crew[0] for crew in crews if crew and crew[0].backlog.count]
            ready = [worker for worker in own if scheduler.hand(worker)]
            for worker in ready[1:]:
                scheduler.wake(worker)
            scheduler.deal()
            scheduler.end_if_idle()
        if ready:
            ready[0].serve()

    with scheduler.started([Device(p) if isinstance(p, Context) else p for p in places]) as crews:
        scheduler.complete(begin)
    error = scheduler.cause
    scheduler.forget()
    if error is not None:
        raise error
    if outcomes.settled < len(jobs):
        raise RuntimeError(f"none of {list(places)} took job {outcomes.settled}")
    return outcomes.values


def _home(job: Job, able: list[Worker]) -> Worker:
    return max(able, key=lambda worker: (job.held(worker.context), -worker.backlog.count))


class _Outcomes:
    def __init__(self, scheduler: Scheduler, count: int) -> None:
        self._scheduler = scheduler
        self.values: list[Any] = [EMPTY] * count
        #: So many at the start of the list have succeeded.
        self.settled = 0

    def report(self, number: int, outcome: Any) -> None:
        scheduler, values = self._scheduler, self.values
        with scheduler.lock:
            values[number] = outcome
            while self.settled < len(values) and (first := values[self.settled]) is not EMPTY:
                if type(first) is Failure:
                    return scheduler.stop(first.seen())
                self.settled += 1
