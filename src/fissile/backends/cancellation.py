"""Stopping programs from another thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self


class _Thread(threading.local):
    current: "Cancellation | None" = None


_thread = _Thread()


def current() -> "Cancellation | None":
    """What the programs that this thread runs must obey."""
    return _thread.current


class Cancellation:
    """Once cancelled, it ends each program that a thread runs inside `with cancellation.obeyed()`.

    Any number of threads may obey one. Their calls raise `concurrent.futures.CancelledError`.
    """

    def __init__(self) -> None:
        self.cancelled = False
        self._lock = threading.RLock()
        self._actions: list[Callable[[], None]] = []

    def cancel(self) -> None:
        with self._lock:
            if not self.cancelled:
                self.cancelled = True
                for action in self._actions:
                    action()

    def check(self) -> None:
        if self.cancelled:
            from concurrent.futures import CancelledError

            raise CancelledError

    @contextmanager
    def watched(self, action: Callable[[], None]) -> Iterator[None]:
        """If it is cancelled during the block, the thread that does so calls `action`."""
        with self._lock:
            self.check()
            self._actions.append(action)
        try:
            yield
        finally:
            with self._lock:
                self._actions.remove(action)

    @contextmanager
    def obeyed(self) -> Iterator[Self]:
        outer, _thread.current = _thread.current, self
        try:
            yield self
        finally:
            _thread.current = outer


#: For a call that no other thread can reach.
NEVER = Cancellation()
