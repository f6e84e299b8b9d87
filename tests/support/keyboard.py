"""Ctrl-C, as a user presses it."""

import os
import signal
import sys
import threading
from contextlib import contextmanager

_PATIENCE = 5


def ctrl_c():
    if sys.platform == "win32":  # where `os.kill` would end the process
        signal.raise_signal(signal.SIGINT)
    else:
        os.kill(os.getpid(), signal.SIGINT)


@contextmanager
def ctrl_c_after(seconds):
    """And again if nothing happens: Python discards one that lands in a finaliser."""
    begun, ended = threading.Event(), threading.Event()

    def press():
        begun.wait()  # on a busy machine, starting this thread may take that long
        delay = seconds
        while not ended.wait(delay):
            ctrl_c()
            delay = _PATIENCE

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    finger = threading.Thread(target=press)
    finger.start()
    try:
        begun.set()
        yield
    finally:
        ended.set()
        finger.join()
        signal.signal(signal.SIGINT, before)
