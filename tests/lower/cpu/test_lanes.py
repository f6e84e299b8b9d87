"""Work that suits lanes badly."""

import re

import numpy as np
import pytest

import fissile as fs
from fissile.backends.cpu import targets
from support.plans import assembly, schedules, schedules_for


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_remainders_near_and_far(dtype, cpu):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    compiled = fs.jit(lambda x, d: x % d, on=cpu)
    ends = np.array([low, low + 1, -1, 0, high - 1, high], dtype)
    for divisor in np.array([0, 1, -1, 7, -7, 40, high, low], dtype):
        for x in (np.arange(-40, 80, dtype=dtype), np.tile(ends, 11)):
            with np.errstate(all="ignore"):
                np.testing.assert_array_equal(compiled(x, divisor), x % divisor, strict=True)


def test_gathers_take_lanes_only_beside_enough_arithmetic():
    def corners(table, at):
        return table[at] + table[at + 1] + table[at + 50] + table[at + 51]

    arguments = np.arange(100.0), np.arange(40)
    target, heavier = targets.named("avx2"), lambda *both: fs.exp(fs.sin(corners(*both)))
    assert not schedules_for(target, corners, *arguments)[-1].lanes
    assert schedules_for(target, heavier, *arguments)[-1].lanes


@pytest.mark.parametrize(("target", "gathers"), [("avx2", False), ("avx512", True)])
def test_only_wide_gathers_beat_single_loads(target, gathers):
    arguments = np.arange(100.0), np.arange(40)
    loop = re.search(r"(?s)(vgather.*){2}", assembly(target, lambda x, at: x[at], *arguments))
    assert bool(loop) == gathers


def test_a_search_along_a_sparse_row_runs_without_lanes():
    def has_zero(offsets, items):
        def search(row):
            return any(item == 0 for item in items[offsets[row] : offsets[row + 1]])

        return fs.generate(len(offsets) - 1, search)

    arguments = np.array([0, 2, 2, 5, 6]), np.array([1, 0, 3, 4, 5, 0])
    assert [loops.lanes for loops in schedules(has_zero, *arguments)] == [0]
    assert fs.jit(has_zero, on="cpu")(*arguments).tolist() == [True, False, False, True]
