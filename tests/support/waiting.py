"""Waiting for another thread, process or device."""

import time

#: In seconds. Only a test that is about to fail waits so long.
PATIENCE = 60


def until(holds):
    """Polls `holds`, and fails at the deadline."""
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, f"waited in vain for {PATIENCE} s"
        time.sleep(0.001)
