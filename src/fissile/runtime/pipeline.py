"""Passes items through stages in order. Each stage has a thread, so that neighbours overlap."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeAlias

from fissile.backends.cancellation import Cancellation
from fissile.runtime import workers

#: In seconds: how long stopping waits for a source that is in the middle of an item.
_SOURCE_PATIENCE = 1.0

Stage: TypeAlias = tuple[str, Callable[[Any], Any]]


class _End(NamedTuple):
    """Follows the last item, or stands for one that has failed."""

    error: BaseException | None = None


def convey(
    source: Iterator[Any],
    stages: Sequence[Stage],
    depth: int,
    reads_ahead: Callable[[], bool] = lambda: True,
    finish: Callable[[Any], Any] = lambda result: result,
) -> Generator[Any, None, None]:
    """What the stages make of each item. The first is done with one before the next is read.

    Nothing is read until a result is asked for, and then at most `depth` items beyond that one;
    or none, unless `reads_ahead()` once the first stage has had the first item. `finish` is a last
    stage, which runs only when its result is asked for.
    """
    stop, room = Cancellation(), threading.Semaphore(0)
    belts: list[SimpleQueue[Any]] = [SimpleQueue() for _ in stages]
    threads: list[threading.Thread] = []
    patience = _SOURCE_PATIENCE
    try:
        for place, (name, step) in enumerate(stages):
            if place:
                work = partial(_forward, belts[place - 1], step, belts[place], stop)
            else:
                open_up = lambda: room.release(depth) if reads_ahead() else None
                work = partial(_read, source, step, belts[0], stop, room, open_up)
            threads.append(workers.spawn(f"fissile {name}", work, stop, obeys=place > 0))
        del source, work
        for number in count():
            room.release()
            taken = [belts[-1].get()]
            if isinstance(taken[0], _End):
                break
            try:
                taken = [finish(taken.pop())]
            except Exception as error:
                _note(error, number)
                raise
            yield taken.pop()  # with no reference left here, the consumer alone decides its life
        if taken[0].error is not None:
            raise taken.pop().error
    except KeyboardInterrupt:
        patience = 0
        raise
    finally:
        stop.cancel()
        room.release()
        for thread in threads:
            # The garbage collector may close the generator on any thread.
            if threading.current_thread() not in threads:
                thread.join(patience if thread is threads[0] or not patience else None)


def _read(
    source: Iterator[Any],
    step: Callable[[Any], Any],
    out: SimpleQueue[Any],
    stop: Cancellation,
    room: threading.Semaphore,
    open_up: Callable[[], None],
) -> None:
    numbers = count()

    def taken() -> Any:
        if next(numbers) == 1:
            open_up()
        room.acquire()
        stop.check()
        return next(source, _End())

    try:
        with stop.obeyed():
            _work(taken, step, out, stop)
    finally:
        if isinstance(source, Generator):
            source.close()


def _forward(
    belt: SimpleQueue[Any], step: Callable[[Any], Any], out: SimpleQueue[Any], stop: Cancellation
) -> None:
    try:
        with stop.obeyed(), stop.watched(lambda: belt.put(_End())):
            _work(belt.get, step, out, stop)
    except Exception as cancelled:
        out.put(_End(cancelled))


def _work(
    take: Callable[[], Any], step: Callable[[Any], Any], out: SimpleQueue[Any], stop: Cancellation
) -> None:
    for number in count():
        try:
            item = take()
            stop.check()
            if isinstance(item, _End):
                return out.put(item)
            item = [step(item)]
            out.put(item.pop())
        except BaseException as error:
            _note(error, number)
            return out.put(_End(error))


def _note(error: BaseException, number: int) -> None:
    with suppress(Exception):  # a frozen exception takes no notes
        error.add_note(f"in item {number} of the stream")
