import pytest

import fissile as fs
from fissile.runtime.contexts import resolve
from support import native_driver


@pytest.fixture
def cost(gpu):
    """Calls a compiled function. Gives its result, its launches, and its waits for the device."""

    def measure(compiled, *args):
        compiled(*args)
        before = fs.stats()["launches"]
        with native_driver.watched(resolve(gpu)) as calls:
            result = compiled(*args)
        return result, fs.stats()["launches"] - before, native_driver.waits(calls)

    return measure
