import gc
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import fissile as fs
from fissile.backends.driver import Unavailable
from fissile.runtime import devices
from fissile.runtime.contexts import resolve
from fissile.runtime.hosts import CpuContext, ReferenceContext
from support.devices.spare_device import Spare
from support.waiting import until

X = np.arange(4.0)


def test_the_default_is_the_environment_then_the_cpu(monkeypatch, backends):
    monkeypatch.setenv("FISSILE_DEVICE", "reference")
    assert isinstance(resolve(None), ReferenceContext)
    assert isinstance(resolve("cpu"), CpuContext)
    monkeypatch.delenv("FISSILE_DEVICE")
    assert isinstance(resolve(None), CpuContext)


def test_an_unknown_device_lists_the_known_ones(monkeypatch):
    with pytest.raises(ValueError, match="unknown device 'tpu'.*'cpu', .*'reference'"):
        fs.jit(abs, on="tpu")
    with pytest.raises(TypeError, match="must name a device"):
        fs.run(fs.use(np.ones(2)), on=3)
    monkeypatch.setenv("FISSILE_DEVICE", "tpu")
    with pytest.raises(ValueError, match="'tpu' in FISSILE_DEVICE"):
        fs.run(fs.use(np.ones(2)))


def test_stats_are_a_snapshot_with_fixed_names():
    before = fs.stats()
    fs.jit(lambda x: x + 1, on="reference")(np.ones(2))
    assert fs.stats().traces == fs.stats()["traces"] == before.traces + 1
    assert list(before) == [
        "traces",
        "compiles",
        "cache_hits",
        "launches",
        "bytes_uploaded",
        "bytes_downloaded",
        "bytes_exchanged",
    ]


@pytest.fixture
def backends(monkeypatch):
    """Adds the spare devices, and a back end that cannot be used."""

    def no_driver():
        raise Unavailable("install the driver")

    monkeypatch.setitem(sys.modules, "absent_device", SimpleNamespace(devices=no_driver))
    monkeypatch.setattr(
        devices, "BACKENDS", {"spare": "support.devices.spare_device", "absent": "absent_device"}
    )
    monkeypatch.delenv("FISSILE_DEVICE", raising=False)


def test_devices_are_listed_fastest_first_and_any_of_them_is_a_place_to_run(backends):
    found = fs.devices()
    assert [device.name for device in found] == ["cpu", "spare:0", "spare:1", "reference"]
    for device in found:
        assert isinstance(device, fs.Device) and device.memory > 0 and device.description
        assert device.supports(">f4") and not device.supports(str)
        assert resolve(device) is resolve(device.name)
        assert fs.run(fs.sum(X), on=device) == X.sum()
    assert fs.Context().device is found[0]


def test_a_missing_device_says_why(backends):
    with pytest.raises(
        ValueError, match="'absent:0' is not available: install the driver; .*'cpu'"
    ):
        fs.array(X, on="absent:0")
    with pytest.raises(ValueError, match="unknown device 'spare:2'.*'spare:1'"):
        fs.Context("spare:2")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"threads": 0}, ValueError, "`threads` must be at least 1"),
        ({"threads": True}, TypeError, "`threads` must be a whole number"),
        ({"memory_limit": "1GB"}, TypeError, "`memory_limit` must be a whole number"),
        ({"memory_limit": -1}, ValueError, "`memory_limit` must be at least 1"),
        ({"device": "reference", "memory_limit": 1}, fs.Unsupported, "no memory limit"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        fs.Context(**{"device": "cpu", **options})


@pytest.mark.parametrize("device", ["reference", "cpu", Spare()], ids=["reference", "cpu", "spare"])
def test_a_closed_context_refuses_work_and_its_arrays_live_on(device):
    with fs.Context(device) as context:
        double = fs.jit(lambda x: x * 2, on=context, resident=True)
        double(X)
        kept = double(X)
        assert not context.closed
    context.close()
    assert context.closed and "closed" in repr(context)
    np.testing.assert_array_equal(np.asarray(kept), X * 2)
    for use in (
        lambda: double(X),
        lambda: fs.run(kept + 1, on=context),
        lambda: fs.run_async(kept + 1, on=context),
        lambda: fs.stream(double, [X]),
        lambda: fs.array(X, on=context),
        context.__enter__,
    ):
        with pytest.raises(RuntimeError, match=f"context on {context.device.name} is closed"):
            use()


def test_a_cpu_context_caps_threads_and_memory_on_every_path():
    with fs.Context("cpu", threads=1, memory_limit=1e6) as context:
        # One item with an array of its own: nothing that could pass through in pieces.
        item = lambda n, k: fs.compute(fs.generate(n, lambda i: i + k))[n - 1 + k]
        ramp = fs.jit(lambda n: fs.generate(1, lambda k: item(n, k)), on=context)
        assert fs.explain(ramp, 9).threads == 1
        for call in (ramp, ramp, lambda n: ramp.submit(n).wait()):
            assert call(120_000) == [119_999]
            with pytest.raises(MemoryError, match=r"10400\d\d bytes.*memory limit.*1000000 bytes"):
                call(130_000)


def test_closing_waits_for_a_cpu_call_that_has_bypassed_python_and_frees_its_code():
    context, inside, ended = fs.Context("cpu"), threading.Event(), []

    def slow(x):
        if x[0]:
            inside.set()
            until(lambda: context.closed)
            time.sleep(0.02)
            ended.append(True)
        return x

    compiled = fs.jit(lambda x: fs.foreign(lambda x: x, cpu=slow)(x) + 1, on=context)
    compiled(X)
    (executable,) = context._executables
    code = weakref.ref(executable.native.variants[0].error.__self__._library)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(compiled, X + 1)
        assert inside.wait(60)
        context.close()
        assert ended and code() is None
    np.testing.assert_array_equal(call.result(), X + 2)


def test_a_context_cannot_be_closed_by_its_own_call():
    context = fs.Context(Spare())
    context.driver.hook = lambda step: context.close()
    with pytest.raises(RuntimeError, match="inside one of its own calls"):
        fs.run(fs.sum(X), on=context)


def test_a_dropped_context_closes_its_driver_once_its_arrays_are_gone():
    context = fs.Context(Spare())
    driver, kept = context.driver, fs.run(fs.use(X) + 1, on=context, resident=True)
    del context
    gc.collect()
    np.testing.assert_array_equal(np.asarray(kept), X + 1)
    del kept
    gc.collect()
    assert driver.closed
