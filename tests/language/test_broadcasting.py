import itertools
import re

import numpy as np
import pytest

import fissile as fs
from support.traced import compiled, same, traced, value


@pytest.mark.parametrize("add", [fs.add, lambda x, y: fs.map(fs.add, x, y)])
def test_run_time_extents_broadcast_as_in_numpy(add):
    run = compiled(add, np.zeros((1, 1)), np.zeros(1))
    for rows, columns, length in itertools.product((0, 1, 2), (0, 1, 3), (0, 1, 2, 3)):
        x, y = np.arange(1.0 * rows * columns).reshape(rows, columns), np.arange(1.0 * length)
        if columns == length or 1 in (columns, length):
            same(run(x, y), x + y)
        else:
            with pytest.raises(ValueError, match=re.escape(f"{x.shape} and {y.shape}")):
                run(x, y)


def test_known_extents_fail_at_once():
    with pytest.raises(ValueError, match=r"\(2, 3\) and \(4,\)\n  at .*test_broadcasting"):
        fs.use(np.zeros((2, 3))) + np.zeros(4)


def test_each_pair_of_extents_is_checked_once_in_the_form_that_passes_know():
    effects = traced(
        lambda x, y: (x + y) * x - y, np.zeros((2, 2)), np.zeros((2, 2))
    ).program.effects
    assert [check.condition.op for check in effects] == ["broadcastable"] * 2


def test_a_check_outside_jit_travels_with_its_result_alone():
    sized_by_data = fs.generate(fs.sum(np.array([1, 2])), lambda i: i)
    bad = sized_by_data + np.arange(2)
    same(value(sized_by_data + 1), np.array([1, 2, 3]))
    with pytest.raises(ValueError, match=r"\(3,\) and \(2,\)"):
        value(bad)
