"""Tasks: coroutines that a worker runs from one wait to the next."""

from __future__ import annotations

import os
import threading
from collections.abc import Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from fissile.diagnostics import timeline
from fissile.ir.errors import Line
from fissile.tasks.cells import Failure, IVar

if TYPE_CHECKING:
    from fissile.tasks.scheduler import Scheduler
    from fissile.tasks.workers import Worker

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class _Thread(threading.local):
    worker: Worker | None = None


this_thread = _Thread()


class Task:
    __slots__ = ("cell", "coroutine", "scheduler", "variables")

    def __init__(
        self, coroutine: Coroutine[Any, Any, Any], cell: IVar[Any] | None, scheduler: Scheduler
    ) -> None:
        """Without a `cell` for its outcome, its failure is the scheduler's."""
        self.coroutine, self.cell, self.scheduler = coroutine, cell, scheduler
        self.variables = copy_context()

    def run(self, worker: Worker) -> None:
        """Until it waits or ends."""
        start = timeline.now() if timeline.listeners else 0
        try:
            try:
                awaited = self.variables.run(self.coroutine.send, None)
                while not (awaited is None or isinstance(awaited, (IVar, Future))):
                    message = f"a task cannot await {awaited!r}, which is for another event loop"
                    awaited = self.variables.run(self.coroutine.throw, TypeError(message))
            finally:
                if start:
                    timeline.span(worker.lane, self.activity, start, timeline.now())
        except StopIteration as end:
            if self.cell is not None:
                self.cell._fill(end.value)
        except BaseException as error:
            self._fail(error)
        else:
            self._wait(awaited)

    def _fail(self, error: BaseException) -> None:
        if self.cell is None or not isinstance(error, Exception):
            self.scheduler.stop(error)
        else:
            self.cell._fill(Failure(error, self.scheduler))
        # The traceback keeps the task alive, and must not keep the failure from dying unseen.
        self.cell = None

    def _wait(self, awaited: IVar[Any] | Future[Any] | None) -> None:
        scheduler = self.scheduler
        if isinstance(awaited, IVar):
            scheduler.suspended[self] = None
            awaited._add_waiter(self)
        elif awaited is None:
            scheduler.postponed.append(self)
        else:
            scheduler.suspended[self] = None
            scheduler.expect(awaited, self.resume)

    def resume(self) -> None:
        """Makes it ready, on the worker that has what it waited for if that runs tasks."""
        scheduler, worker = self.scheduler, this_thread.worker
        if scheduler.stopping:
            return
        if worker is not None and worker.runs_tasks and worker.scheduler is scheduler:
            scheduler.suspended.pop(self)
            worker.tasks.append(self)
            if scheduler.parked_hosts:
                scheduler.wake_host()
        else:
            with scheduler.lock:
                scheduler.suspended.pop(self, None)
                scheduler.arrivals.append(self)
                scheduler.wake_host()

    def cancel(self) -> None:
        """Runs its `finally` blocks. Their errors give way to the one that stopped the run."""
        with suppress(Exception):
            self.variables.run(self.coroutine.close)
        if self.cell is not None and not self.cell.done():
            self.cell._fill(Failure(CancelledError()))

    @property
    def activity(self) -> timeline.Activity:
        code = getattr(self.coroutine, "cr_code", None)
        name = getattr(self.coroutine, "__name__", type(self.coroutine).__name__)
        is_users = code is not None and not code.co_filename.startswith(_PACKAGE)
        line = Line(code.co_filename, code.co_firstlineno) if code and is_users else None
        return timeline.Activity("task", name, line)

    def waits_at(self) -> Line | None:
        """The innermost of the user's lines at which it is suspended."""
        line = None
        coroutine: Any = self.coroutine
        while (frame := getattr(coroutine, "cr_frame", None)) is not None:
            if not frame.f_code.co_filename.startswith(_PACKAGE):
                line = Line(frame.f_code.co_filename, frame.f_lineno)
            coroutine = coroutine.cr_await
        return line
