"""`run_acc` and `hybrid`: array programs as jobs."""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from types import CoroutineType, FunctionType
from typing import Any

from fissile.api.running import deliver, refuse_under_trace
from fissile.diagnostics import timeline
from fissile.distribute import overflow
from fissile.distribute.targets import resolve
from fissile.language.interop.data import Array
from fissile.language.trace.scope import mistake, user_line
from fissile.language.tracing import Trace, close
from fissile.par.spawning import current_worker, named_after, require_function
from fissile.runtime import devices
from fissile.runtime.contexts import Context
from fissile.tasks.jobs import DeviceWork, Job
from fissile.tasks.running import offer
from fissile.tasks.scheduler import Scheduler


def run_acc(x: Any, on: object = None, resident: bool = False) -> Coroutine[Any, Any, Any]:
    """As `fs.run`, to be awaited in a task, whose worker takes other tasks meanwhile.

    The default for `on` is the first device among the resources, or else the CPU. With "any", it
    goes to whichever of them is idle first, and of those to the one that holds most of its inputs.
    """
    refuse_under_trace("par.run_acc")
    anywhere = isinstance(on, str) and on == "any"
    context = None if on is None or anywhere else resolve(on)
    traced, activity = close(x), timeline.Activity("task", "run_acc", user_line())
    launch = partial(_launch, traced, partial(deliver, traced.nest, resident))

    async def submit() -> Any:
        worker = current_worker("run_acc")
        scheduler = worker.scheduler
        job = Job(device=launch, inputs=traced.hidden, activity=activity)
        if not (anywhere and scheduler.devices):
            job.on = _among(scheduler, on, context)
            if _cores_can_serve(scheduler, job.on):
                job = Job(cpu=partial(_run_whole, launch, job.on), activity=activity)
        return await offer(job, worker)

    return named_after(run_acc, submit())


def hybrid(
    cpu: Callable[[], Any], device: Callable[[], Any], convert: Callable[[Any], Any] | None = None
) -> Coroutine[Any, Any, Any]:
    """One job in two forms, to be awaited in a task. Whichever side is idle first calls its own.

    `cpu()` gives the result. `device()` gives an `Acc` or a nest of them, which is run on the
    device that called it; `convert` maps what that gives to the type of the CPU form's result.
    """
    require_function(cpu, "the `cpu` of par.hybrid")
    require_function(device, "the `device` of par.hybrid")
    if convert is not None:
        require_function(convert, "the `convert` of par.hybrid")
    line = user_line()

    def launch(context: Context) -> DeviceWork:
        traced = close(_plain(device()))

        def finish(results: list[Any]) -> Any:
            value = deliver(traced.nest, False, results)
            return value if convert is None else convert(value)

        return _launch(traced, finish, context)

    async def submit() -> Any:
        activity = timeline.Activity("task", "hybrid", line)
        job = Job(cpu, launch, _captured_arrays(device), activity=activity)
        return _plain(await offer(job, current_worker("hybrid")))

    return named_after(hybrid, submit())


def _plain(value: Any) -> Any:
    if isinstance(value, CoroutineType):
        value.close()
        raise mistake(TypeError, "the forms of par.hybrid cannot wait: leave out `async`")
    return value


def _launch(traced: Trace, finish: Callable[[list[Any]], Any], context: Context) -> DeviceWork:
    return DeviceWork(traced.hidden, partial(overflow.run, context, traced.program), finish)


def _run_whole(launch: Callable[[Context], DeviceWork], context: Context) -> Any:
    args, compute, finish = launch(context)
    return finish(compute(list(args)))


def _among(scheduler: Scheduler, on: object, context: Context | None) -> Context:
    """A device's name stands for the context that the resources have on it, if they have one."""
    if context is None:
        return next(iter(scheduler.devices), None) or resolve(devices.CPU)
    if isinstance(on, Context) or context in scheduler.devices:
        return context
    return next((each for each in scheduler.devices if each.device is context.device), context)


def _cores_can_serve(scheduler: Scheduler, context: Context) -> bool:
    """A worker of its own for the CPU would be one more than there are cores."""
    if context.has_own_memory or context in scheduler.devices:
        return False
    return sum(worker.runs_tasks for worker in scheduler.workers) > 1


def _captured_arrays(form: Any) -> list[Any]:
    """What a device form is likely to read. It cannot be called to find out, as it may not run."""
    values: list[Any] = []
    while isinstance(form, partial):
        values += [*form.args, *form.keywords.values()]
        form = form.func
    if isinstance(form, FunctionType):
        values += form.__defaults__ or ()
        values += [form.__globals__.get(name) for name in form.__code__.co_names]
        for cell in form.__closure__ or ():
            with suppress(ValueError):  # the variable has no value yet
                values.append(cell.cell_contents)
    return list({value._contents: None for value in values if isinstance(value, Array)})
