"""One quick test of each thing that differs between platforms. `--platform` always runs them."""

import ctypes
import runpy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fissile as fs
from fissile import par
from fissile.backends.cpu import linkage
from fissile.backends.host import abi
from fissile.diagnostics import timeline
from fissile.runtime import devices

X = np.random.default_rng(0).normal(size=100_003)
free_threaded = pytest.mark.skipif(not abi.FREE_THREADED, reason="this Python has the GIL")


def test_the_loaded_function_runs_and_not_its_edited_file(tmp_path):
    (script := tmp_path / "script.py").write_text("def f(x):\n    return x * 2\n")
    f = runpy.run_path(str(script))["f"]
    script.write_text("def f(x):\n    return x * 3\n")
    assert fs.jit(f, on="reference")(5) == 10


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_annotations_need_not_be_defined(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "def f(x: Missing) -> Missing:\n"
        "    def g(y: Missing) -> Missing:\n"
        "        return y + 1 if y > 0 else y\n"
        "    return g(x)\n"
    )
    assert fs.jit(runpy.run_path(str(script))["f"], on="reference")(5) == 6


def test_a_kernel_is_stored_and_found_again(monkeypatch):
    monkeypatch.setenv("FISSILE_CHECK", "0")
    first, second = (fs.jit(lambda x: fs.sum(x * x) + 0.125, on="cpu") for _ in range(2))
    assert first(X) == pytest.approx(X @ X + 0.125)
    before = fs.stats()
    assert second(X) == first(X)
    assert (fs.stats() - before).compiles == 0 < (fs.stats() - before).cache_hits


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_permutations_of_lanes(dtype):
    x = abs(X).astype(dtype)
    ordered, kept, logs = fs.jit(lambda x: (np.sort(x), x[x > 1], np.log(x)), on="cpu")(x)
    assert np.array_equal(ordered, np.sort(x)) and np.array_equal(kept, x[x > 1])
    np.testing.assert_array_max_ulp(logs, np.log(x.astype(np.float64)).astype(dtype), 2)


def test_native_code_reads_the_clock_of_the_timeline():
    clock = ctypes.CFUNCTYPE(ctypes.c_int64)(linkage.runtime().symbols["fs_clock"])
    assert timeline.now() <= clock() <= timeline.now()


def test_a_call_notices_a_new_default_device(monkeypatch):
    monkeypatch.delenv("FISSILE_DEVICE", raising=False)
    halve = fs.jit(lambda x: x / 2)
    assert halve(3.0) == halve(3.0) == 1.5
    monkeypatch.setenv("FISSILE_DEVICE", "abacus")
    with pytest.raises(ValueError, match="abacus"):
        halve(3.0)


def test_threads_call_while_another_rebinds_what_the_guards_read():
    table, weights, done = {"w": np.ones(8)}, [np.ones(8)], threading.Event()
    offset = np.ones(8)
    total = fs.jit(lambda x: fs.sum(x * table["w"] * weights[0] + offset), on="cpu")
    assert total(np.ones(8)) == 16

    def rebind():
        nonlocal offset
        while not done.is_set():
            table["w"], weights[0], offset = np.ones(8), np.ones(8), np.ones(8)

    def call(scale):
        x = np.full(8, float(scale))
        return all(total(x) == 8 * scale + 8 for _ in range(2000))

    before = fs.stats()
    with ThreadPoolExecutor(4) as threads:
        rebinding = threads.submit(rebind)
        try:
            assert all(threads.map(call, range(3)))
        finally:
            done.set()
        rebinding.result()
    assert (fs.stats() - before).launches % 6000 == 0  # no count is lost


@pytest.mark.skipif(sys.platform != "win32", reason="elsewhere the GPUs' own tests load it")
@pytest.mark.parametrize("backend", ["cuda", "opencl"])
def test_the_host_side_of_a_gpu_back_end_links(backend):
    from fissile.backends.gpu.native.layouts import QUEUE
    from fissile.backends.gpu.native.linkage import Runtime

    queue = ctypes.create_string_buffer(QUEUE.pack(submitted=4))
    Runtime(backend, lambda name: 0).functions["fs_leave_behind"](ctypes.addressof(queue))
    assert QUEUE.peek(ctypes.addressof(queue), "unsettled") == 5


@free_threaded
def test_tasks_and_kernels_leave_the_gil_off():
    async def main():
        cells = [par.spawn(lambda n=n: sum(range(n))) for n in range(200)]
        return [await cell for cell in cells]

    assert par.run(main()) == [sum(range(n)) for n in range(200)]
    assert fs.jit(lambda x: x + 1, on="cpu")(1) == 2
    assert not sys._is_gil_enabled()


@free_threaded
def test_without_the_gil_a_gpu_is_refused(monkeypatch):
    monkeypatch.setitem(devices.BACKENDS, "opencl", "fissile.backends.opencl")
    with pytest.raises(ValueError, match="PYTHON_GIL=1"):
        fs.Context("opencl:0")
