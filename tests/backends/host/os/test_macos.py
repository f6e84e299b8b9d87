"""Code is compiled for macOS on any machine, and may need only what macOS is known to have."""

import dataclasses
import pickle
import struct
import subprocess
import sys

import pytest

import fissile as fs
from fissile.backends.cpu import linkage, llvm, targets
from fissile.backends.cpu.emit import emit
from fissile.backends.host import abi
from support.plans import floats, main_plan

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="no POSIX")]

#: Each is in macOS's headers, and in its libSystem.
LIBSYSTEM = """
malloc free memcpy memset abort mmap munmap mprotect clock_gettime usleep sched_yield sigaction
sigfillset pthread_sigmask pthread_self pthread_create pthread_detach pthread_attr_init
pthread_attr_setstacksize pthread_attr_destroy pthread_mutex_init pthread_mutex_lock
pthread_mutex_unlock pthread_cond_init pthread_cond_wait pthread_cond_signal pthread_cond_broadcast
pthread_key_create pthread_getspecific pthread_setspecific pthread_get_stackaddr_np
pthread_get_stacksize_np
"""
RUNTIME = """
import pickle, sys
from fissile.backends.cpu.emit import emit
target = pickle.load(sys.stdin.buffer)
sys.platform = "darwin"
from fissile.backends.host.module import build
print(emit(build(), target))
"""


@pytest.fixture
def mac():
    features = {"triple": "arm64-apple-darwin", "processor": "apple-m1"}
    return dataclasses.replace(targets.named("aarch64"), **features)


def undefined_symbols(code):
    """Of a Mach-O object file, by their names in C."""
    magic, commands = struct.unpack_from("<I12xI", code)
    assert magic == 0xFEEDFACF
    place = 32
    for _ in range(commands):
        kind, size, table, count, names = struct.unpack_from("<5I", code, place)
        if kind == 2:  # LC_SYMTAB
            symbols = struct.iter_unpack("<IB11x", code[table : table + 16 * count])
            starts = [names + name + 1 for name, flags in symbols if flags == 1]
            return {code[start : code.index(0, start)].decode() for start in starts}
        place += size


def test_the_runtime_needs_only_libsystem_and_python(mac):
    text = subprocess.check_output([sys.executable, "-c", RUNTIME], input=pickle.dumps(mac))
    needed = undefined_symbols(llvm.object_code(text.decode(), mac))
    assert {"pthread_get_stacksize_np", "PyEval_SaveThread"} < needed
    given = {*LIBSYSTEM.split(), *abi.imports(), "fs_array_allocator"}
    assert not {name for name in needed - given if not name.startswith("Py")}


def sample(a):
    waves = fs.exp(a) * fs.sin(a) + fs.floor(a) % a.astype("float16")
    return fs.sort(a[0]), (waves @ a.T).sum(), fs.cumsum(a[a > 0.5])


def test_kernels_need_only_the_runtime(mac):
    module = main_plan(mac, sample, [floats(40, 40)]).module
    needed = undefined_symbols(llvm.object_code(emit(module, mac), mac))
    assert "fs_launch" in needed and needed <= {*linkage.runtime().symbols, "memcpy", "memset"}
