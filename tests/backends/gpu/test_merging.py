"""Neighbouring kernels of one block take one launch, and give the same bits."""

import numpy as np
import pytest

import fissile as fs
from fissile.backends.gpu import merging
from support.agreement import assert_same
from support.programs.gpu_programs import CASES, numbers, relax

pytestmark = pytest.mark.parametrize("gpu", ["cuda"], indirect=True)


def normalised(x):
    return x / fs.sqrt(fs.sum(x * x))


def rescaled(x, weights):
    root = total = fs.sum(x)
    while root * root > 2 * total:  # a kernel of one thread
        root = (root + total / root) / 2
    return weights * root


def test_a_small_total_and_its_map_are_one_launch(gpu, cost):
    compiled, rng = fs.jit(normalised, on=gpu), np.random.default_rng(0)
    for size, wanted in [(0, 1), (1, 1), (1024, 1), (1025, 2), (20_000, 3)]:
        found, launches, _ = cost(compiled, x := rng.random(size, np.float32))
        with fs.profile() as profile:  # which launches each kernel by itself
            assert (found == compiled(x)).all() and launches == wanted
        assert len(profile.kernels) == max(wanted, 1 + (size > 0))


def test_a_large_reductions_last_step_merges_with_what_follows(gpu, cost):
    x, weights = numbers(20_000), numbers(50)
    found, launches, waits = cost(fs.jit(rescaled, on=gpu), x, weights)
    assert_same(found, fs.jit(rescaled, on="cpu")(x, weights))
    assert (launches, waits) == (2, 1)


def test_the_steps_of_a_loop_merge(gpu, cost):
    x = numbers(200)
    found, launches, _ = cost(fs.jit(relax, on=gpu), x, 40)
    assert_same(found, fs.jit(relax, on="cpu")(x, 40))
    assert 1 < launches <= 10  # for 122 kernels


def test_the_first_failure_in_a_list_is_raised_and_ends_it(gpu, cost):
    def function(x, first, second):
        return fs.compute(fs.compute(x[first])[second] + 1)[::-1] * 2

    compiled, x, good = fs.jit(function, on=gpu), numbers(9), np.arange(9)
    found, launches, _ = cost(compiled, x, good, good)
    assert (found == 2 * x[::-1] + 2).all() and launches == 1
    with pytest.raises(IndexError, match="index 77"):
        compiled(x, np.full(9, 77), np.full(9, 10**12))


def test_held_launches_come_before_their_buffers_are_freed(gpu):
    def shrinking(x, steps):
        for _ in range(steps):
            x = x[1:] + x[:-1] % 3
        return x

    x = numbers(200)
    with fs.Context(gpu, memory_limit=4 * x.nbytes) as context:
        assert (fs.jit(shrinking, on=context)(x, 90) == shrinking(x, 90)).all()


@pytest.mark.parametrize("name", ["sum", "map", "chain in long rows", "contraction"])
def test_kernels_that_are_never_small_together_are_compiled_once(gpu, name):
    function, arguments, _ = CASES[name]
    assert "merged" not in fs.explain(fs.jit(function, on=gpu), *arguments(256)).code("cuda")


def test_a_planted_missing_barrier_between_kernels_is_caught(gpu, stand_in, monkeypatch):
    monkeypatch.setenv("FISSILE_CHECK", "1")  # so that the plan is not stored
    monkeypatch.setattr(merging, "_MERGED", merging._MERGED.replace("{barrier}", ""))
    x = numbers(1000)
    found = fs.jit(lambda x: fs.compute(x + 1)[::-1] * 2, on=gpu)(x)
    assert not (found == 2 * x[::-1] + 2).all()
