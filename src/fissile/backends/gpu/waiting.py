"""Waiting for a device. A driver's own waits would not see Ctrl-C."""

import time
from collections.abc import Callable

#: A wait sleeps for a share of its length so far, so that it ends little later than the work, but
#: never for more seconds than this.
_NAP_SHARE, _LONGEST_NAP = 1 / 50, 1e-3


def wait_until(done: Callable[[], bool], spin: float) -> None:
    """It asks without a pause for the first `spin` seconds."""
    start = time.perf_counter()
    while not done():
        if (waited := time.perf_counter() - start) > spin:
            time.sleep(min(waited * _NAP_SHARE, _LONGEST_NAP))
