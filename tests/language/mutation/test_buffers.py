"""Whatever holds one of the function's NumPy arrays sees a run-time value assigned into it."""

import collections
import functools
import itertools

import numpy as np
import pytest

import fissile as fs
from support.scenarios import plays_as_python

INPUTS = [np.array([3.0, -1, 4]), np.array([-2.0, 1, 5])]
HOLDERS = {
    "partial": (lambda a: functools.partial(np.dot, a), lambda held: held(np.ones(2))),
    "method": (lambda a: a.sum, lambda held: held()),
    "zip": (lambda a: zip(a, "ab"), lambda held: next(held)[0]),
    "chain": (lambda a: itertools.chain(a, a), sum),
    "deque": (lambda a: collections.deque([a]), np.array),
    "values": (lambda a: {0: a}.values(), sum),
    "long list": (lambda a: [a] * 300, np.sum),
    "deep list": (lambda a: [[[[a]]]], np.sum),
    "views": (lambda a: [a[1:], a[:1]], np.concatenate),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_a_holder_sees_a_later_write(name):
    hold, read = HOLDERS[name]

    def function(x):
        array = np.zeros(2)
        held = hold(array)
        array[0] = x[0]
        return read(held)

    plays_as_python(lambda jit: map(jit(function), INPUTS))


def test_a_loop_sees_what_it_writes_ahead():
    def function(x):
        array, total = np.zeros(3), 0.0
        for at, item in enumerate(array):
            array[(at + 1) % 3] = item + x[at]
            total += item
        return total

    plays_as_python(lambda jit: map(jit(function), INPUTS))


def test_an_empty_view_reads_nothing():
    def function(x):
        return np.tile([item for item in x if item > 100], 2)

    plays_as_python(lambda jit: [jit(function)(np.arange(3))])


@pytest.mark.parametrize("steps", [0, 1, 40])
def test_a_view_of_an_array_of_constants_stays_one_object(steps):
    def function(state, x):
        array = np.arange(3.0)
        view = other = array[::-1]
        for step in range(steps):
            array[step % 3] += x[0]
        state["kept"] = view
        return view, view is other

    state = {"kept": None}
    view, is_same = fs.jit(function, on="reference")(state, np.ones(1))
    assert is_same and view is state["kept"]
    assert view.tolist() == function({}, np.ones(1))[0].tolist()


def test_a_view_is_first_used_in_a_loop_that_has_assigned_into_its_array():
    def function(x):
        array = np.arange(3.0)
        view = array[::-1]
        for item in x:
            array[0] += item
            view[0] = view[-1] * 2
        return view.sum(), view

    plays_as_python(lambda jit: map(jit(function), INPUTS))


def test_an_array_of_constants_is_itself_after_a_branch():
    def function(x):
        array = np.ones(4)
        other = array
        return array is (array if x[0] > 0 else other), array is (array if x[0] > 0 else x)

    plays_as_python(lambda jit: [jit(function)(np.full(4, sign)) for sign in (1.0, -1.0)])
