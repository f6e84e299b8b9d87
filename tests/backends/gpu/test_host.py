"""What the host does between kernels: when it waits, what it launches and what it holds."""

import numpy as np
import pytest

import fissile as fs
from support.programs.gpu_programs import numbers, recurrence, relax


def test_a_total_reaches_the_next_kernel_without_the_host(gpu, cost):
    x = numbers(2000)
    found, launches, waits = cost(fs.jit(lambda x: x / fs.sqrt(fs.sum(x * x)), on=gpu), x)
    assert (found == x / np.sqrt(x @ x)).all() and (launches, waits) == (2, 1)


@pytest.mark.parametrize("steps", [9, 40, 41])
def test_a_loop_with_totals_waits_only_at_its_end(gpu, cost, steps):
    x = numbers(300)
    (state, total), _, waits = cost(fs.jit(relax, on=gpu), x, steps)
    expected = fs.jit(relax, on="cpu")(x, steps)
    assert (state == expected[0]).all() and total == expected[1]
    assert waits == 1


def test_indices_and_assertions_on_totals_are_checked_on_the_device(gpu, cost):
    def function(x, steps, limit):
        for _ in range(steps):
            total = fs.sum(x)
            assert total < limit, "too large"
            x = fs.roll(x, 1) + x[total % 50] % 2
        return x

    compiled, x = fs.jit(function, on=gpu), numbers(50, dtype=int)
    found, _, waits = cost(compiled, x, 20, 10**6)
    assert (found == fs.jit(function, on="cpu")(x, 20, 10**6)).all() and waits == 1
    with pytest.raises(AssertionError, match="too large"):
        compiled(x, 20, 5)
    with pytest.raises(IndexError, match="size 3"):
        compiled(np.array([1, 2, 30]), 20, 10**6)


def test_a_loop_passes_each_step_its_own_scalars(gpu):
    def function(x, steps):
        scale = 1
        for _ in range(steps):
            x, scale = fs.roll(x, 1) + scale, scale + 1
        return x

    assert (fs.jit(function, on=gpu)(np.zeros(50, int), 60) == 60 * 61 // 2).all()


def test_a_loop_of_single_updates_is_one_launch(gpu, cost):
    x = numbers(5000)
    found, launches, _ = cost(fs.jit(recurrence, on=gpu), x)
    assert (found == np.cumsum(x + 1)).all() and launches == 2


def test_a_failure_ends_a_long_loop_early(gpu, cost):
    def function(x, places, steps):
        for _ in range(steps):
            x = x[places] + 1
        return x

    with pytest.raises(IndexError, match="index 77"):
        fs.jit(function, on=gpu)(np.zeros(40), np.full(40, 77), 10**12)


def test_a_loop_holds_two_buffers_however_long_it_is(gpu):
    x = numbers(10_000)
    with fs.Context(gpu, memory_limit=3 * x.nbytes + 256) as context:
        assert fs.jit(relax, on=context)(x, 30)[1] == fs.jit(relax, on="cpu")(x, 30)[1]


def test_equal_kernels_are_compiled_once(gpu):
    def function(x):
        step = lambda y: fs.compute(y[::-1] + y[0])
        return step(step(step(step(step(x)))))

    compiled, x = fs.jit(function, on=gpu), numbers(40)
    explanation = fs.explain(compiled, x)
    language = gpu.partition(":")[0]
    assert len(explanation.kernels) == 10 and explanation.code(language).count(" kernel") <= 3
    assert (compiled(x) == fs.jit(function, on="cpu")(x)).all()


def test_loops_nest_deeply(gpu):
    def nested(x, once, depth):
        if not depth:
            return x[::-1] + 1
        return fs.for_loop(0, once, lambda _, y: nested(y, once, depth - 1), x)

    x = numbers(40)
    assert (fs.jit(lambda x, n: nested(x, n, 24), on=gpu)(x, 1) == x[::-1] + 1).all()


def test_the_profiler_has_each_kernels_time_and_bytes(gpu):
    compiled, x = fs.jit(lambda x: x * 2, on=gpu), numbers(1000)
    compiled(x)
    with fs.profile() as profile:
        compiled(x)
    [kernel] = [event for event in profile.events if event.activity.kind == "kernel"]
    assert (kernel.lane.device, kernel.bytes) == (gpu, 2 * x.nbytes)
    assert kernel.start <= kernel.end and kernel.activity.line.file == __file__
