"""Ways to stop a thread that is busy with a task."""

import ctypes
import sys
import threading
from traceback import walk_stack
from typing import Any

from fissile.runtime.threads import Stopped

#: They obey a cancellation, and keep counts that an exception from nowhere would spoil.
_STOP_BY_THEMSELVES = ("fissile.tasks", "fissile.runtime")

_raise_in = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)


def stop_kernels(thread: int) -> None:
    """Reaches the CPU call of a jitted function even where that has bypassed Python."""
    linkage: Any = sys.modules.get("fissile.backends.cpu.linkage")
    if hasattr(linkage, "has_started") and linkage.has_started():
        linkage.runtime().cancel_thread(thread)


def stop_python(thread: int) -> bool:
    """Raises `Stopped` in `thread` when it next runs Python code, unless this is a bad moment."""
    frame = sys._current_frames().get(thread)
    if frame is None or frame.f_globals.get("__package__") in _STOP_BY_THEMSELVES:
        return False
    # Until a new thread runs, Python 3.11 gives it its maker's id, and so its maker's exception.
    if any(each.f_code is threading.Thread.start.__code__ for each, _ in walk_stack(frame)):
        return False
    _raise_in(thread, Stopped)
    return True
