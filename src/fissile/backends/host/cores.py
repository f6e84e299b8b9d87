"""Counts the threads that keep a core busy outside the kernel pool, which uses only the rest."""

import ctypes
import os
import threading

_count = ctypes.c_int64()
# The pool's threads may read it while Python exits.
ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))(_count)
ADDRESS = ctypes.addressof(_count)

_threads: set[int] = set()
_lock = threading.RLock()


def occupy(busy: bool) -> bool:
    """Says whether the calling thread is one of them from now on. Gives what it was before."""
    thread = threading.get_ident()
    if (before := thread in _threads) != busy:
        with _lock:
            _threads.symmetric_difference_update((thread,))
            _count.value = len(_threads)
    return before


def _forget_other_threads() -> None:
    global _lock
    _lock = threading.RLock()
    _threads.intersection_update((threading.get_ident(),))
    _count.value = len(_threads)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
