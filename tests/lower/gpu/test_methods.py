"""Each method of the GPU lowering is reached, and agrees with the CPU."""

import numpy as np
import pytest

import fissile as fs
from support.programs.gpu_programs import CASES, check, compose, lines, numbers

THREADS = 256


@pytest.mark.parametrize("name", CASES)
def test_a_method_agrees_with_the_cpu(gpu, name):
    check(CASES[name], gpu, THREADS)


def test_one_kernel_serves_rows_of_every_length(gpu):
    fold = fs.jit(lambda x: fs.fold(compose, (1, 0), x), on=gpu)
    scan = fs.jit(lambda x: fs.scan(compose, None, x), on=gpu)
    oracle = fs.jit(lambda x: fs.scan(compose, None, x), on="cpu")
    for function in (fold, scan, oracle):
        function(lines(3, 20))
    before = fs.stats()
    for length in (2, 17, 31, 64, 65, 129, 300, 1023, 2049, 4100):
        x = lines(5, length)
        for total, found, wanted in zip(fold(x), scan(x), oracle(x)):
            assert (found == wanted).all() and (total == wanted[:, -1]).all()
    assert all(fs.stats()[name] == before[name] for name in ("compiles", "cache_hits"))


def test_a_look_back_climbs_three_levels(stand_in, monkeypatch):
    """Four children to a node stand for 32, so that few tiles make a deep tree."""
    monkeypatch.setenv("FISSILE_CHECK", "1")  # so that the plan is not stored
    monkeypatch.setattr("fissile.lower.gpu.lookback._LEVEL_BITS", 2)
    monkeypatch.setattr("fissile.lower.gpu.lookback._CHILDREN", 4)
    x = lines(70 * 2048 + 5)
    function = lambda x: (fs.scan(compose, None, x), fs.cumsum(x[1].astype(np.float32)))
    for found, expected in zip(fs.jit(function, on="cuda:0")(x), fs.jit(function, on="cpu")(x)):
        np.testing.assert_array_equal(found, expected)


def test_the_bits_of_sums_do_not_depend_on_alignment_or_timing(gpu):
    x = np.random.default_rng(0).random(150_001, np.float32)
    sums = fs.jit(lambda x, k: (x[k : k + 150_000].sum(), fs.cumsum(x[k : k + 150_000])), on=gpu)
    total, running = sums(x, 0)
    for moved, start in ((x, 0), (np.roll(x, 1), 1)):
        again = sums(moved, start)
        assert again[0] == total and (again[1] == running).all()
    np.testing.assert_allclose(running, np.cumsum(x[:-1], dtype=np.float64), rtol=1e-6)


def test_an_atomic_sum_keeps_subnormal_numbers(gpu):
    tiny, places = np.full(100, 1e-44, np.float32), numbers(100, dtype=int)
    found = fs.jit(lambda i, x: fs.zeros(9000, x.dtype).at[i].add(x), on=gpu)(places, tiny)
    assert (found[:8] == np.bincount(places).astype(np.float32) * tiny[0]).all()


def test_a_heap_that_is_too_small_grows_and_arguments_are_written_once(gpu):
    def function(out, n):
        out += 1
        out += fs.generate(len(out), lambda i: fs.sum(fs.compute(fs.cumsum(fs.arange(n + i)))))

    out = np.zeros(3, int)
    fs.jit(function, on=gpu)(out, 40_000)
    assert out.tolist() == [1 + np.cumsum(np.arange(40_000 + i)).sum() for i in range(3)]
