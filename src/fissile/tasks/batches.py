"""Runs a list of jobs on a list of contexts, from an ordinary call on any thread or in a task.

    def piece(lo, hi):
        def launch(context):
            return Launch([x[lo:hi]], partial(context.call, loaded[context]))
        return Job(device=launch, inputs=[x[lo:hi]])

    results = Batches().run([piece(0, 50), piece(50, 100)], [first, second])

Afterwards `job.worker.context` says where each ran. The caller is one of the workers, and the
others borrow lingering threads, so a run of batches starts none.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from fissile.runtime import threads
from fissile.runtime.bounded_cache import BoundedCache
from fissile.runtime.contexts import Context
from fissile.tasks.cells import EMPTY, Failure
from fissile.tasks.jobs import Job
from fissile.tasks.resources import OnContext
from fissile.tasks.scheduler import Scheduler
from fissile.tasks.workers import Worker


class Batches:
    """Keeps the workers of a batch that has succeeded for the next on the same contexts."""

    def __init__(self) -> None:
        self._idle: BoundedCache[list[_Team]] = BoundedCache(16)

    def run(
        self, jobs: Sequence[Job], contexts: Sequence[Context], homes: Sequence[int] | None = None
    ) -> list[Any]:
        """The value of each job, in order. It obeys the calling thread's `Cancellation`.

        A job waits for the context that `homes` gives by position, or else for the one that holds
        most of its inputs, and equals take turns. If jobs fail, the error is that of the first in
        the list, as if they had run in order, and later ones are cancelled. Nothing is running when
        it returns.
        """
        idle = self._idle.find(tuple(contexts), list)
        try:
            team = idle.pop()
        except IndexError:
            team = _Team(contexts)
        values = team.run(jobs, homes)
        if team.scheduler.rearm():
            idle.append(team)
        return values


class _Team:
    def __init__(self, contexts: Sequence[Context]) -> None:
        if not contexts:
            raise ValueError("the list of devices is empty: name at least one")
        self.scheduler, self._contexts = Scheduler(threads.shared), list(contexts)
        #: One worker of each context.
        self._leaders: list[Worker] = []
        for device in map(OnContext, contexts):
            crew = list(device.start())
            self.scheduler.add(device, crew)
            self._leaders.append(crew[0])

    def run(self, jobs: Sequence[Job], homes: Sequence[int] | None) -> list[Any]:
        scheduler, outcomes = self.scheduler, _Outcomes(self.scheduler, len(jobs))
        scheduler.complete(partial(self._begin, jobs, homes, outcomes))
        error = scheduler.cause
        scheduler.forget()
        if error is not None:
            raise error
        if outcomes.settled < len(jobs):
            raise RuntimeError(f"none of {self._contexts} took job {outcomes.settled}")
        return outcomes.values

    def _begin(self, jobs: Sequence[Job], homes: Sequence[int] | None, outcomes: _Outcomes) -> None:
        scheduler, ready = self.scheduler, []
        with scheduler.lock:
            for number, job in enumerate(jobs):
                home = self._home(job, number) if homes is None else self._leaders[homes[number]]
                scheduler.submit(job, partial(outcomes.report, number), home)
            # Each takes a job of its own before any may steal.
            for worker in self._leaders:
                if worker.backlog.count and scheduler.hand(worker):
                    ready.append(worker)
            for worker in ready[1:]:
                scheduler.wake(worker)
            scheduler.deal()
            scheduler.end_if_idle()
        if ready:
            ready[0].serve()

    def _home(self, job: Job, number: int) -> Worker:
        able = [worker for worker in self._leaders if worker.accepts(job)]
        if not able:
            raise ValueError(f"none of {self._contexts} can run job {number}")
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
