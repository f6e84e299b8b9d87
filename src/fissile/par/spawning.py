"""`run`, `spawn` and `fork`."""

from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable
from concurrent.futures import Future
from functools import partial
from types import CoroutineType, coroutine
from typing import Any, TypeAlias, TypeVar

from fissile.language.trace.scope import mistake
from fissile.language.tracing import is_tracing
from fissile.par.devices import Device
from fissile.runtime import devices
from fissile.tasks import running
from fissile.tasks.cells import IVar
from fissile.tasks.coroutines import Task, this_thread
from fissile.tasks.resources import Cores
from fissile.tasks.workers import Resource, Worker

T = TypeVar("T")
Body: TypeAlias = Awaitable[T] | Future[T] | Callable[[], Awaitable[T]] | Callable[[], T]


def run(main: Body[T], resources: Iterable[Resource] | None = None) -> T:
    """The result of the task `main`, once it and every task that it started have ended.

    An idle worker searches `resources` from left to right. The default is all the cores, and the
    default device if that is not the CPU.
    """
    body = _coroutine(main, "run")
    try:
        if is_tracing():
            raise mistake(TypeError, "par.run cannot be used in a function that is being traced")
        chosen = _resources(resources)
    except BaseException:
        body.close()
        raise
    result: T = running.run(body, chosen)
    return result


def spawn(body: Body[T]) -> IVar[T]:
    """Starts a task, and gives the cell that will hold its result or its exception.

    `body` is a coroutine or another awaitable, a `concurrent.futures.Future`, or a function.
    """
    cell: IVar[T] = IVar()
    cell._vacant.clear()
    _start(body, cell, "spawn")
    return cell


def fork(body: Body[Any]) -> None:
    """As `spawn`, for a task whose result nobody wants. Its exception fails `run` at once."""
    _start(body, None, "fork")


def _start(body: Any, cell: IVar[Any] | None, name: str) -> None:
    if type(body) is not CoroutineType:
        body = _coroutine(body, name)
    worker = this_thread.worker
    if worker is None or not worker.runs_tasks:
        body.close()
        worker = current_worker(name)
    worker.push(Task(body, cell, worker.scheduler))


def current_worker(name: str) -> Worker:
    worker = this_thread.worker
    if worker is None or not worker.runs_tasks:
        raise mistake(RuntimeError, f"par.{name} works only in a task: start one with par.run")
    return worker


def require_function(value: object, role: str) -> None:
    if not callable(value):
        raise mistake(TypeError, f"{role} must be a function, not a {type(value).__name__}")


def named_after(source: object, body: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
    """Profiles and deadlock reports then show the user's name, not that of our wrapper."""
    while isinstance(source, partial):
        source = source.func
    body.__name__ = str(getattr(source, "__name__", type(source).__name__))  # type: ignore[attr-defined]
    return body


def _coroutine(body: Any, name: str) -> Coroutine[Any, Any, Any]:
    if isinstance(body, Coroutine):
        return body
    if isinstance(body, Awaitable | Future) or callable(body):
        return named_after(body, _outcome(body))
    raise mistake(
        TypeError,
        f"par.{name} takes a coroutine or a function, not a {type(body).__name__}: "
        "define the function with `async def`, or pass `lambda: f(x)`",
    )


async def _outcome(body: Any) -> Any:
    if isinstance(body, Future):
        await _until_done(body)
        return body.result()
    value = body if isinstance(body, Awaitable) else body()
    return await value if value is body or isinstance(value, CoroutineType) else value


@coroutine
def _until_done(future: Future[Any]) -> Generator[Any, None, None]:
    yield future


def _resources(given: Any) -> list[Resource]:
    if given is None:
        device = devices.default()
        return [Cores()] if device is devices.CPU else [Cores(), Device(device)]
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not listed:
        raise mistake(ValueError, "`resources` is empty: give at least one, such as par.Cores()")
    for each in listed:
        if not isinstance(each, Resource):
            wanted = 'a resource, such as par.Cores() or par.Device("cuda:0")'
            raise mistake(TypeError, f"each of `resources` must be {wanted}, not {each!r}")
    return listed
