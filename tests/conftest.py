"""What every test shares: the back ends, a private kernel cache and repeatable property tests."""

import os
import re
import tempfile
from contextlib import suppress
from functools import partialmethod

import pytest

from fissile.backends.cpu import targets
from fissile.runtime import devices
from fissile.runtime.offload import DeviceContext
from support import shares, splitting, standin
from support.devices import pocl

GPUS = ("cuda", "opencl")
BACKENDS = ["reference", "cpu", "cpu-avx2", "cpu-sse2", *GPUS]

with suppress(ImportError):  # benchmarks/card.py runs tests where only pytest is installed
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "fissile",
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
    )
    settings.load_profile("fissile")


def pytest_addoption(parser):
    parser.addoption(
        "--seed",
        default=os.environ.get("FISSILE_TEST_SEED"),
        help="what the seeded shares follow from; by default the commit",
    )
    parser.addoption(
        "--production",
        choices=["part", "all", "none"],
        default="part",
        help="which tests run as for users, with stored plans and no checks: by default a third",
    )
    parser.addoption(
        "--split",
        default="part",
        help="what `on` also runs split: part, all, none, or groups such as cuda or cpu-7",
    )
    parser.addoption(
        "--widths",
        choices=["part", "all"],
        default="part",
        help="whether a seeded quarter of the CPU's tests also run as AVX2 and as SSE2, or all",
    )
    parser.addoption(
        "--gpus",
        choices=["either", "both", "none"],
        default="either",
        help="whether each conformance test runs on one GPU back end, drawn from a seed, or both; "
        "or no test runs on any",
    )
    parser.addoption(
        "--one-in", type=int, default=1, help="run only one in so many of the conformance tests"
    )
    parser.addoption(
        "--cuda",
        choices=[*standin.ORDERS, "real"],
        default="mixed",
        help="the order in which the stand-in driver runs warps and blocks, or a real GPU",
    )
    parser.addoption(
        "--opencl",
        choices=["quick", "optimised"],
        default="quick",
        help="whether PoCL builds kernels quickly, or as it does for users",
    )
    parser.addoption(
        "--library-share",
        type=float,
        default=0.005,
        help="the share of the programs in tests/library that also run on each GPU",
    )
    parser.addoption("--library-on", default="opencl,cuda", help="the back ends for that share")


def pytest_configure(config):
    # Parallel workers inherit it, so all collect the same tests.
    os.environ["FISSILE_TEST_SEED"] = config.option.seed = config.option.seed or shares.commit()
    # Before collection, because importing a test module may already compile.
    cache = tempfile.TemporaryDirectory(prefix="fissile-tests-")
    config.add_cleanup(cache.cleanup)
    os.environ["FISSILE_CACHE_DIR"] = cache.name
    os.environ["FISSILE_CHECK"] = "1"
    # Only the tests that ask for it see a GPU, which would otherwise be the default.
    devices.BACKENDS.pop("cuda", None)
    devices.BACKENDS.pop("opencl", None)
    pocl.configure(cache.name)


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.write_line(f"The seeded shares were drawn with --seed={config.option.seed}")


@pytest.fixture(autouse=True)
def _some_as_in_production(request, monkeypatch):
    """Checking the IR turns off the cache of plans, which users always have."""
    share = request.config.option.production
    drawn = share == "part" and shares.draw(request.config, 3, "plans", request.node.nodeid) == 0
    if drawn or share == "all":
        monkeypatch.setenv("FISSILE_CHECK", "0")


@pytest.fixture
def opencl(request, monkeypatch):
    """Makes the OpenCL devices known. If there are none, the test fails."""
    monkeypatch.setitem(devices.BACKENDS, "opencl", "fissile.backends.opencl")
    monkeypatch.setenv("FISSILE_DEVICE", "cpu")
    if request.config.getoption("opencl") == "quick":
        pocl.hurry(monkeypatch)
    return devices.named("opencl:0").name


