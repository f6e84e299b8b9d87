"""What follows a scan or a filter runs with it."""

import numpy as np
import pytest

import fissile as fs
from support.plans import kernels

PROGRAMS = {
    "scan, map": (lambda xp, x, y: xp.cumsum(x * y) // 3 - x, ["scan_chain"]),
    "scan, fold": (lambda xp, x, y: xp.sum(xp.maximum.accumulate(x) * y), ["scan_chain"]),
    "scan, shifted": (lambda xp, x, y: xp.diff(xp.cumsum(x)), ["scan", "generate"]),
    "filter, fold": (lambda xp, x, y: xp.sum(x[x > 3] * y[x > 3]), ["fold"]),
    "filter, mean": (lambda xp, x, y: xp.sum(x[y > 3]) - x[y > 3].shape[0], ["fold"]),
    "filter, map": (lambda xp, x, y: 2 * x[x > 3] + y[x > 3], ["filter"]),
    "filter, position": (
        lambda xp, x, y: xp.sum(x[x > 3] * xp.arange(x[x > 3].shape[0])),
        ["filter", "fold"],
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_consumers(name, cpu):
    program, expected = PROGRAMS[name]
    ours = lambda x, y: program(fs, x, y)
    compiled = fs.jit(ours, on=cpu)
    for length in (0, 1, 77, 100_003):
        x, y = np.random.default_rng(length).integers(0, 9, (2, length))
        np.testing.assert_array_equal(compiled(x, y), program(np, x, y))
    assert kernels(ours, x, y) == expected


def test_a_scan_along_rows_feeds_a_map():
    program = lambda x: x.cumsum(axis=1) - x[:, :1]
    x = np.random.default_rng(0).integers(0, 9, (3, 20_001))
    assert kernels(program, x) == ["scan_chain"]
    np.testing.assert_array_equal(fs.jit(program, on="cpu")(x), program(x))


def test_a_dropped_item_is_not_used_as_an_index():
    def totals(groups, values):
        valid = groups < 5
        return fs.zeros(5).at[groups[valid]].add(values[valid])

    groups, values = np.arange(1000) % 9, np.ones(1000)
    assert "filter" not in kernels(totals, groups, values)
    np.testing.assert_array_equal(fs.jit(totals, on="cpu")(groups, values), np.bincount(groups)[:5])


def test_the_largest_of_nothing_is_still_an_error():
    with pytest.raises(ValueError):
        fs.jit(lambda x: fs.max(x[x > 9]), on="cpu")(np.arange(5))
