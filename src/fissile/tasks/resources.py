"""The resources that come with fissile: CPU cores, and devices."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fissile.backends.host.os import resources
from fissile.ir.contents import Contents
from fissile.runtime.contexts import Context, positive
from fissile.tasks.jobs import Backlog, Job
from fissile.tasks.workers import Resource, Work, Worker

#: One to upload, one to compute and one to download.
_LANES = 3


class Cores(Resource):
    """`count` workers for tasks and CPU forms; by default one for each core of this process."""

    __module__ = "fissile.par"

    def __init__(self, count: int | None = None) -> None:
        self.count = None if count is None else positive("count", count)

    def start(self) -> Iterator[Worker]:
        for number in range(self.count or resources.threads()):
            yield Worker(f"core {number}")

    def __repr__(self) -> str:
        return f"Cores({self.count or ''})"


class OnContext(Resource):
    """The workers that run array programs on one context."""

    def __init__(self, context: Context) -> None:
        self.context = context

    def start(self) -> Iterator[Worker]:
        self.context.admit().give_back()
        if not self.context.has_own_memory:
            yield _Runner(self.context.device.name, self.context)
            return
        station = _Station()
        for number in range(_LANES):
            yield _Lane(self.context, station, number)

    def __repr__(self) -> str:
        return f"Device({self.context.device.name!r})"


class _Runner(Worker):
    """Runs device forms on a context. As it stands it is for one that needs no copies."""

    runs_tasks = False
    context: Context

    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name)
        self.context = context

    def accepts(self, job: Job) -> bool:
        is_open = job.on is None and self.context not in self.scheduler.guests
        return job.device is not None and (is_open or job.on is self.context)

    def perform(self, job: Job) -> Any:
        assert job.device is not None
        args, compute, finish = job.device(self.context)
        self.scheduler.cancellation.check()
        return finish(compute(list(args)))


class _Station:
    """What the lanes of one device share. The scheduler's lock guards the counts."""

    def __init__(self) -> None:
        self.backlog = Backlog()
        self.turn = threading.Lock()
        #: Whether a job has been taken that has yet to get its turn.
        self.loading = False
        self.computing = 0
        #: How many jobs were taken, by any worker, while it computed its last one.
        self.pace: float = math.inf


class _Lane(_Runner):
    """Takes a job through all its steps. The lanes of a device are each at a different one."""

    uses_core = False

    def __init__(self, context: Context, station: _Station, number: int) -> None:
        super().__init__(f"{context.device.name} lane {number}", context)
        self.backlog, self._station = station.backlog, station

    def wants(self, job: Job) -> bool:
        """A job taken early is lost to the others, so they must have enough to outlast two."""
        station, scheduler = self._station, self.scheduler
        if not self.accepts(job):
            return False
        if not station.computing or scheduler.waiting_jobs > 2 * (station.pace + 1):
            return True
        others = (each for each in scheduler.workers if each.backlog is not self.backlog)
        return not any(each.accepts(job) for each in others)

    def look(self) -> Work | None:
        if self._station.loading:
            return None
        work = super().look()
        self._station.loading = work is not None
        return work

    def perform(self, job: Job) -> Any:
        assert job.device is not None
        station, computing = self._station, False
        try:
            launch = job.device(self.context)
            args = self._uploaded(launch.args)
            with station.turn:
                self.scheduler.cancellation.check()
                computing, taken = True, self.scheduler.taken_jobs
                self._advance(loaded=True, computing=1)
                results = launch.compute(args)
                station.pace = self.scheduler.taken_jobs - taken
            del args
        finally:
            self._advance(loaded=not computing, computing=-computing)
        return launch.finish(results)

    def _advance(self, loaded: bool, computing: int) -> None:
        station = self._station
        with self.scheduler.lock:
            station.loading &= not loaded
            station.computing += computing
            self.scheduler.deal()

    def _forget(self) -> None:
        super()._forget()
        self._station.pace = math.inf

    def _uploaded(self, args: Sequence[Any]) -> list[Any]:
        arrays = {id(x): x for x in args if isinstance(x, np.ndarray | Contents) and x.ndim}
        staged = {key: self.context.stage(array) for key, array in arrays.items()}
        return [staged.get(id(arg), arg) for arg in args]
