"""`Async`: a call that runs in the background."""

import sys
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, NamedTuple

from fissile.backends.cancellation import Cancellation
from fissile.runtime import workers
from fissile.runtime.contexts import Context


class Work(NamedTuple):
    run: Callable[[], Any]
    #: Whether it may assign into the caller's arrays.
    writes: bool = False


class Async(Future[Any]):
    """The result of `fs.run_async` or `submit`. It can be awaited, and cancelled while it runs."""

    __module__ = "fissile"

    # To `Future` it is pending until it is done, since a running one could not be cancelled.

    def __init__(self, context: Context, prepare: Callable[[], Work]) -> None:
        """`prepare` is called now, on this thread. Its errors are the future's, like the work's."""
        super().__init__()
        self._ticket = context.admit()
        self._cancellation = Cancellation()
        #: The thread that is doing the work, and a lock that it holds meanwhile.
        self._worker: int | None = None
        self._busy = threading.Lock()
        self._work: Work | None = None
        self.add_done_callback(Async._finish)
        try:
            with self._ticket.shown():
                self._work = prepare()
            workers.submit(self._perform, self._cancellation)
        except Exception as error:
            self.set_exception(error)
        except BaseException:
            self.cancel()
            raise

    def wait(self, timeout: float | None = None) -> Any:
        """The result, once there is one; the same as `result`."""
        return self.result(timeout)

    def poll(self) -> Any:
        """None while the call runs. After that it is the same as `result`."""
        return self.result() if self.done() else None

    def running(self) -> bool:
        return self._worker is not None and not self.done()

    def cancel(self) -> bool:
        """Stops the program, even in the middle of a kernel. False if it had already finished.

        If the program assigns into its arguments, this waits until it has stopped.
        """
        work = self._work
        self._cancellation.cancel()
        if work is not None and work.writes and self._worker != threading.get_ident():
            with self._busy:
                pass
        return super().cancel()

    def __await__(self) -> Generator[Any, None, Any]:
        """Outside an `asyncio` loop it yields itself, for a scheduler to resume when it is done."""
        if not self.done() and _in_asyncio():
            return (yield from sys.modules["asyncio"].wrap_future(self).__await__())
        while not self.done():
            yield self
        return self.result()

    def __repr__(self) -> str:
        return super().__repr__().replace("pending", "running" if self.running() else "pending")

    def _perform(self) -> None:
        report: Callable[[Any], None] = self.set_result
        with self._busy:
            self._worker = threading.get_ident()
            try:
                self._cancellation.check()
                with self._ticket.shown(), self._cancellation.obeyed():
                    outcome = self._work and self._work.run()
            except BaseException as error:
                report, outcome = self.set_exception, error
            self._work = self._worker = None
        with suppress(InvalidStateError):
            super().cancel() if self._cancellation.cancelled else report(outcome)
        self._ticket.give_back()

    def _finish(self: Any) -> None:
        """The first of the callbacks, so that a later one may close the context."""
        if self.cancelled():
            self.set_running_or_notify_cancel()  # wakes `concurrent.futures.wait`
        if self._worker is None:
            self._work = None
            self._ticket.give_back()


def _in_asyncio() -> bool:
    with suppress(KeyError, RuntimeError):
        return bool(sys.modules["asyncio"].get_running_loop())
    return False
