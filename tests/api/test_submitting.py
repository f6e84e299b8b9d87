"""`run_async`, `submit` and `Async`."""

import asyncio
import concurrent.futures as futures
import gc
import subprocess
import sys
import threading
import time
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fissile as fs
from fissile.runtime.workers import MOST_AT_ONCE
from support.devices.spare_device import Spare
from support.waiting import until

X = np.arange(6.0)
PATIENCE = 60


@pytest.fixture(params=["reference", "cpu", Spare()], ids=["reference", "cpu", "spare"])
def context(request):
    """Closing it waits for its programs, so one that is not really stopped hangs the test."""
    with fs.Context(request.param) as context:
        yield context


def spin(x, step):
    """Ends only if `step` is not 0."""
    return fs.map(lambda v: fs.while_loop(lambda s: s < 10, lambda s: s + step, v), x)


def spinning(context):
    compiled = fs.jit(spin, on=context)
    compiled(X, 1.0)
    call = compiled.submit(X, step=0.0)
    until(call.running)
    time.sleep(0.01)
    return compiled, call


def test_results_come_by_wait_poll_result_and_await(context):
    first = fs.run_async({"twice": fs.use(X) * 2}, on=context)
    assert isinstance(first, fs.Async) and isinstance(first, futures.Future)
    assert_array_equal(first.wait()["twice"], X * 2)
    assert first.poll() is first.result() and not first.cancel() and not first.running()
    scale = fs.jit(lambda x, k: x * k, on=context, resident=True)

    async def gathered():
        return await asyncio.gather(*[scale.submit(fs.use(X) + 1, k) for k in range(20)])

    results = asyncio.run(gathered())
    assert isinstance(results[0], fs.Array)
    assert_array_equal([np.asarray(each) for each in results], [(X + 1) * k for k in range(20)])


def test_errors_arrive_through_the_future(context):
    pick = fs.jit(lambda x, i: x[i], on=context)
    for call, error in [(pick.submit(X, 6), IndexError), (pick.submit(X, "one"), Exception)]:
        with pytest.raises(error, match="test_submitting.py"):
            call.wait()
        with pytest.raises(error):
            call.poll()
    assert pick.submit(X, 2).wait() == 2


def test_cancel_stops_a_running_program(context):
    compiled, call = spinning(context)
    assert call.poll() is None and "running" in repr(call)
    with pytest.raises(TimeoutError):
        call.wait(0.01)
    assert call.cancel() and call.cancel() and call.cancelled()
    assert futures.wait([call], PATIENCE).done == {call}
    with pytest.raises(futures.CancelledError):
        call.wait()
    assert_array_equal(compiled.submit(X, 1.0).wait(), np.full(6, 10.0))


def test_asyncio_can_time_a_call_out(context):
    _, call = spinning(context)

    async def impatient():
        await asyncio.wait_for(call, 0.01)

    with pytest.raises(TimeoutError):
        asyncio.run(impatient())
    assert call.cancelled()


def test_a_cancelled_writer_has_stopped(context):
    def count(x, step):
        x[...] = spin(x, step)

    compiled, x = fs.jit(count, on=context), X.copy()
    assert compiled.submit(x, 1.0).wait() is None
    assert_array_equal(x, np.full(6, 10.0))
    call = compiled.submit(X.copy(), 0.0)
    until(call.running)
    assert call.cancel() and call._worker is None


def held(context):
    """Makes the device's programs wait for the event that it gives."""
    go, runs = threading.Event(), []
    context.driver.hook = lambda step: step == "run" and (runs.append(1), go.wait(PATIENCE))
    return go, runs


def test_closing_waits_for_submitted_calls_and_a_cancelled_one_never_starts():
    context = fs.Context(Spare())
    (go, runs), double = held(context), fs.jit(lambda x: x * 2, on=context)
    calls = [double.submit(X + k) for k in range(MOST_AT_ONCE + 3)]
    assert calls.pop().cancel()
    threading.Timer(0.05, go.set).start()
    context.close()
    assert all(call.done() for call in calls) and len(runs) == len(calls)
    assert_array_equal([call.result() for call in calls], [(X + k) * 2 for k in range(len(calls))])
    with pytest.raises(RuntimeError, match="closed"):
        double.submit(X)


def test_a_callback_may_use_and_close_the_context():
    context, finished = fs.Context(Spare()), threading.Event()
    go, _ = held(context)
    call = fs.run_async(fs.use(X) + 1, on=context)
    call.add_done_callback(lambda c: (fs.run(fs.sum(X), context), context.close(), finished.set()))
    go.set()
    assert finished.wait(PATIENCE) and context.closed


def test_the_call_takes_the_expression_as_it_is_and_then_lets_its_inputs_go():
    x = X.copy()
    with fs.Context(Spare()) as context:
        go, _ = held(context)
        expression = fs.use(x) + 1
        call, kept = fs.run_async(expression, on=context), weakref.ref(x)
        expression[0] = 99
        go.set()
    assert_array_equal(call.result(), X + 1)
    del x, expression
    gc.collect()
    assert kept() is None


def test_other_schedulers_can_await_it():
    with fs.Context(Spare()) as context:
        go, _ = held(context)
        call = fs.run_async(fs.sum(X), on=context)
        waiting = call.__await__()
        assert next(waiting) is call
        go.set()
    with pytest.raises(StopIteration) as finished:
        next(waiting)
    assert finished.value.value == 15


def test_a_method_is_submitted_with_its_instance():
    class Model:
        @fs.jit(on="reference")
        def apply(self, x):
            return x + 1

    assert Model.apply.submit(Model(), 1).wait() == 2
    with pytest.raises(TypeError, match=r"Model.apply.submit\(instance"):
        Model().apply.submit(1)


def test_it_is_refused_under_a_trace():
    with pytest.raises(TypeError, match="being traced"):
        fs.jit(lambda x: fs.run_async(x), on="reference")(X)


SCRIPT = """
import os, sys, time
import numpy as np, fissile as fs

assert not {"asyncio", "concurrent.futures", "logging", "queue", "llvmlite"} & set(sys.modules)
context = fs.Context("cpu")
spin = fs.jit(lambda n: fs.while_loop(lambda s: s < 10, lambda s: s + n, 0.0), on=context)
spin(1.0)
endless, frames = spin.submit(0.0), fs.stream(spin, [1.0, 0.0])
next(frames)
time.sleep(0.05)
if os.fork() == 0:
    with context:
        result = spin.submit(2.0).wait()
    os._exit(0 if result == 10 else 1)
assert os.wait()[1] == 0 and endless.running()
"""


def test_import_is_light_and_endless_cpu_work_holds_up_neither_fork_nor_exit():
    ended = subprocess.run([sys.executable, "-Wignore", "-c", SCRIPT], timeout=PATIENCE)
    assert ended.returncode == 0


def test_a_direct_call_waits_for_a_submitted_one_that_shares_its_state():
    u, gate, totals = np.zeros(3), threading.Event(), []
    opened = fs.foreign(lambda x: x, cpu=lambda x: x + gate.wait(PATIENCE))

    @fs.jit(on="cpu")
    def fill(u):
        u[:] = opened(u)

    total = fs.jit(lambda u: u.sum(), on="cpu")
    assert total(u) == 0  # it now has a native path
    future = fill.submit(u)
    assert total(X) == 15  # this one shares nothing
    (thread := threading.Thread(target=lambda: totals.append(total(u)))).start()
    thread.join(0.2)
    gate.set()
    thread.join()
    assert totals == [3] and future.result() is None