@pytest.fixture
def cuda(request, monkeypatch):
    """Makes the CUDA devices known. The CPU stays the default."""
    monkeypatch.setitem(devices.BACKENDS, "cuda", "fissile.backends.cuda")
    monkeypatch.setenv("FISSILE_DEVICE", "cpu")
    if (mode := request.config.getoption("cuda")) == "real":
        yield "cuda:0"
        return
    monkeypatch.setenv("LD_LIBRARY_PATH", str(standin.folder()), prepend=os.pathsep)
    with standin.watched(mode):
        # Only the stand-in's own memory is poisoned and guarded.
        monkeypatch.setattr("fissile.backends.gpu.queue.MOST_CACHED", 0)
        yield "cuda:0"


@pytest.fixture
def stand_in(request):
    """For tests that control `standin`, whose cards are "cuda:0" (sm_90) and "cuda:1" (sm_75)."""
    if request.config.getoption("cuda") == "real":
        pytest.skip("it needs the stand-in driver")
    request.getfixturevalue("cuda")


@pytest.fixture(params=["cuda", "opencl"])
def gpu(request):
    """Like `on`, for what only the GPU back ends do."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["cpu", "cpu-avx2", "cpu-sse2"])
def cpu(request, monkeypatch):
    """Like `on`, for what only the CPU back end does."""
    return _device(request, monkeypatch)


def pytest_collection_modifyitems(config, items):
    def repeats(item):
        params = item.callspec.params if hasattr(item, "callspec") else {}
        on = params.get("on", params.get("cpu"))
        if on in GPUS and "conformance/" in item.nodeid and config.option.gpus == "either":
            return on != GPUS[shares.draw(config, 2, item.nodeid.replace(on, ""))]
        if on not in ("cpu-avx2", "cpu-sse2"):
            return False
        drawn = config.option.widths == "all" or shares.draw(config, 4, item.nodeid) == 0
        return item.get_closest_marker("any_width") or not drawn

    def is_left_out(item):
        if "conformance/" in item.nodeid and shares.draw(
            config, config.option.one_in, 1, item.nodeid
        ):
            return True
        return config.option.gpus == "none" and _needs_gpu(item)

    items[:] = [item for item in items if not repeats(item) and not is_left_out(item)]


def _needs_gpu(item):
    on = str(item.callspec.params.get("on")) if hasattr(item, "callspec") else ""
    is_asked_for = not {*GPUS, "gpu", "stand_in"}.isdisjoint(item.fixturenames)
    return is_asked_for or any(kind in on for kind in (*GPUS, "split-mix"))


def pytest_generate_tests(metafunc):
    named = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    has_own = hasattr(metafunc.module, "on") or "on" in re.findall(r"\w+", str(named))
    if "on" in metafunc.fixturenames and not has_own:
        splits = splitting.splits_for(metafunc.definition.nodeid, metafunc.config)
        metafunc.parametrize("on", [*BACKENDS, *splits], indirect=True)


@pytest.fixture
def on(request, monkeypatch):
    """The back end to pass to `fs.run` or `fs.jit`. The CPU also runs narrower vector code."""
    return _device(request, monkeypatch)


def _device(request, monkeypatch):
    if request.param in splitting.SPLITS:
        monkeypatch.setenv("STANDIN_QUICK", "1")
        return splitting.group_for(request)
    if request.param in ("cuda", "opencl"):
        monkeypatch.setenv("STANDIN_QUICK", "1")
        if "conformance/" in request.node.nodeid:  # each call returns queued if it can
            monkeypatch.setattr(
                DeviceContext, "_execute", partialmethod(DeviceContext._execute, may_queue=True)
            )
        return request.getfixturevalue(request.param)
    device, _, instructions = request.param.partition("-")
    if instructions:
        if not targets.runs_here(targets.named(instructions)):
            pytest.skip(f"this processor cannot run {instructions}")
        monkeypatch.setenv("FISSILE_CPU", instructions)
    return device
