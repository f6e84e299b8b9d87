"""From the third call with the same shapes and scalars, the steps are replayed."""

import signal

import numpy as np
import pytest

import fissile as fs
from fissile.backends.gpu.run import Run
from support.standin import counting


@pytest.fixture
def general(monkeypatch):
    """Grows by one for each call whose host steps run."""
    calls, run = [], Run.all
    monkeypatch.setattr(Run, "all", lambda *args: calls.append(1) or run(*args))
    return calls


@pytest.fixture
def context(gpu):
    with fs.Context(gpu) as context:
        yield context


def mixed(x, y, steps):
    for _ in range(steps):
        x = fs.roll(x, 1) + y
    return x, fs.sum(x * y) * 2 + 1j, fs.cumsum(y), x[:0], y, steps + 1


def test_a_replay_gives_the_results_of_its_own_arrays(context, general):
    compiled, kept = fs.jit(mixed, on=context, resident=True), []
    for seed in range(6):
        x = np.random.default_rng(seed).integers(0, 5, 5000).astype(np.float32)
        given = fs.array(x, on=context)
        y = given if seed < 2 else fs.array(x[::-1], on=context)  # recorded with one array twice
        kept.append((compiled(given, y, 11), fs.jit(mixed, on="reference")(x, np.asarray(y), 11)))
    assert len(general) == 2
    for found, wanted in kept:
        assert all(map(np.array_equal, found, wanted))


def test_other_shapes_and_scalars_are_not_replayed(context):
    compiled = fs.jit(lambda x, k: fs.copysign(x, k) + k, on=context)
    arrays = [fs.array(np.ones(n), on=context) for n in (3, 4)]
    for _ in range(4):
        for x in arrays:
            for k in (0.0, -0.0, 2.0):
                assert compiled(x, k).tolist() == [np.copysign(1, k) + k] * len(x)


def test_data_that_need_other_steps_end_the_replays(context, general):
    compiled = fs.jit(lambda x: x[x > 2] * 2, on=context)
    for data in [[1, 3, 4], [5, 0, 6], [7, 8, 2]]:
        assert compiled(fs.array(data, on=context)).tolist() == [2 * v for v in data if v > 2]
    assert len(general) == 2
    for data in [[3, 3, 4], [0, 0, 6], [7, 8, 2]]:
        assert compiled(fs.array(data, on=context)).tolist() == [2 * v for v in data if v > 2]
    assert len(general) == 5


def test_a_failure_in_a_replay_is_the_usual_error_and_leaks_nothing(context):
    pick = fs.jit(lambda x, i: x[i], on=context)
    x, good, bad = (fs.array(each, on=context) for each in ([5, 6], [1, 0], [1, 2]))
    held = context.memory.used
    for _ in range(4):
        assert pick(x, good).tolist() == [6, 5]
    with pytest.raises(IndexError, match=r"(?s)index 2.*test_replays.py"):
        pick(x, bad)
    assert pick(x, good).tolist() == [6, 5] and context.memory.used == held


def test_a_replay_keeps_to_the_memory_limit_and_ends_with_its_context(gpu):
    with fs.Context(gpu, memory_limit=3 * 800) as context:
        double = fs.jit(lambda x: x * 2, on=context, resident=True)
        x = fs.array(np.arange(100), on=context)
        results = [double(x) for _ in range(8)]
        assert context.memory.peak <= 3 * 800
    assert all(each.tolist() == list(range(0, 200, 2)) for each in results)
    with pytest.raises(RuntimeError, match="closed"):
        double(x)


def test_a_foreign_function_and_the_profiler_see_every_call(context):
    seen = []
    outside = {context.device.name.partition(":")[0]: lambda x: seen.append(1) or x}
    calling = fs.jit(lambda x: fs.foreign(lambda x: x, **outside)(x + 1), on=context)
    plain, x = fs.jit(lambda x: x + 1, on=context), fs.array([1, 2], on=context)
    for _ in range(4):
        assert calling(x).tolist() == plain(x).tolist() == [2, 3]
    with fs.profile() as profile:
        plain(x)
    assert len(seen) == 4 and len(profile.kernels) == 1


def test_ctrl_c_stops_a_replay(cuda):
    spin = fs.jit(lambda x: fs.map(lambda v: fs.while_loop(lambda s: s > 0, abs, v), x), on=cuda)
    zeros, ones = (fs.array([n, n], on=cuda) for n in (0, 1))
    for _ in range(3):
        spin(zeros)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            spin(ones)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert spin(zeros).tolist() == [0, 0]


def test_on_the_same_buffers_a_call_is_one_graph(stand_in, monkeypatch):
    monkeypatch.setattr("fissile.backends.cuda.pool.MOST_RECENT", 16)
    with counting("graph_instances") as left, fs.Context("cuda:0") as context:
        compiled = fs.jit(lambda x: fs.sum(fs.cumsum(x)), on=context)
        x = fs.array(np.ones(20_000, int), on=context)
        for _ in range(8):
            compiled(x)
        with counting("cuGraphLaunch", "cuLaunchKernel") as calls:
            assert compiled(x) == 10_000 * 20_001
    assert calls == {"cuGraphLaunch": 1, "cuLaunchKernel": 0} and left == {"graph_instances": 0}
