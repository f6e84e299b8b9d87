"""Workers, each with its own queues, and resources, which supply workers and find them work."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

from fissile.backends.host import cores
from fissile.diagnostics import debug, timeline
from fissile.runtime.contexts import Context
from fissile.tasks.coroutines import Task, this_thread
from fissile.tasks.jobs import Backlog, Job

if TYPE_CHECKING:
    from fissile.tasks.scheduler import Scheduler

Work: TypeAlias = Task | Job

#: A worker runs tasks before jobs until this many wait, so that devices have some to steal.
_JOBS_ON_OFFER = 256
#: With more tasks than this in its deque, a worker runs one for each that it adds.
_MOST_READY = 10_000
#: A thief takes one task, and one more for each so many that there are, up to a limit.
_TASKS_FOR_EACH_EXTRA, _MOST_EXTRA = 16, 64
_STEAL = timeline.Activity("steal", "steal")


class Worker:
    """Does one thing at a time. As it stands it is a core: it runs tasks and CPU forms."""

    __module__ = "fissile.par"

    runs_tasks = True
    #: Whether the kernel pool must leave it a core while it works.
    uses_core = True
    #: Where it runs device forms.
    context: Context | None = None
    scheduler: Scheduler

    def __init__(self, name: str) -> None:
        self.name = name
        self.lane = timeline.Lane("tasks", name)
        #: It takes the newest, and thieves the oldest. Only taking another's needs the lock.
        self.tasks: deque[Task] = deque()
        self.backlog = Backlog()
        #: What was found for it while it was parked.
        self.handed: Work | None = None
        #: None while it is parked.
        self.thread: int | None = None
        self._relieving = False

    def accepts(self, job: Job) -> bool:
        """Whether it can do `job`. The answer may depend only on which forms that has."""
        return job.cpu is not None

    def wants(self, job: Job) -> bool:
        """Whether it would take `job` now."""
        return self.accepts(job)

    def perform(self, job: Job) -> Any:
        """The value of a job that it has accepted."""
        assert job.cpu is not None
        return job.cpu()

    def steal(self, victim: Worker) -> Work | None:
        """Takes work that waits for `victim`, if there is any that it can do."""
        if victim.backlog is self.backlog:
            return None
        work: Work | None = self._steal_tasks(victim) if victim.tasks and self.runs_tasks else None
        if work is None and victim.backlog.count:
            work = victim.backlog.take(self, victim)
        if work is not None and (timeline.listeners or debug.sched):
            name = work.activity.name
            timeline.instant(self.lane, _STEAL, victim=victim.name, task=name)
            debug.sched("%s steals %s from %s", self.name, name, victim.name)
        return work

    def _steal_tasks(self, victim: Worker) -> Task | None:
        first = None
        with suppress(IndexError):
            first = victim.tasks.popleft()
            for _ in range(min(len(victim.tasks) // _TASKS_FOR_EACH_EXTRA, _MOST_EXTRA)):
                self.tasks.append(victim.tasks.popleft())
        return first

    def look(self) -> Work | None:
        """Takes its next work, other than from its own deque. The scheduler's lock is held."""
        scheduler = self.scheduler
        if self.runs_tasks and scheduler.arrivals:
            return scheduler.arrivals.popleft()
        if self.backlog.count and (job := self.backlog.take(self, self)):
            return job
        for resource, workers in scheduler.resources:
            if (work := resource.find(self, workers)) is not None:
                return work
        if self.runs_tasks and scheduler.postponed:
            return scheduler.postponed.popleft()
        return None

    def push(self, task: Task) -> None:
        """Adds a new task, from its own thread."""
        tasks = self.tasks
        tasks.append(task)
        if self.scheduler.parked_hosts:
            self.scheduler.wake_host()
        if len(tasks) > _MOST_READY and not self._relieving:
            self._relieve()

    def _relieve(self) -> None:
        """A task that spawns in a loop cannot be suspended, and would otherwise fill the memory."""
        self.scheduler.cancellation.check()
        self._relieving = True
        try:
            with suppress(IndexError):
                self.tasks.popleft().run(self)
        finally:
            self._relieving = False

    def serve(self, leave: Callable[[], None] | None = None) -> None:
        """Works on this thread until it parks. `leave` is called then, under the lock."""
        scheduler, thread = self.scheduler, threading.get_ident()
        outer, this_thread.worker, self.thread = this_thread.worker, self, thread
        was_busy = cores.occupy(self.uses_core)
        try:
            with scheduler.cancellation.obeyed():
                self._work(leave)
        except BaseException as error:
            scheduler.stop(error)
        finally:
            if scheduler.stopping and self.thread == thread:
                self.thread = None
            this_thread.worker = outer
            cores.occupy(was_busy)

    def _work(self, leave: Callable[[], None] | None) -> None:
        scheduler, tasks, backlog = self.scheduler, self.tasks, self.backlog
        work: Work | None
        while not scheduler.stopping:
            if self.handed is not None:
                work, self.handed = self.handed, None
            elif tasks and (backlog.count < _JOBS_ON_OFFER or not self.uses_core):
                try:
                    work = tasks.pop()
                except IndexError:
                    continue
            elif (work := scheduler.next_or_park(self, leave)) is None:
                return
            work.run(self)
            del work  # and with it the cell, whose failure may be waiting to die unseen

    def _forget(self) -> None:
        """Lets go of whatever a run has left with it."""
        self.handed = None
        self.tasks.clear()
        self.backlog.clear()

    def __repr__(self) -> str:
        return f"<Worker {self.name}>"


class Resource:
    """A start-up action and a way to look for work. Subclass it to make your own."""

    __module__ = "fissile.par"

    def start(self) -> Iterable[Worker]:
        """New workers for one run."""
        return ()

    def find(self, idle: Worker, workers: Sequence[Worker]) -> Work | None:
        """Work for `idle`, which may be any resource's, from the `workers` that `start` gave.

        It is called under the scheduler's lock, on any thread, and must not wait.
        """
        # Each begins after itself, so that thieves spread over their victims.
        after = workers.index(idle) + 1 if idle in workers else 0
        for victim in (*workers[after:], *workers[:after]):
            if (victim.tasks or victim.backlog.count) and (work := idle.steal(victim)):
                return work
        return None

    def stop(self) -> None:
        """Called when a run that started it has ended, however it did."""
