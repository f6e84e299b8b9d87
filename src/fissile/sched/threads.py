"""The threads that workers borrow while they have work, and ways to stop a busy one."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeAlias

#: It is given a function to call when it is nearly done, after which its thread may be lent again.
Errand: TypeAlias = Callable[[Callable[[], None]], None]
_Mailbox: TypeAlias = SimpleQueue[tuple[str, Errand] | None]

#: In seconds: how long a thread with no work stays.
_LINGER = 1.0
_IDLE = "fissile idle"

_raise_in = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)


class Stopped(BaseException):
    """Raised inside a task that goes on computing after its run has been stopped."""


class Threads:
    def __init__(self) -> None:
        self._idle: list[_Mailbox] = []
        self._alive: dict[threading.Thread, _Mailbox] = {}

    def lend(self, name: str, errand: Errand) -> None:
        try:
            self._idle.pop().put((name, errand))
        except IndexError:
            mailbox: _Mailbox = SimpleQueue()
            mailbox.put((name, errand))
            thread = threading.Thread(target=self._serve, args=(mailbox,), daemon=True)
            self._alive = {each: box for each, box in self._alive.items() if each.is_alive()}
            self._alive[thread] = mailbox
            thread.start()

    def _serve(self, mailbox: _Mailbox) -> None:
        with suppress(Stopped):
            while (letter := self._receive(mailbox)) is not None:
                threading.current_thread().name = letter[0]
                letter[1](lambda: self._idle.append(mailbox))
                del letter
                threading.current_thread().name = _IDLE

    def _receive(self, mailbox: _Mailbox) -> tuple[str, Errand] | None:
        with suppress(Empty):
            return mailbox.get(timeout=_LINGER)
        with suppress(ValueError):  # it has just been lent, or its errand was stopped
            self._idle.remove(mailbox)
            return None
        with suppress(Empty):
            return mailbox.get(timeout=_LINGER)
        return None

    def close(self) -> None:
        """Waits for every thread to end. None may be lent meanwhile."""
        for mailbox in self._alive.values():
            mailbox.put(None)
        for thread in self._alive:
            if thread.is_alive():
                thread.join()


#: For work that is too brief to start threads for.
shared = Threads()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: shared._idle.clear())


def stop_kernels(thread: int) -> None:
    """Reaches the CPU call of a jitted function even where that has bypassed Python."""
    linkage = sys.modules.get("fissile.backends.cpu.linkage")
    if hasattr(linkage, "has_started") and linkage and linkage.has_started():
        linkage.runtime().cancel_thread(thread)


def stop_python(thread: int) -> None:
    """Raises `Stopped` in `thread`, as soon as it next runs Python code."""
    _raise_in(thread, Stopped)
