"""Calls on arrays that are on the device run no Python, and may return while they are queued."""

import dataclasses
import logging
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fissile as fs
from fissile.backends.gpu import queue
from fissile.backends.gpu.native import layouts
from support import native_driver, standin
from support.profiles import python_calls

X = np.arange(300, dtype=np.float32)


@pytest.fixture
def context(gpu, monkeypatch):
    monkeypatch.setattr(queue, "MOST_CACHED", layouts.MOST_CACHED)
    monkeypatch.setenv("STANDIN_QUICK", "1")
    with fs.Context(gpu) as context:
        yield context


def step(x, dt):
    return x[::-1] + dt


def test_a_repeated_call_with_a_changing_scalar_runs_no_python_and_does_not_wait(context):
    compiled, state = fs.jit(step, on=context, resident=True), [fs.array(X, on=context)]

    def advance():
        for dt in (1.0, 2.0, 3.0, 4.0):
            state[0] = compiled(state[0], dt)

    advance(), advance()
    assert python_calls(advance) == []
    with native_driver.watched(context) as calls:
        advance()
    assert native_driver.waits(calls) == 0
    assert state[0].tolist() == (X + 40).tolist() and context.memory.used == X.nbytes


def test_a_call_on_numpy_arrays_copies_them_and_returns_queued(context):
    compiled, x = fs.jit(step, on=context, resident=True), X.copy()
    compiled(x, 0.0).wait()
    with native_driver.watched(context) as calls:
        result = compiled(x, 1.0)
    x[:] = 0
    assert native_driver.waits(calls) == 0 and result.tolist() == step(X, 1).tolist()


@pytest.mark.parametrize("resident", [True, False])
def test_every_kind_of_result_is_as_from_the_first_call(context, resident):
    def mixed(x, y, n, z):
        for _ in range(n):
            x = fs.roll(x, 1) + y
        return {"x": x, "total": (x * y).sum() * z, "rest": (x[x > 3], x[:0], y, n + 1, n > 2)}

    compiled, plain = fs.jit(mixed, on=context, resident=resident), fs.jit(mixed, on="reference")
    for n in range(5):
        x, z = (
            np.random.default_rng(n).integers(0, 3, 50 + n).astype(np.float32),
            np.complex64(n + 1j),
        )
        given = fs.array(x, on=context)
        found, wanted = compiled(given, given, n, z), plain(x, x, n, z)
        for ours, theirs in zip(*[(r["x"], r["total"], *r["rest"]) for r in (found, wanted)]):
            assert type(ours) is (fs.Array if resident else type(theirs))
            assert ours.dtype == theirs.dtype and np.array_equal(ours, theirs)


def test_a_result_has_all_that_one_from_python_has(context):
    compiled, x = fs.jit(step, on=context, resident=True), fs.array(X, on=context)
    first, second = (compiled(x, 1.0)._contents for _ in range(2))
    for general, direct in [(first, second), (*first.copies.values(), *second.copies.values())]:
        for name in set(type(general).__slots__) - {"__weakref__"}:
            assert type(getattr(direct, name)) is type(getattr(general, name)), name


def test_other_types_shapes_and_places_are_noticed(context):
    compiled = fs.jit(lambda x, y: x + y, on=context, resident=True)
    for _ in range(2):
        for x, y in [(X, X), (X, X[:1]), (X.astype(int), X), (X.reshape(3, -1), X[:100])]:
            for on in (context, None):
                assert np.array_equal(compiled(fs.array(x, on=on), fs.array(y, on=on)), x + y)
    with pytest.raises(ValueError, match="broadcast"):
        compiled(fs.array(X, on=context), fs.array(X[:7], on=context))


def test_a_call_that_can_fail_raises_its_own_error_and_harms_no_queued_call(context):
    pick, earlier = (fs.jit(f, on=context, resident=True) for f in (lambda x, i: x[i], step))
    x, good, bad = (fs.array(each, on=context) for each in ([5, 6], [1, 0], [1, 2]))
    pick(x, good), earlier(x, 0)
    held, queued = context.memory.used, earlier(x, 1)
    with pytest.raises(IndexError, match=r"(?s)index 2.*test_direct_calls.py"):
        pick(x, bad)
    assert queued.tolist() == [7, 6] and pick(x, good).tolist() == [6, 5]
    del queued
    assert context.memory.used == held


def test_ctrl_c_stops_a_kernels_loop_and_the_hosts_and_harms_no_queued_call(context):
    def steps(x, n):
        for _ in range(n):
            x = step(x, 1)
        return x

    spin = lambda x, n: fs.map(lambda v: fs.while_loop(lambda s: s > 0, abs, v * n), x)
    earlier, x = fs.jit(step, on=context, resident=True), fs.array([1, 2], on=context)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for function in (spin, steps):
            compiled = fs.jit(function, on=context, resident=True)
            compiled(x, 0), earlier(x, 0)
            queued = earlier(x, 1)
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.1)
                compiled(x, 10**15)
            assert queued.tolist() == [3, 2] and compiled(x, 0).shape == (2,)
    finally:
        signal.signal(signal.SIGALRM, before)


