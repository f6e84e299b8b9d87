"""fissile in a process that has other things going on. Most tests run a script of their own."""

import copy
import os
import pickle
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import cloudpickle
import pytest

import fissile as fs
from support import standin

pytestmark = pytest.mark.slow
linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture
def run(tmp_path):
    """Runs a script, which must end well and quietly. Gives what it has printed."""

    def run(script, *args, environment=None):
        (path := tmp_path / "script.py").write_text(script)
        command = [sys.executable, "-Wignore::DeprecationWarning", path, *args]
        ended = subprocess.run(command, env=environment, capture_output=True, timeout=300)
        assert not ended.returncode and not ended.stderr, (ended.stdout + ended.stderr).decode()
        return ended.stdout.decode().strip()

    return run


POOLS = """
import multiprocessing, pickle, threading, time
import numpy as np, fissile as fs

@fs.jit(on="cpu")
def total(x):
    return x.sum() if x[0] >= 0 else x[len(x)]

def double(x):
    return x * 2

def keep_compiling(stop):
    while not stop.is_set():
        fs.jit(lambda x: x + time.time(), on="cpu")(1)

if __name__ == "__main__":
    xs = [np.arange(300_000) + k for k in range(2)]
    wanted = [total(x) for x in xs]
    assert pickle.loads(pickle.dumps(total)) is total
    threading.Thread(target=keep_compiling, args=[stop := threading.Event()]).start()
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            stop.set()
            assert pool.map(total, xs) == wanted
            doubled = fs.jit(double, on=fs.Context("cpu", threads=1), resident=True)
            assert np.array_equal(pool.apply(doubled, [fs.array(xs[0])]), xs[0] * 2)
            try:
                pool.apply(total, [-xs[1]])
            except IndexError as error:
                print(method, "script.py:7" in str(error))
"""


def test_multiprocessing_by_fork_and_by_spawn_on_the_cpu(run):
    assert run(POOLS) == "fork True\nspawn True"


def test_devices_and_contexts_are_pickled_by_what_they_stand_for(gpu):
    for device in fs.devices():
        assert pickle.loads(pickle.dumps(device)) is copy.deepcopy(device) is device
    with fs.Context(gpu, memory_limit=1 << 20) as context:
        with pickle.loads(pickle.dumps(context)) as twin:
            assert twin is not context and repr(twin) == repr(context)


def test_cloudpickle_takes_a_function_of_the_main_script_along(run):
    script = """
import cloudpickle, fissile as fs
RATE = 3

@fs.jit(on="reference", static="power")
def scaled(x, power=1):
    return x**power * RATE

print(cloudpickle.dumps(scaled).hex())
"""
    scaled = cloudpickle.loads(bytes.fromhex(run(script)))
    assert (scaled(2), scaled(2, power=3)) == (6, 24)


AFFINITY = """
import os
import numpy as np, fissile as fs

total, x = fs.jit(lambda x: fs.sum(x * x), on="cpu"), np.arange(10**6)

def new_threads():
    before = len(os.listdir("/proc/self/task"))
    assert total(x) == x @ x
    return len(os.listdir("/proc/self/task")) - before

allowed = os.sched_getaffinity(0)
os.sched_setaffinity(0, [min(allowed)])
print(new_threads())
"""


@linux
def test_a_process_that_is_pinned_to_one_cpu_starts_no_worker(run):
    assert run(AFFINITY) == "0"


SMALL_STACKS = """
import threading
import numpy as np, fissile as fs

x = np.random.default_rng(0).integers(0, 100, (300, 300))

def rows(x):
    return fs.map(lambda i: fs.sort(x[i] * 2)[3] + fs.cumsum(x[i])[-1], fs.arange(len(x)))

def work():
    got = fs.jit(lambda x: (rows(x), fs.cumsum(x.ravel()), x[x > 50]), on="cpu")(x)
    wanted = np.sort(x * 2)[:, 3] + x.sum(1), np.cumsum(x), x[x > 50]
    print(all(map(np.array_equal, got, wanted)))

threading.stack_size(128 << 10)
threading.Thread(target=work).start()
"""


def test_cpu_kernels_run_on_a_thread_with_a_small_stack(run):
    assert run(SMALL_STACKS) == "True"


