"""A serial loop is cut in two, so that the statements which follow its recurrence are parallel."""

import numpy as np
import pytest

import fissile as fs
from support.like_python import behaves
from support.plans import floats, kernels


def costly(value):
    return value / (1 + value / (2 + value / (3 + value / (4 + value / (5 + value * value)))))


def after_a_scalar(x, out):
    level = 0.0
    for i in range(len(x)):
        before, level = level, 0.5 * level + x[i]
        out[i, 0] = costly(level) - before
    return level


def after_an_array(x, out):
    for i in range(1, len(x)):
        earlier = x[i - 1]
        x[i] = (x[i] + earlier) / 2
        if x[i] > 0.4:
            out[i, 1] = costly(earlier + out[i, 1])


def rows_beside_a_sum(x, out):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
        out[i, :] = out[i, :] * total + 1
    return total


def feeds_back(x, out):
    level = 0.0
    for i in range(len(x)):
        out[i, 0] = costly(level)
        level = out[i, 0] + x[i]
    return level


def given(count):
    return floats(count, dtype=float), floats(count, 40, dtype=float)


@pytest.mark.parametrize("program", [after_a_scalar, after_an_array, rows_beside_a_sum])
def test_followers_run_in_a_kernel_of_their_own(on, program):
    explained = fs.explain(fs.jit(program, on="cpu"), *given(50))
    assert len(explained.serial) == 1
    assert {"permute", "parallel_for"} & set(kernels(program, *given(50)))
    behaves(program, [given(count) for count in (0, 1, 50)], on, may_widen=True)


@pytest.mark.parametrize("program", [after_a_scalar, after_an_array, feeds_back])
def test_more_steps_than_a_block(program):
    behaves(program, [given(17_000)], "cpu")


def test_what_the_recurrence_needs_stays_in_it():
    assert not kernels(feeds_back, *given(50))


def test_a_bad_index_of_a_follower_is_raised():
    behaves(after_a_scalar, [(np.ones(5), np.ones((4, 2)))], "cpu")