def test_threads_share_a_queue(context):
    compiled, total = fs.jit(step, on=context, resident=True), fs.jit(fs.sum, on=context)

    def work(dt):
        x = fs.array(X[:40], on=context)
        for _ in range(10):
            for _ in range(8):
                x = compiled(x, dt)
            found = total(x)
        return found

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [780 + 3200 * dt for dt in range(4)]
    assert context.memory.used == 0


def test_the_profiler_sees_each_call_and_closing_keeps_queued_results(context):
    compiled, x = fs.jit(step, on=context, resident=True), fs.array(X, on=context)
    compiled(x, 0.0)
    with fs.profile() as profile:
        compiled(x, 1.0)
    queued = compiled(x, 2.0)
    context.close()
    assert len(profile.kernels) == 1 and queued.tolist() == step(X, 2).tolist()
    with pytest.raises(RuntimeError, match="closed"):
        compiled(x, 1.0)


def test_a_full_card_evicts_the_results_of_direct_calls(stand_in, monkeypatch):
    monkeypatch.setattr(queue, "MOST_CACHED", layouts.MOST_CACHED)
    with fs.Context("cuda:0") as context:
        compiled, x = fs.jit(step, on=context, resident=True), fs.array(X, on=context)
        compiled(x, 0.0).wait()
        context.device.pool.trim()
        standin.configure(room=3 * X.nbytes)
        results = [compiled(x, float(dt)) for dt in range(9)]
        assert [each.tolist() for each in results] == [step(X, dt).tolist() for dt in range(9)]


def test_a_planted_missing_wait_for_a_queued_call_is_caught(stand_in, monkeypatch):
    with fs.Context("cuda:0") as context:
        compiled, x = fs.jit(step, on=context, resident=True), fs.array(X, on=context)
        assert compiled(x, 1.0).tolist() == step(X, 1).tolist()
        with monkeypatch.context() as patch:
            patch.setattr(queue.Queue, "settle", lambda *args: None)
            assert compiled(x, 2.0).tolist() != step(X, 2).tolist()


@dataclasses.dataclass(frozen=True)
class Frozen(BaseException):
    code: int


def outside(context, function):
    return fs.foreign(lambda x: x, **{context.device.name.partition(":")[0]: function})


@pytest.mark.parametrize("error", [Frozen(1), StopIteration(2), KeyboardInterrupt(), IndexError()])
def test_any_exception_of_a_foreign_function_comes_out_unchanged(context, error):
    def refuse(x):
        raise error

    with pytest.raises(type(error)) as caught:
        fs.jit(lambda x: outside(context, refuse)(x + 1), on=context)(X)
    assert caught.value is error and context.memory.used == 0


def test_a_foreign_function_for_the_device_runs_at_each_call_on_its_arrays(context):
    doubled = outside(context, lambda x: 2 * x)
    compiled = fs.jit(lambda x: doubled(x) + 1, on=context, resident=True)
    x = fs.array(X, on=context)
    for _ in range(4):
        assert compiled(x).tolist() == (2 * X + 1).tolist()


def test_a_foreign_function_runs_once_even_if_the_call_starts_again(context):
    seen = []
    note = outside(context, lambda x: seen.append(x.tolist()) or x + len(seen))

    def function(x, n):  # the arrays of its threads outgrow the first heap
        x = note(note(x + 1))
        return x + fs.generate(len(x), lambda i: fs.sum(fs.compute(fs.cumsum(fs.arange(n + i)))))

    found = fs.jit(function, on=context)(np.zeros(1, int), 40_000)
    assert seen == [[1], [2]] and found.tolist() == [4 + np.cumsum(np.arange(40_000)).sum()]


@pytest.mark.parametrize("error", [MemoryError("the user's"), Frozen(1)])
def test_host_calls_in_a_loop_happen_once_and_in_order_until_one_raises(context, error):
    seen = []

    class Log(logging.Handler):
        def emit(self, record):
            seen.append(record.getMessage())
            if len(seen) == 3:
                raise error

    logger = logging.Logger("steps")
    logger.addHandler(Log())

    def function(x, n):
        for i in range(n):
            x = step(x, 1)
            logger.warning("%d %d", i, x.sum())
        return x

    with pytest.raises(type(error)) as caught:
        fs.jit(function, on=context)(np.zeros(50, int), 5)
    assert caught.value is error and seen == ["0 50", "1 100", "2 150"]