IN_FLIGHT = """
import sys, threading, time
import numpy as np, fissile as fs
from fissile import par

def halve(x):
    return fs.map(lambda item: fs.while_loop(lambda s: s >= 0, lambda s: s / 2, item), x)

spin, x = fs.jit(halve, on=sys.argv[1]), np.ones(4)
kept = fs.jit(halve, on=sys.argv[1], resident=True)(-x)
frames = fs.stream(spin, [-x, x, x])
next(frames)
call = spin.submit(x)
threading.Thread(target=spin, args=[x], daemon=True).start()
threading.Thread(target=par.run, args=[lambda: spin(x)], daemon=True).start()
time.sleep(0.3)
print(call.done())
"""


@pytest.mark.parametrize("device", ["cpu", "opencl", "cuda"])
def test_python_exits_cleanly_with_endless_work_in_flight(run, request, device):
    if device != "cpu":
        request.getfixturevalue("stand_in" if device == "cuda" else device)
    environment = standin.environment() if device == "cuda" else None
    name = device if device == "cpu" else f"{device}:0"
    assert run(IN_FLIGHT, name, environment=environment) == "False"


BEHIND_A_DAEMON = """
import threading, time
import numpy as np, fissile as fs

@fs.jit(on="opencl:0")
def spin(x):
    return fs.map(lambda item: fs.while_loop(lambda s: s >= 0, lambda s: s / 2, item), x)

x = np.ones(4)
spin(-x)
threading.Thread(target=spin, args=[x], daemon=True).start()
time.sleep(0.5)
call = spin.submit(-x)
time.sleep(0.5)
print("leaving")
"""


def test_exit_gives_up_a_call_that_waits_behind_a_daemon_thread(run, opencl):
    assert run(BEHIND_A_DAEMON) == "leaving"


CALLING = """
import threading, time
import numpy as np, fissile as fs

double, x = fs.jit(lambda x: 2 * x, on="opencl:0"), np.ones(9999)
print(double(x)[0])

def keep_calling():
    while True:
        double(x)

for _ in range(3):
    threading.Thread(target=keep_calling, daemon=True).start()
time.sleep(0.05)
"""


def test_python_exits_cleanly_while_daemon_threads_call_opencl(run, opencl):
    assert [run(CALLING) for _ in range(5)] == ["2.0"] * 5


COMPILING = """
import atexit, threading, time

begun, ended, results = threading.Event(), [], []

@atexit.register  # before the import, so it runs after fissile's handlers
def last():
    had_ended = bool(ended)
    daemon.join()
    print(had_ended, *results)

import fissile as fs
from fissile.backends.cpu import llvm

def slowly(*args, optimise=llvm._optimise):
    begun.set()
    time.sleep(0.5)
    ended.append(optimise(*args))

def work():
    results.append(fs.jit(lambda x, new=len(results): x + new + 1 > 0, on="cpu")(1))

work()
llvm._optimise = slowly
daemon = threading.Thread(target=work, daemon=True)
daemon.start()
begun.wait()
"""


def test_exit_waits_for_a_cpu_compile_and_a_later_handler_can_join_its_thread(run):
    assert run(COMPILING) == "True True True"


PEERS = """
import sys
import numpy as np

x = np.arange(300_000) % 7

def fissile():
    import fissile as fs
    return fs.jit(lambda x: fs.sum(x * 2), on="cpu")(x), fs.run(fs.max(x * 0 + x.sum() * 2), "cpu")

def doubled_sum(x):
    return (x * 2).sum()

def numba():
    import numba
    return [numba.njit(doubled_sum)(x)]

def torch():
    import torch
    return [doubled_sum(torch.from_numpy(x))]

def jax():
    import jax
    return [jax.jit(doubled_sum)(x)]

for name in sys.argv[1:] * 2:
    assert all(result == 2 * x.sum() for result in globals()[name]()), name
"""


@pytest.mark.parametrize("order", ["fissile numba torch jax", "jax torch numba fissile"])
def test_the_cpu_shares_a_process_with_other_compilers(run, order):
    if missing := [name for name in order.split() if not find_spec(name)]:
        pytest.skip(f"it needs {' and '.join(missing)}")
    run(PEERS, *order.split(), environment=os.environ | {"JAX_PLATFORMS": "cpu"})


@linux
def test_a_short_soak_on_the_cpu(run):
    soak = Path(__file__).parents[2] / "benchmarks" / "soak.py"
    assert "stray threads: none" in run(soak.read_text(), "--seconds", "3")
