"""Assignments in a loop are in place, whatever is read before them and used after."""

import numpy as np
import pytest

import fissile as fs
from fissile.analysis.versions import only_updates
from fissile.ir.array import For
from fissile.ir.array.walk import postorder
from support.agreement import assert_same


def swap_rows(a, b):
    for i in range(len(a) - 1):
        t = a[i].copy()
        a[i] = a[i + 1]
        a[i + 1] = t


def swap_rows_item_by_item(a, b):
    for i in range(len(a) - 1):
        t = 2 * a[i]
        for j in range(1, a.shape[1]):
            a[i, j] = a[i + 1, j] + a[i, j - 1]
        for j in range(1, a.shape[1]):
            a[i + 1, j] = t[j] - a[i + 1, j - 1]


def read_before_a_branch(a, b):
    for i in range(1, len(a)):
        t = a[i - 1, 0]
        if b[i - 1, 0] > 3:
            a[i - 1, 0] = a[i, 1]
        b[i, 0] = t


def read_before_a_loop_that_may_raise(a, b):
    for i in range(1, len(a)):
        t = a[i - 1, 2]
        for j in range(1, a.shape[1]):
            if a[i, j] < -1:
                raise ValueError("negative")
            a[i - 1, j] = a[i - 1, j - 1] + a[i, j]
        b[i, 0] = t + b[i - 1, 0]


def total_before_a_write(a, b):
    for i in range(1, len(a)):
        t = a[i - 1].sum()
        a[i - 1, 0] = a[i, 0]
        b[i, 0] = t + b[i - 1, 0]


LOOPS = [
    swap_rows,
    swap_rows_item_by_item,
    read_before_a_branch,
    read_before_a_loop_that_may_raise,
    total_before_a_write,
]


def arguments():
    return [*np.random.default_rng(0).integers(0, 9, (2, 40, 37)).astype(float)]


@pytest.mark.parametrize("loop", LOOPS)
def test_no_step_copies_an_array(loop):
    ours, theirs, compiled = arguments(), arguments(), fs.jit(loop, on="cpu")
    with fs.profile() as profile:
        compiled(*ours)
    loop(*theirs)
    assert_same(ours, theirs)
    assert not profile.copies


def test_a_read_of_a_copy_does_not_overtake_the_test_that_guards_it(on):
    def f(a, k):
        old = a.copy()
        for i in range(1, len(a)):
            a[i] += a[i - 1] // 2
            if k >= len(a):
                raise ValueError("too far")
        return old[k]

    with pytest.raises(ValueError, match="too far"):
        fs.jit(f, on=on)(np.arange(40), 40)


def test_a_chain_of_conditional_updates_is_followed_in_linear_time():
    def levels(readings):
        out = np.zeros(len(readings), np.int64)
        for k in range(len(readings)):
            for mark in range(32):
                if readings[k] > 10 * mark:
                    out[k] += 1
        return out

    program = fs.explain(fs.jit(levels, on="reference"), np.arange(3))._strategy.program
    [loop] = [node for node in postorder(program.roots) if isinstance(node, For)]
    assert only_updates(loop)  # following both sides of each branch takes 2 ** 32 steps
