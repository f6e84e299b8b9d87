"""FISSILE_GUARD turns each misuse of memory into the end of the process."""

import os
import signal
import subprocess
import sys

import pytest

#: Each misuse happens in a child, on a result of 1,024 or 1,017 `int32` or on a fenced argument.
_PROGRAM = """
import ctypes, os, numpy as np, fissile as fs
from fissile.backends.cpu.guard_pages import fenced

def word(address):
    return ctypes.c_int32.from_address(address)

def freed(n, write_at=None):
    x = double(np.ones(n, np.int32))
    if write_at is not None:
        word(x.ctypes.data + 4 * write_at).value = 0
    return x.ctypes.data

double = fs.jit(lambda x: 2 * x, on="cpu")
result = double(np.ones(1024, np.int32))
ending, starting = (fenced(result[:7], at_end, writeable=False) for at_end in (True, False))
for misuse in (
    lambda: (word(result.ctypes.data + 4092).value, freed(1017, 1016), ending.sum()),  # none
    lambda: word(result.ctypes.data + 4096).value,
    lambda: word(result.ctypes.data - 4).value,
    lambda: word(freed(1024)).value,
    lambda: word(ending.ctypes.data + 28).value,
    lambda: word(starting.ctypes.data - 4).value,
    lambda: ending.fill(0),
    lambda: freed(1017, 1017),
):
    if not os.fork():
        misuse()
        os._exit(0)
    print(-os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the signals differ")
def test_each_misuse_is_caught():
    guarded = os.environ | {"FISSILE_GUARD": "1"}
    printed = subprocess.check_output([sys.executable, "-c", _PROGRAM], env=guarded)
    assert list(map(int, printed.split())) == [0, *[signal.SIGSEGV] * 6, signal.SIGABRT]
