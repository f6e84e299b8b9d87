"""Write-once cells. They take no lock: each step that can race is one operation on a list."""

from __future__ import annotations

import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from fissile.ir.errors import Line, at_line

if TYPE_CHECKING:
    from fissile.tasks.coroutines import Task
    from fissile.tasks.scheduler import Scheduler

T = TypeVar("T")

EMPTY: Any = object()


class Failure:
    """What a cell holds in place of a value. If it dies unseen, it stops its scheduler."""

    __slots__ = ("_error", "_scheduler", "_traceback")

    def __init__(self, error: BaseException, scheduler: Scheduler | None = None) -> None:
        self._error, self._traceback, self._scheduler = error, error.__traceback__, scheduler
        if scheduler is not None:
            scheduler.unseen[id(self)] = error

    def seen(self) -> BaseException:
        """The error, without the frames of those who awaited it earlier."""
        if self._scheduler is not None:
            self._scheduler.unseen.pop(id(self), None)
        return self._error.with_traceback(self._traceback)

    def __del__(self) -> None:
        if self._scheduler is not None and id(self) in self._scheduler.unseen:
            self._scheduler.stop(self.seen())


class IVar(Generic[T]):
    """A cell that is written once. Awaiting it suspends the task until then, never the worker."""

    __module__ = "fissile.par"
    __slots__ = ("_vacant", "_value", "_waiters")

    def __init__(self) -> None:
        #: Emptying it wins the right to write.
        self._vacant = [None]
        self._value: Any = EMPTY
        self._waiters: list[Task] = []

    def put(self, value: T) -> None:
        """Fills it, from any thread, and resumes the tasks that wait for it."""
        try:
            self._vacant.pop()
        except IndexError:
            caller = sys._getframe(1)
            message = "an IVar takes one value, and this one has been given it by put or by spawn"
            line = Line(caller.f_code.co_filename, caller.f_lineno)
            raise ValueError(at_line(message, line)) from None
        self._fill(value)

    def done(self) -> bool:
        """Whether `await` would return, or raise, at once."""
        return self._value is not EMPTY

    def __await__(self) -> Generator[Any, None, T]:
        if self._value is EMPTY:
            yield self
        value = self._value
        if type(value) is Failure:
            raise value.seen()
        return value  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        state = "failed" if type(self._value) is Failure else "full" if self.done() else "empty"
        return f"<{state} IVar>"

    def _fill(self, value: Any) -> None:
        self._value = value
        waiters = self._waiters
        while waiters:
            try:
                task = waiters.pop()
            except IndexError:
                return
            task.resume()

    def _add_waiter(self, task: Task) -> None:
        self._waiters.append(task)
        if self._value is not EMPTY:  # the writer may have gone by
            self._fill(self._value)
