"""Ctrl-C, as a user presses it."""

import os
import signal
import threading
from contextlib import contextmanager

_PATIENCE = 5


@contextmanager
def ctrl_c_after(seconds):
    """And again if nothing happens: Python discards one that lands in a finaliser."""
    ended = threading.Event()

    def press():
        delay = seconds
        while not ended.wait(delay):
            os.kill(os.getpid(), signal.SIGINT)
            delay = _PATIENCE

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    finger = threading.Thread(target=press)
    finger.start()
    try:
        yield
    finally:
        ended.set()
        finger.join()
        signal.signal(signal.SIGINT, before)
