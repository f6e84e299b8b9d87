"""What runs on a Dask worker. It compiles each program for the worker's own default device."""

import pickle
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fissile.backends.cancellation import Cancellation
from fissile.distribute import overflow
from fissile.ir.array.serialise import deserialise
from fissile.ir.contents import Contents
from fissile.ir.errors import SiteFailed
from fissile.runtime.bounded_cache import BoundedCache
from fissile.runtime.contexts import Context

#: In seconds: how often a worker looks whether its piece is still wanted.
_PATIENCE = 0.02

_programs: BoundedCache[Any] = BoundedCache(512)


class Summary(NamedTuple):
    """All that the client hears of a task."""

    #: Each scalar result, or the shape of an array.
    results: tuple[Any, ...] = ()
    #: The number of the site at which a check failed, and the values that it recorded.
    failure: tuple[int, list[Any]] | None = None


@cache
def _context(threads: int) -> Context:
    return Context(threads=threads)


def _loaded(code: bytes, fast_math: bool, threads: int) -> Any:
    """`code` comes from the cluster's client, as any task does."""
    program, context = deserialise(pickle.loads(code)), _context(threads)
    return partial(overflow.call, context, program, fast_math, context.load(program, fast_math))


def piece(code: bytes, fast_math: bool, picks: bytes, *args: Any) -> tuple[Any, ...]:
    """A `Summary`, then each result. Where `picks` is not 0, the argument is that item of a tuple.

    A failed check is no exception here: it would fail on every worker, and fill their logs.
    """
    from distributed import get_worker

    worker = get_worker()
    key = code, fast_math, worker.state.nthreads
    call = _programs.find(key, partial(_loaded, *key))
    given = [arg[pick] if pick else arg for arg, pick in zip(args, np.frombuffer(picks, np.int32))]
    try:
        with _while_wanted(worker):
            results = call([_native(arg) if isinstance(arg, np.ndarray) else arg for arg in given])
    except SiteFailed as failure:
        return (Summary(failure=(failure.position, list(failure.values))),)
    # On the host, where Dask can move and spill them.
    results = [each.read() if isinstance(each, Contents) else each for each in results]
    return Summary(tuple([each.shape if each.ndim else each for each in results])), *results


@contextmanager
def _while_wanted(worker: Any) -> Iterator[None]:
    """Dask only marks a running task that nobody wants any more. This stops its program."""
    from distributed import Reschedule

    key, cancellation, is_running = worker.get_current_task(), Cancellation(), True

    def watch() -> None:
        if is_running and getattr(worker.state.tasks.get(key), "state", None) in (
            None,
            "cancelled",
        ):
            cancellation.cancel()
        elif is_running:
            worker.loop.call_later(_PATIENCE, watch)

    worker.loop.add_callback(watch)
    try:
        with cancellation.obeyed():
            yield
    except CancelledError:
        raise Reschedule from None  # it runs again if it has come to be wanted after all
    finally:
        is_running = False


def _native(data: NDArray[Any]) -> NDArray[Any]:
    return np.require(np.asarray(data), data.dtype.newbyteorder("="), "A")


def held(data: NDArray[Any]) -> NDArray[Any]:
    """Data comes as a task, because Dask can run that again if its worker dies."""
    return data
