"""Finding OpenCL's devices, and saying what to do when they cannot serve."""

import dataclasses
import os
import signal
import subprocess
import sys
from concurrent.futures import CancelledError, ThreadPoolExecutor
from textwrap import dedent

import numpy as np
import pytest

import fissile as fs
from fissile.runtime import devices
from support.devices import oclgrind
from support.waiting import until

REFUSED = """
    try:
        fs.Context("opencl:0")
    except ValueError as error:
        print(error)
"""


def output(code, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "FISSILE_DEVICE"} | variables
    source = "import os, sys, numpy as np, fissile as fs\n" + dedent(code)
    done = subprocess.run(
        [sys.executable, "-c", source], env=environment, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_cpu_device_is_listed_but_never_the_default(opencl, monkeypatch):
    monkeypatch.delenv("FISSILE_DEVICE")
    monkeypatch.setattr("fissile.backends.opencl.may_be_fastest", lambda: True)
    on_cpus = [d.name for d in fs.devices() if getattr(d, "is_cpu", d.name == "cpu")]
    assert on_cpus == ["cpu", "opencl:0", "opencl:1"] and devices.default().name == "cpu"


def test_without_a_gpu_the_default_is_chosen_without_loading_a_driver():
    code = """
        from fissile.backends import opencl
        opencl._GPU_FILES = ()
        print(fs.run(fs.arange(3).sum()), "pyopencl" in sys.modules)
    """
    assert output(code) == f"3 {sys.platform != 'linux'}\n"


def test_a_missing_extra_says_how_to_install_it():
    assert "pip install 'fissile[opencl]'" in output("    sys.modules['pyopencl'] = None" + REFUSED)


def test_a_missing_driver_says_what_to_install(tmp_path):
    assert "or PoCL" in output(REFUSED, OCL_ICD_VENDORS=str(tmp_path))


def test_a_forked_child_is_told_to_spawn_and_keeps_the_cpu():
    code = """
        double, x = fs.jit(lambda x: 2 * x, on="opencl:0"), fs.array(np.arange(4))
        double(x)
        if not os.fork():
            for call, arg in ((double, x), (double, np.arange(2)), (fs.Context, "opencl:1")):
                try:
                    call(arg)
                except RuntimeError as error:
                    print("spawn" in str(error), end=" ")
            print(fs.run(fs.sum(x), on="cpu"), flush=True)
            os._exit(0)
        assert os.wait()[1] == 0
        print(double(x).tolist())
    """
    assert output(code) == "True True True 6\n[0, 2, 4, 6]\n"


@pytest.mark.parametrize(
    ("lack", "function", "named"),
    [
        ("float64", lambda x: fs.sum(x * np.float64(2)), "float64"),
        (
            "float64",
            lambda x: fs.map(lambda v: (v * np.float64(0.1)).astype(v.dtype), x),
            "float64",
        ),
        ("atomics64", lambda x: fs.zeros(9, np.int64).at[x.astype(np.int32)].add(2), "64 bits"),
    ],
)
def test_what_a_device_lacks_is_named(opencl, monkeypatch, lack, function, named):
    device = devices.named(opencl)
    monkeypatch.setattr(device, "target", dataclasses.replace(device.target, **{lack: False}))
    with fs.Context(device) as context:
        with pytest.raises(fs.Unsupported, match=f"(?s){named}.*test_platforms.py"):
            fs.jit(function, on=context)(np.ones(50, np.float32))
        assert fs.jit(lambda x: x.sum(), on=context)(np.ones(50, np.float32)) == 50


def test_a_result_too_large_is_a_memory_error_with_its_size(opencl):
    ramp = fs.jit(lambda n: fs.arange(n), on=opencl)
    with pytest.raises(MemoryError, match=r"cannot allocate 8\.0+ TB.* on opencl:0"):
        ramp(10**12)
    assert ramp(3).tolist() == [0, 1, 2]


def test_one_kernel_runs_on_many_queues_with_grids_of_any_size(opencl):
    inputs = [np.ones(length) for length in (5, 100_000, 1000, 300_000) * 3]
    for offset in range(4):
        function = fs.jit(lambda x: x * 31 + offset, on=opencl)
        with ThreadPoolExecutor(6) as pool:
            assert all((y == 31 + offset).all() for y in pool.map(function, inputs))


@pytest.fixture
def endless(opencl):
    def spin(v):
        while v != 0:
            v = v * 3 | 1
        return v

    compiled = fs.jit(lambda x: fs.sum(fs.map(spin, x)), on=opencl)
    assert compiled(np.zeros(2, int)) == 0
    yield compiled
    assert compiled(np.zeros(2, int)) == 0


def test_a_running_kernel_can_be_cancelled(endless):
    before, future = fs.stats()["launches"], endless.submit(np.ones(9000, int))
    until(lambda: fs.stats()["launches"] > before or future.done())
    assert future.cancel()
    with pytest.raises(CancelledError):
        future.result(30)


def test_ctrl_c_stops_a_running_kernel(endless):
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            endless(np.ones(2, int))
    finally:
        signal.signal(signal.SIGALRM, before)


def test_a_drivers_binary_comes_from_the_cache_in_another_process():
    code = (
        "import numpy as np, fissile as fs\n"
        "assert fs.jit(lambda x: x * 1729, on='opencl:0')(np.arange(3))[2] == 3458\n"
        "assert (fs.stats()['compiles'], fs.stats()['cache_hits']) == {}"
    )
    assert oclgrind.report(code.format((1, 0))) == oclgrind.report(code.format((0, 1))) == ""
