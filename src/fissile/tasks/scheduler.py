"""Joins the workers of one run: hands out jobs, parks and wakes workers, and knows the end.

A parked worker has no thread. When all are parked and no future is expected, nothing can happen
any more, so the run has ended or is deadlocked, and no timer is needed to tell.
"""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

from fissile.backends import cancellation
from fissile.backends.host import cores
from fissile.runtime.contexts import Context
from fissile.runtime.threads import Threads
from fissile.tasks.coroutines import Task
from fissile.tasks.jobs import Job
from fissile.tasks.workers import Resource, Work, Worker

#: In seconds: how often stopping looks at the workers that are still busy.
_PATIENCE = 0.001
#: The system may give Ctrl-C to another thread, which does not end the main one's wait.
_SIGNAL_CHECK = 0.02
_SWITCH_WHILE_STOPPING = 2e-4
_UNWATCHED = nullcontext()


class Scheduler:
    def __init__(self, threads: Threads) -> None:
        self.lock = threading.RLock()
        self.resources: list[tuple[Resource, Sequence[Worker]]] = []
        self.workers: list[Worker] = []
        #: A worker of each context that is a resource, and of each that only a job has named.
        self.devices: dict[Context, Worker] = {}
        self.guests: dict[Context, Worker] = {}
        self.parked_hosts: list[Worker] = []
        #: Tasks made ready by other threads, and tasks that have let all other work go first.
        self.arrivals: deque[Task] = deque()
        self.postponed: deque[Task] = deque()
        self.suspended: dict[Task, None] = {}
        #: The errors that nobody has awaited yet.
        self.unseen: dict[int, BaseException] = {}
        self.expected: dict[object, Future[Any]] = {}
        self.waiting_jobs = self.taken_jobs = 0
        self.cancellation = cancellation.Cancellation()
        self.stopping = False
        self._causes: list[BaseException] = []
        self._threads = threads
        self._parked: set[Worker] = set()
        self._ended = threading.Lock()
        self._ended.acquire()

    @contextmanager
    def started(self, resources: Sequence[Resource]) -> Iterator[list[list[Worker]]]:
        """Gives the workers of each, which are parked, and stops the resources afterwards."""
        with ExitStack() as stack:
            crews = []
            for resource in resources:
                crews.append(list(resource.start()))
                stack.callback(resource.stop)
                self.add(resource, crews[-1])
            yield crews

    def add(self, resource: Resource, workers: Sequence[Worker]) -> None:
        with self.lock:
            self.resources.append((resource, workers))
            for worker in workers:
                if not isinstance(worker, Worker) or hasattr(worker, "scheduler"):
                    raise TypeError(f"{resource!r} must start new par.Workers, not {worker!r}")
                worker.scheduler = self
                if worker.context is not None and worker.context not in self.guests:
                    self.devices.setdefault(worker.context, worker)
                self.workers.append(worker)
                self._park(worker)

    def dismiss(self, guest: Context) -> None:
        """Drops the workers of `guest`, unless they have work. Needs the lock."""
        crew = [worker for worker in self.workers if worker.context is guest]
        if self._parked.issuperset(crew):
            del self.guests[guest]
            self._parked.difference_update(crew)
            self.workers = [worker for worker in self.workers if worker not in crew]
            self.resources = [each for each in self.resources if crew[0] not in each[1]]

    def submit(self, job: Job, report: Callable[[Any], None], home: Worker) -> None:
        """Queues `job` for `home`. Follow it with `deal`, under the same hold of the lock."""
        job.report = report
        home.backlog.add(job)
        self.waiting_jobs += 1

    def deal(self, first: Worker | None = None) -> None:
        """Wakes each parked worker that can take a job, with work in hand. Needs the lock."""
        for worker in self.workers if first is None else (first, *self.workers):
            if not self.waiting_jobs or self.stopping:
                return
            if worker in self._parked and self.hand(worker):
                self.wake(worker)

    def hand(self, worker: Worker) -> bool:
        """Finds work for a parked worker, which someone must then `wake` or `serve`."""
        worker.handed = self._look(worker)
        if worker.handed is not None:
            self._unpark(worker)
        return worker.handed is not None

    def wake(self, worker: Worker) -> None:
        try:
            self._threads.lend(worker.name, worker.serve)
        except RuntimeError as error:  # the system has no more threads
            self.stop(error)

    def wake_host(self) -> None:
        """For a task that has just become ready."""
        with self.lock:
            if self.parked_hosts and not self.stopping:
                worker = self.parked_hosts[0]
                self._unpark(worker)
                self.wake(worker)

    def next_or_park(self, worker: Worker, leave: Callable[[], None] | None) -> Work | None:
        with self.lock:
            # First, since tasks are pushed without the lock: it or the pusher must see the other.
            self._park(worker)
            work = self._look(worker) or (worker.tasks.pop() if worker.tasks else None)
            if work is not None:
                self._unpark(worker)
                return work
            worker.thread = None
            cores.occupy(False)
            if leave is not None:
                leave()
            self.end_if_idle()
        return None

    def _look(self, worker: Worker) -> Work | None:
        work = worker.look()
        if isinstance(work, Job):
            self.waiting_jobs -= 1
            self.taken_jobs += 1
        return work

    def _park(self, worker: Worker) -> None:
        self._parked.add(worker)
        if worker.runs_tasks:
            self.parked_hosts.append(worker)

    def _unpark(self, worker: Worker) -> None:
        self._parked.remove(worker)
        if worker.runs_tasks:
            self.parked_hosts.remove(worker)

    def expect(self, future: Future[Any], then: Callable[[], None]) -> None:
        """Calls `then` when `future` is done. Until that, idle workers are not a deadlock."""

        def arrive(_: object) -> None:
            with self.lock:
                then()
                del self.expected[arrive]
                self.end_if_idle()

        self.expected[arrive] = future
        future.add_done_callback(arrive)

    def end_if_idle(self) -> None:
        if len(self._parked) == len(self.workers) and not self.expected:
            self._end()

    def _end(self) -> None:
        self.stopping = True
        with suppress(RuntimeError):
            self._ended.release()

    def stop(self, cause: BaseException | None = None) -> None:
        """From anywhere, even a finaliser. The first cause stands."""
        self._causes.append(CancelledError() if cause is None else cause)
        self._end()
        self.cancellation.cancel()

    def forget(self) -> None:
        """Lets go of all work. Workers and tasks refer back to it, so only the collector would."""
        for each in (self.arrivals, self.postponed, self.suspended, self.unseen, self._causes):
            each.clear()
        for worker in self.workers:
            worker._forget()

    def rearm(self) -> bool:
        """After `complete` and `forget`: readies it for another run, unless it has been stopped."""
        with self.lock:
            self.stopping = self.cancellation.cancelled
            self._ended.acquire(blocking=False)
        return not self.stopping

    @property
    def cause(self) -> BaseException | None:
        """Why it was stopped, or else the first error that nobody has awaited."""
        return next(iter([*self._causes, *self.unseen.values()]), None)

    def complete(
        self, begin: Callable[[], None], hurry: Callable[[Worker], None] | None = None
    ) -> None:
        """Calls `begin`, and waits for the end, when no worker is busy any more.

        After a stop, `hurry` is called now and then with each that still is.
        """
        outer, was_busy, interval = cancellation.current(), cores.occupy(False), None
        try:
            with outer.watched(self.stop) if outer else _UNWATCHED:
                begin()
                while not self._ended.acquire(timeout=_SIGNAL_CHECK):
                    pass
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                # Stopping takes several turns with the GIL, and each busy task would delay each.
                interval = sys.getswitchinterval()
                sys.setswitchinterval(min(interval, _SWITCH_WHILE_STOPPING))
            self._causes.insert(0, error)
            self.stop(error)
        try:
            while busy := [each for each in self.workers if each.thread is not None]:
                for worker in busy:
                    if hurry is not None:
                        hurry(worker)
                time.sleep(_PATIENCE)
        finally:
            cores.occupy(was_busy)
            if interval is not None:  # Python keeps whole microseconds, and rounds down
                sys.setswitchinterval(interval + 1e-9)
