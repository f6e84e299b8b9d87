"""The pool of Python threads. Background calls, tasks and the pieces of fission all borrow here."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeAlias

from fissile.backends.host import cores

#: It is given a function to call when it is nearly done, after which its thread may be lent again.
Errand: TypeAlias = Callable[[Callable[[], None]], None]
_Mailbox: TypeAlias = SimpleQueue[tuple[str, Errand] | None]

#: In seconds: how long a thread with no work stays.
_LINGER = 1.0
_IDLE = "fissile idle"


class Stopped(BaseException):
    """Raised inside a task that goes on computing after its run has been stopped."""


class Threads:
    def __init__(self) -> None:
        self._idle: list[_Mailbox] = []
        self._started: dict[threading.Thread, _Mailbox] = {}

    def lend(self, name: str, errand: Errand) -> None:
        try:
            self._idle.pop().put((name, errand))
        except IndexError:
            self._start().put((name, errand))

    def _start(self) -> _Mailbox:
        for ended in [each for each in list(self._started) if each.ident and not each.is_alive()]:
            self._started.pop(ended, None)
        mailbox: _Mailbox = SimpleQueue()
        thread = threading.Thread(target=self._serve, args=(mailbox,), name=_IDLE, daemon=True)
        self._started[thread] = mailbox
        thread.start()
        return mailbox

    def _serve(self, mailbox: _Mailbox) -> None:
        with suppress(Stopped):
            while self._do(self._receive(mailbox), mailbox):
                pass
        cores.occupy(False)

    def _do(self, letter: tuple[str, Errand] | None, mailbox: _Mailbox) -> bool:
        """Whether the thread has been given back. An errand that was stopped does not do that."""
        if letter is None:
            return False
        thread, is_back = threading.current_thread(), False

        def give_back() -> None:
            nonlocal is_back
            is_back = True
            self._idle.append(mailbox)

        thread.name, errand = letter
        errand(give_back)
        thread.name = _IDLE
        return is_back

    def _receive(self, mailbox: _Mailbox) -> tuple[str, Errand] | None:
        with suppress(Empty):
            return mailbox.get(timeout=_LINGER)
        with suppress(ValueError):  # it has just been lent
            self._idle.remove(mailbox)
            return None
        return mailbox.get()

    def close(self) -> None:
        """Waits for every thread to end. None may be lent meanwhile."""
        started = self._started.copy()
        for mailbox in started.values():
            mailbox.put(None)
        for thread in started:
            if thread.is_alive():
                thread.join()


#: `par.run` has a pool of its own instead, since no thread may outlive it.
shared = Threads()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: shared._idle.clear())
