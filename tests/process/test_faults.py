"""Each allocation, compile, copy and launch fails in its turn, one at a time.

The call then gives a clear error or the right result, nothing leaks, and the context stays usable.
"""

import ctypes
import gc
import itertools
import sys
from contextlib import contextmanager

import numpy as np
import pytest

import fissile as fs
from fissile.backends.cpu import linkage, llvm
from support import native_driver, standin
from support.devices.spare_device import Spare, SpareDriver

X = np.random.default_rng(0).permutation(8200)  # enough to be copied through pinned memory


def small(x):
    return x * 2 + 1


def busy(x, steps):
    """Temporaries, a loop, a size that the data decides, an update, and several results."""
    y = x[:50] * 2
    for _ in range(steps):
        y = np.roll(y, 1) + 1
    kept = y[y % 3 == 0]
    y[:2] = y.sum()
    return np.cumsum(kept), y, x.copy()


class Fault:
    """Makes the functions that it wraps fail at one of their calls."""

    def __init__(self, monkeypatch):
        self.monkeypatch, self.names, self.struck = monkeypatch, [], []
        self.chosen, self.calls_left = None, -1

    def is_due(self, name):
        if name != self.chosen:
            return False
        self.calls_left -= 1
        if is_due := self.calls_left == -1:
            self.struck.append(name)
        return is_due

    def wrap(self, owner, names, fail):
        self.names += names.split()
        for name in names.split():

            def wrapper(*args, name=name, real=getattr(owner, name), **options):  # noqa: B008
                return fail() if self.is_due(name) else real(*args, **options)

            self.monkeypatch.setattr(owner, name, wrapper)

    def in_native_code(self, context, names, code):
        """A block in which these functions of the driver fail so for native steps too."""
        self.names += [name for name in names.split() if name not in self.names]
        return native_driver.watched(context, lambda name: self.is_due(name) and code)

    def points(self):
        """Gives a block for each point. It must end well, or with an error that it is given."""

        @contextmanager
        def armed(kinds, *words):
            self.chosen, self.calls_left = name, point
            try:
                yield
            except kinds as error:
                assert self.calls_left < 0 and any(word in str(error) for word in words), error
            finally:
                self.calls_left = -1

        for name in self.names:  # noqa: B007
            before = len(self.struck)
            for point in itertools.count():
                yield armed
                if len(self.struck) - before == point:
                    break


@pytest.fixture
def fault(monkeypatch):
    return Fault(monkeypatch)


def raising(error):
    def fail():
        raise error()

    return fail


def check(compiled, function, *args):
    got, wanted = compiled(*args), function(*args)
    for pair in zip(got, wanted) if isinstance(got, tuple) else [(got, wanted)]:
        assert np.array_equal(*pair)


def through_warm_calls(fault, context, held, *errors):
    """`held` measures what would leak. Each round gets a step further, and the last to the end."""
    compiled, resident = fs.jit(busy, on=context), fs.jit(small, on=context, resident=True)

    def use():
        check(compiled, busy, X, 4)
        assert np.array_equal(resident(fs.array(X[:9], on=context)), small(X[:9]))

    use()
    before = held()
    for failing in fault.points():
        with failing(*errors):
            use()
        assert held() == before, fault.struck[-1]


def through_cold_calls(fault, device, held, *errors):
    with fs.Context(device) as context:
        check(fs.jit(small, on=context), small, X)
    before = held()
    for failing in fault.points():
        context = compiled = None
        with failing(*errors):
            context = fs.Context(device)
            check(compiled := fs.jit(small, on=context), small, X)
        with context or fs.Context(device) as context:
            check(compiled or fs.jit(small, on=context), small, X)
        assert held() == before, fault.struck[-1]


def test_each_cpu_allocation(fault, monkeypatch):
    runtime, words = linkage.runtime(), [ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64]
    real = ctypes.CFUNCTYPE(ctypes.c_void_p, *words)(runtime.symbols["fs_allocate"])

    @ctypes.CFUNCTYPE(ctypes.c_void_p, *words)
    def allocate(call, size, number):
        return real(call, 1 << 60 if fault.is_due("allocate") else size, number)

    monkeypatch.setitem(runtime.symbols, "fs_allocate", ctypes.cast(allocate, words[0]).value)
    fault.names.append("allocate")
    gc.collect()
    runtime.trim(0)
    with fs.Context("cpu") as context:  # a block that has leaked is missing from the pool
        rows = fs.jit(lambda x: fs.map(lambda n: fs.sort(-fs.arange(n))[1], x), on=context)
        for failing in fault.points():
            with failing(MemoryError, "rows = fs.jit"):
                assert rows(np.array([9000, 9001])).tolist() == [-8998, -8999]
        assert len(fault.struck) >= 3
        compiled = fs.jit(busy, on=context)
        check(compiled, busy, X, 3)
        before = runtime.pooled()
        for failing in fault.points():
            with failing(MemoryError, "test_faults.py:"):
                check(compiled, busy, X, 3)
            assert runtime.pooled() == before
        assert len(fault.struck) >= 8


