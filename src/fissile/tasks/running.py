"""Runs a coroutine, with the tasks and jobs that it starts, on a list of resources."""

import time
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from fissile.ir.errors import at_line
from fissile.runtime import threads
from fissile.runtime.contexts import Context
from fissile.tasks import stopping
from fissile.tasks.cells import IVar
from fissile.tasks.coroutines import Task
from fissile.tasks.jobs import Job
from fissile.tasks.resources import OnContext
from fissile.tasks.scheduler import Scheduler
from fissile.tasks.workers import Resource, Worker

#: In seconds: how long a task may go on computing after Ctrl-C, and after another's error.
_GRACE_AFTER_INTERRUPT, _GRACE_AFTER_ERROR = 0.02, 1.0
_MOST_LISTED = 10


class _Clerk(Worker):
    """Runs the tasks where no resource does. It leaves jobs to whoever else can do them."""

    uses_core = False

    def accepts(self, job: Job) -> bool:
        others = (each for each in self.scheduler.workers if each is not self)
        return super().accepts(job) and not any(each.accepts(job) for each in others)


class _Main(Task):
    """Its failure ends the run at once."""

    __slots__ = ()

    def _fail(self, error: BaseException) -> None:
        self.scheduler.stop(error)


def run(coroutine: Coroutine[Any, Any, Any], resources: Sequence[Resource]) -> Any:
    """Its result, once every task has ended. No thread outlives the call."""
    own_threads, result = threads.Threads(), IVar[Any]()
    scheduler = Scheduler(own_threads)
    scheduler.arrivals.append(_Main(coroutine, result, scheduler))
    try:
        with scheduler.started(resources):
            if not scheduler.parked_hosts:
                scheduler.add(Resource(), [_Clerk("host")])
            scheduler.complete(scheduler.wake_host, _hurrier(scheduler))
            own_threads.close()
            error = scheduler.cause
            if error is None and scheduler.suspended:
                error = RuntimeError(_deadlock(scheduler))
    finally:
        _cancel_the_rest(scheduler)
    if error is not None:
        raise error
    return result._value


def offer(job: Job, worker: Worker) -> IVar[Any]:
    """Queues `job`, from a task on `worker`. The cell gets its outcome."""
    scheduler, cell = worker.scheduler, IVar[Any]()
    with scheduler.lock:
        if job.on is not None:
            home = scheduler.devices.get(job.on) or _guest(scheduler, job.on)
        else:
            holders = scheduler.devices.values() if job.device and job.inputs else ()
            home = max((worker, *holders), key=lambda each: job.held(each.context))
        scheduler.submit(job, cell._fill, home)
        scheduler.deal(first=home)
    return cell


def _guest(scheduler: Scheduler, context: Context) -> Worker:
    """A worker for a context that is not among the resources. It takes only what names it."""
    if context not in scheduler.guests:
        for closed in [each for each in scheduler.guests if each.closed]:
            scheduler.dismiss(closed)
        device = OnContext(context)
        workers = list(device.start())
        scheduler.guests[context] = workers[0]
        scheduler.add(device, workers)
    return scheduler.guests[context]


def _hurrier(scheduler: Scheduler) -> Callable[[Worker], None]:
    deadlines: dict[Worker, float] = {}

    def hurry(worker: Worker) -> None:
        now, interrupted = time.monotonic(), isinstance(scheduler.cause, KeyboardInterrupt)
        grace = _GRACE_AFTER_INTERRUPT if interrupted else _GRACE_AFTER_ERROR
        if (thread := worker.thread) is None:
            return
        stopping.stop_kernels(thread)
        if now > deadlines.setdefault(worker, now + grace) and stopping.stop_python(thread):
            deadlines[worker] = now + _GRACE_AFTER_ERROR  # for its `finally` blocks

    return hurry


def _cancel_the_rest(scheduler: Scheduler) -> None:
    scheduler.stop()
    for future in list(scheduler.expected.values()):
        future.cancel()
    tasks = [*scheduler.arrivals, *scheduler.postponed, *scheduler.suspended]
    for worker in scheduler.workers:
        tasks += [*worker.tasks, *([worker.handed] if isinstance(worker.handed, Task) else [])]
    scheduler.forget()
    while tasks:
        tasks.pop().cancel()


def _deadlock(scheduler: Scheduler) -> str:
    found = Counter((task.activity.name, task.waits_at()) for task in scheduler.suspended)
    places = {at_line(*place): count for place, count in found.items()}
    listed = [f"{count} x {place}" if count > 1 else place for place, count in places.items()]
    if len(listed) > _MOST_LISTED:
        listed[_MOST_LISTED:] = [f"and tasks at {len(listed) - _MOST_LISTED} other places"]
    cause = (
        "a job that no resource takes" if scheduler.waiting_jobs else "an IVar that none can fill"
    )
    return "\n".join([f"deadlock: every task that is left waits for {cause}", *listed])
