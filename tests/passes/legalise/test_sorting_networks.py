"""Items at fixed places of short sorted rows come from a network, and no sort runs."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import fissile as fs
from fissile.passes.legalise import sorting_networks
from support.agreement import assert_same
from support.plans import kernels


@pytest.mark.parametrize("count", [*range(1, 13), 25, 49])
def test_a_network_sorts(count):
    """One that sorts all rows of zeros and ones sorts any. Long ones get a sample."""
    rows = np.array([*itertools.product((0, 1), repeat=min(count, 12))])
    if count > 12:
        rng = np.random.default_rng(count)
        rows = rng.random((20_000, count)) < rng.random((20_000, 1))
    expected = np.sort(rows)
    for pair in map(list, sorting_networks._comparisons(count)):
        rows[:, pair] = np.sort(rows[:, pair])
    assert_same(rows, expected)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i8", "?"])
def test_picked_items_have_the_bits_of_a_stable_sort(on, dtype):
    def picks(x):
        rows = np.sort(np.stack([x[k] for k in (0, 1, 2, 3, 4)], -1), kind="stable")
        return rows[:, 0], rows[:, 2], rows[:, -1]

    values = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1, -1] if "f" in dtype else [0, 1, 9]
    x, bits = np.random.default_rng(0).choice(values, (5, 999)).astype(dtype), f"u{dtype[1:] or 1}"
    for got, expected in zip(fs.jit(picks, on=on)(x), picks(x), strict=True):
        assert_same(got.view(bits), expected.view(bits))


def in_stencil(x):
    def middle(near):
        return fs.sort(fs.stack([near[i, j] for i in (-1, 0, 1) for j in (-1, 0, 1)]))[4]

    return fs.stencil(middle, x, boundary="valid")


def in_windows(x):
    return np.median(sliding_window_view(x, (3, 3)), axis=(-2, -1))


@pytest.mark.parametrize("program", [in_stencil, in_windows])
def test_a_median_filter_is_one_kernel(cpu, program):
    x = np.random.default_rng(0).integers(-3, 4, (40, 131)).astype("f4")
    assert_same(fs.jit(program, on=cpu)(x), in_windows(x))
    assert kernels(program, x) == ["generate"]


@pytest.mark.parametrize("use", [lambda s: s, lambda s: s[:, 1:], lambda s: s[:, 0] + s.sum(1)])
def test_other_uses_keep_the_sort(use):
    x = np.random.default_rng(0).integers(0, 99, (300, 5))
    program = lambda x: use(np.sort(x))
    assert_same(fs.jit(program, on="cpu")(x), program(x))
    assert "sort" in kernels(program, x)
