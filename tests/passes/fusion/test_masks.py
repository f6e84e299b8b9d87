"""Several uses of one mask, which need no arrays of the items that it picks."""

import numpy as np
import pytest

import fissile as fs
from support.like_python import behaves
from support.plans import kernels, whole


def update(x, y):
    picked = x > 30
    x[picked] = x[picked] * 2 + y[picked]


def update_in_a_loop(x, y):
    for step in range(y.shape[-1] % 4):
        picked = x < 50
        x[picked] += y[picked] + step


def product(x, y):
    picked = x > y
    return (x[picked] * y[picked]).sum()


def given(*shape):
    return whole(*shape, dtype=float), whole(*shape, dtype=float)[::-1].copy()


@pytest.mark.parametrize("program", [update, update_in_a_loop, product])
def test_one_mask_needs_no_filter(on, program):
    assert not {"filter", "permute"} & set(kernels(program, *given(40, 51)))
    behaves(program, [given(40, 51), given(0, 3), given(1, 1), given(7)], on)


def test_different_masks_are_still_checked(on):
    def mixed(x, y):
        x[x > 1] = y[y > 1] + x[x > 1]

    behaves(mixed, [(np.array([0.0, 2, 3]), np.array([4.0, 5, 0]))], on)
    with pytest.raises(ValueError, match="test_masks.py"):
        fs.jit(mixed, on=on)(np.array([0.0, 2, 3]), np.array([4.0, 5, 6]))


def test_a_gather_is_made_only_where_the_mask_holds(on):
    def looked_up(x, at, table):
        valid = at < len(table)
        x[valid] = table[at[valid]]

    behaves(looked_up, [(np.zeros(4), np.array([1, 99, 0, 7]), np.array([5.0, 6]))], on)
