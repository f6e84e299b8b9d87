"""A loop or a branch carries all that its body changes, by whatever way the body reaches it."""

import collections
import functools
import types

import numpy as np
import pytest

from support.scenarios import plays_as_python


def after_a_first_step_that_changes_a_type(x, tally):
    for _ in range(len(x)):
        x = x * 1j
        tally["n"] += 1


def through_the_methods_of_a_local_class(x, tally):
    class Counting:
        def __enter__(self):
            tally["n"] += 1

        def __exit__(self, *error):
            self.add(10)

        @staticmethod
        def add(count):
            tally["n"] += count

    for _ in x:
        with Counting():
            pass


def through_a_chosen_object_of_a_local_class(x, tally):
    class Adder:
        def __init__(self, count):
            self.count = count

        def add(self):
            tally["n"] += self.count

    one, ten = Adder(1), Adder(10)
    (one if len(x) > 2 else ten).add()


def in_a_local_class(x, tally):
    class Counter:
        count = 0

    for _ in x:
        Counter.count += 1
    tally["n"] = Counter.count


def in_a_function(x, tally):
    def count(*, into=tally):
        into["n"] += count.step
        count.step += 1

    count.step = 1
    for _ in x:
        count()


def through_a_comparison(x, tally):
    def compare(a, b):
        tally["n"] += 1
        return a - b

    key = functools.cmp_to_key(compare)
    if len(x) > 2:
        bool(key(1) < key(2))


def through(wrap, unwrap):
    def change(x, tally):
        holder = wrap(tally)
        for _ in x:
            unwrap(holder)["n"] += 1

    return change


@pytest.mark.parametrize(
    "change",
    [
        after_a_first_step_that_changes_a_type,
        through_the_methods_of_a_local_class,
        through_a_chosen_object_of_a_local_class,
        in_a_local_class,
        in_a_function,
        through_a_comparison,
        through(lambda d: collections.ChainMap(d), lambda chain: chain),
        through(lambda d: ValueError(d), lambda error: error.args[0]),
        through(lambda d: types.MappingProxyType({0: d}), lambda proxy: proxy[0]),
        through(lambda d: {0: d}.values(), lambda values: [*values].pop()),
    ],
)
def test_a_change_happens_as_often_as_in_python(change):
    def counted(x):
        tally = {"n": 0}
        change(x, tally)
        return tally["n"]

    plays_as_python(lambda jit: map(jit(counted), [np.ones(n) for n in (0, 2, 5)]))
