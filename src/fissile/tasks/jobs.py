"""Jobs: work that runs to its end without waiting, on a core or on a device."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextvars import copy_context
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from fissile.diagnostics import timeline
from fissile.runtime.contexts import Context
from fissile.tasks.cells import Failure

if TYPE_CHECKING:
    from fissile.tasks.workers import Worker

#: How many jobs at the end of a queue are compared, so that taking one costs a constant.
_WINDOW = 64
_UNNAMED = timeline.Activity("task", "job")


def _unchanged(results: Any) -> Any:
    return results


class DeviceWork(NamedTuple):
    """A job's work on one context, in the three steps that a device overlaps."""

    #: As a context takes them. The arrays are uploaded, and must not be assigned into.
    args: Sequence[Any]
    #: From those, uploaded, to results. A device runs one at a time.
    compute: Callable[[list[Any]], Any]
    #: From the results to the job's value. Downloads belong here.
    finish: Callable[[Any], Any] = _unchanged


class Job:
    """Exactly one of its forms is called, once: `cpu()` by a core, `device(context)` by a device.

    It waits where most bytes of its `inputs` are, and an idle worker may steal it from there. With
    `on`, only that context's workers may take its device form.
    """

    __module__ = "fissile.par"

    #: Set by `Scheduler.submit`. It gets the value, or a `Failure`.
    report: Callable[[Any], None]

    def __init__(
        self,
        cpu: Callable[[], Any] | None = None,
        device: Callable[[Context], DeviceWork] | None = None,
        inputs: Sequence[Any] = (),
        on: Context | None = None,
        activity: timeline.Activity = _UNNAMED,
    ) -> None:
        self.cpu, self.device, self.inputs, self.on = cpu, device, inputs, on
        self.activity = activity
        self.variables = copy_context()
        #: Who has taken it.
        self.worker: Worker | None = None

    @property
    def kind(self) -> Hashable:
        """A worker accepts all the jobs of one kind, or none."""
        return self.cpu is None, self.device is None, self.on

    def held(self, context: Context | None) -> int:
        """The bytes of its inputs that `context` has already."""
        return 0 if context is None else sum(map(context.holds, self.inputs))

    def suits(self, thief: Worker, owner: Worker) -> bool:
        """Whether it is worth stealing. It is asked under the scheduler's lock."""
        return True

    def run(self, worker: Worker) -> None:
        self.worker, start = worker, timeline.now()
        try:
            outcome = self.variables.run(worker.perform, self)
        except Exception as error:
            outcome = Failure(error)
        finally:
            timeline.span(worker.lane, self.activity, start, timeline.now())
        report = self.report
        del self.report
        report(outcome)


class Backlog:
    """The jobs that wait for one worker or device. The scheduler's lock guards it."""

    def __init__(self) -> None:
        self.count = 0
        #: So many of them have inputs, and so may suit one taker better than another.
        self._anchored = 0
        self._queues: dict[Hashable, deque[Job]] = {}

    def add(self, job: Job) -> None:
        self._queues.setdefault(job.kind, deque()).append(job)
        self.count += 1
        self._anchored += len(job.inputs) > 0

    def clear(self) -> None:
        self._queues.clear()
        self.count = self._anchored = 0

    def take(self, taker: Worker, owner: Worker) -> Job | None:
        """The job that saves most bytes of copying, and of those the oldest, or for a thief the
        newest. Jobs that no other worker could do go first."""
        queue = None
        for each in self._queues.values():
            if taker.wants(each[0]) and (queue is None or _rarity(each[0]) > _rarity(queue[0])):
                queue = each
        if queue is None:
            return None
        stealing = taker is not owner
        loser, place = owner.context if stealing else None, 0
        if self._anchored and (taker.context or loser):
            jobs = islice(reversed(queue) if stealing else queue, _WINDOW)
            savings = [job.held(taker.context) - job.held(loser) for job in jobs]
            place = savings.index(max(savings))
        place = -1 - place if stealing else place
        job = queue[place]
        if stealing and not job.suits(taker, owner):
            return None
        del queue[place]
        if not queue:
            del self._queues[job.kind]
        self.count -= 1
        self._anchored -= len(job.inputs) > 0
        return job


def _rarity(job: Job) -> tuple[bool, bool]:
    return job.on is not None, job.cpu is None