def test_each_step_of_a_cpu_compile(fault, tmp_path, monkeypatch):
    linkage.runtime()
    monkeypatch.setenv("FISSILE_CACHE_DIR", str(tmp_path))
    binding = llvm._binding()
    fault.wrap(binding, "parse_assembly", raising(lambda: RuntimeError("injected")))
    fault.wrap(binding.JITLibraryBuilder, "link", raising(lambda: RuntimeError("injected")))
    fault.wrap(llvm, "_optimise", raising(lambda: MemoryError("injected")))
    fault.wrap(llvm, "_emitted", raising(lambda: MemoryError("injected")))
    for failing in fault.points():
        fs.clear_cache()
        compiled = fs.jit(small, on="cpu")
        with failing((fs.CompilerError, MemoryError), "injected"):
            check(compiled, small, X)
        compiled.submit(X).wait(60)  # no lock is left held
        check(compiled, small, X)
    assert len(set(fault.struck)) == 4


@pytest.mark.any_width
def test_a_slip_in_a_pass_is_not_taken_for_the_users_mistake(on, monkeypatch):
    compiled = fs.jit(small, on=on)
    with monkeypatch.context() as patch:
        patch.setattr("fissile.passes.pipeline.join_siblings", lambda program: [][0])
        if on != "reference":  # it runs no pass
            with pytest.raises(fs.CompilerError, match=r"passes.pipeline .*IndexError.*\n.*faults"):
                compiled(X)
    check(compiled, small, X)


@pytest.mark.parametrize("kind", [MemoryError, KeyboardInterrupt])
def test_each_step_on_a_spare_device(fault, kind):
    fault.wrap(SpareDriver, "allocate upload download view load", raising(lambda: kind("injected")))
    errors = kind, "injected", "cannot allocate"
    with fs.Context(Spare()) as context:
        through_warm_calls(fault, context, lambda: context.driver.used, *errors)
    assert context.driver.closed
    through_cold_calls(fault, Spare(), lambda: None, *errors)
    assert len(set(fault.struck)) == 5


CUDA_CALLS = """
    cuMemAllocFromPoolAsync cuMemHostRegister cuStreamCreateWithPriority cuEventCreate cuEventRecord
    cuModuleLoadData cuModuleGetFunction cuMemcpyHtoDAsync cuMemcpyDtoHAsync
"""
CUDA_STEPS = "cuLaunchKernel cuMemcpyDtoDAsync cuEventRecord cuCtxPushCurrent"


@pytest.mark.parametrize("status", ["OUT_OF_MEMORY", "LAUNCH_OUT_OF_RESOURCES"])
def test_each_call_of_the_cuda_driver(fault, stand_in, monkeypatch, status):
    from cuda.bindings import driver as cu

    monkeypatch.setenv("STANDIN_QUICK", "1")
    fault.wrap(cu, CUDA_CALLS, lambda: (cu.CUresult[f"CUDA_ERROR_{status}"], None))
    errors = (MemoryError, RuntimeError), status, "out of memory", "cannot allocate"
    names = "bytes", "streams", "events", "modules"
    held = lambda: {name: standin.count(name) for name in names}
    through_cold_calls(fault, "cuda:0", held, *errors)
    before = held()
    with fs.Context("cuda:0") as context:
        with fault.in_native_code(context, CUDA_STEPS, cu.CUresult[f"CUDA_ERROR_{status}"]):
            through_warm_calls(fault, context, lambda: context.memory.used, *errors)
    assert held() == before
    assert set((CUDA_CALLS + CUDA_STEPS).split()) - set(fault.struck) == set()


OPENCL_CALLS = "Buffer CommandQueue Program Kernel enqueue_copy"
OPENCL_STEPS = """
    clEnqueueNDRangeKernel clEnqueueCopyBuffer clEnqueueReadBuffer clEnqueueMarkerWithWaitList
"""


@pytest.mark.parametrize("status", ["OUT_OF_HOST_MEMORY", "INVALID_OPERATION"])
def test_each_call_of_the_opencl_driver(fault, opencl, status):
    import pyopencl as cl

    record = cl._cl._ErrorRecord("injected", getattr(cl.status_code, status), "clInjected")
    fault.wrap(cl, OPENCL_CALLS, raising(lambda: cl.RuntimeError(record)))
    kinds = MemoryError, RuntimeError, fs.CompilerError
    errors = kinds, status, "out of memory", "cannot allocate"
    through_cold_calls(fault, opencl, lambda: None, *errors)
    with fs.Context(opencl) as context:
        with fault.in_native_code(context, OPENCL_STEPS, getattr(cl.status_code, status)):
            through_warm_calls(fault, context, lambda: context.memory.used, *errors)
    assert set((OPENCL_CALLS + OPENCL_STEPS).split()) - set(fault.struck) == set()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_function_of_the_runtime_leaves_a_cpu_context_usable(fault):
    def interrupt(frame, event, _):
        is_ours = any("runtime" in each.f_globals["__name__"] for each in (frame, frame.f_back))
        if event == "call" and is_ours and fault.is_due("call"):
            raise KeyboardInterrupt("injected")

    fault.names.append("call")
    for failing in fault.points():
        context = fs.Context("cpu")
        call = lambda x: fs.run(small(fs.use(x)), on=context)
        call(X)
        with failing(KeyboardInterrupt, "injected"):
            sys.setprofile(interrupt)
            try:
                call(X)
            finally:
                sys.setprofile(None)
        assert not context._gate._tickets, "closing would wait for ever"
        with context:
            assert np.array_equal(fs.run_async(small(fs.use(X)), on=context).wait(60), small(X))
    assert len(fault.struck) > 10
