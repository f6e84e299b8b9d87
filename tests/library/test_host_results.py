"""What NumPy's own functions give, where they run as host calls."""

import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import fissile as fs


def into_out(x):
    out = np.zeros_like(x)
    result = np.float_power(x, 2, out=out)
    result[0] = -1
    out[1] = -2
    return result is out, out + result


def into_two(x):
    parts = np.zeros_like(x), x
    fraction, whole = np.modf(x * 1.5, *parts)
    whole += 1
    return fraction is parts[0] and whole is x, fraction + x


def as_it_is(x):
    made = x + 1
    same = np.real_if_close(made)
    same[0] = 9
    return same is made, made


@pytest.mark.parametrize("function", [into_out, into_two, as_it_is])
def test_an_array_that_is_given_back_is_that_very_array(function, on):
    ours, theirs = np.arange(3.0), np.arange(3.0)
    np.testing.assert_equal(fs.jit(function, on=on)(ours), function(theirs))
    np.testing.assert_equal(ours, theirs)


def test_a_dead_weak_proxy_may_be_in_reach():
    table = np.poly1d([2.0, 1.0])
    vars(table)["owner"] = SimpleNamespace(gone=weakref.proxy(set()))
    assert fs.jit(lambda x: table(x), on="reference")(np.arange(2.0)).tolist() == [1, 3]
