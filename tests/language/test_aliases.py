"""A variable that a run-time branch or loop binds still names the array that it was given."""

import numpy as np
import pytest

import fissile as fs
from traced import agrees_with_python, traced

X = np.arange(4.0)


def written_through_the_alias(a, b, n):
    chosen = a if n > 1 else b
    chosen[0] = 9
    return chosen


def written_directly(a, b, n):
    chosen = a if n > 1 else b * 2
    a += 1
    return chosen


def two_choices(a, b, n):
    first, second = (a if n > 1 else b), (a if n % 2 else b[1:].copy())
    first *= 3
    return second


def chosen_in_each_step(a, b, n):
    for i in range(n):
        target = a if i % 2 else b
        target[i] += 5
    return n


def chosen_in_a_branch(a, b, n):
    kept = b.copy()
    if n:
        kept = a if n > 1 else b
        kept += 1
    return kept


def written_and_then_dropped(a, b, n):
    for _ in range(n):
        a[0] += 1
        a = a * 2
    a[1] = 7
    return a


def remembered_while_it_changes(a, b, n):
    best = b
    for i in range(n):
        a += 1
        if i == 1:
            best = a
    return best


def swapped_in_nested_loops(a, b, n):
    for i in range(n):
        for _ in range(i + 1):
            b[1:] = a[:-1] + 1
            a, b = b, a
        if i == 1:
            a, b = b, a
    return a


@pytest.mark.parametrize(
    "function",
    [
        written_through_the_alias,
        written_directly,
        two_choices,
        chosen_in_each_step,
        chosen_in_a_branch,
        written_and_then_dropped,
        remembered_while_it_changes,
        swapped_in_nested_loops,
    ],
)
def test_it_agrees_with_numpy(function):
    def whole(x, n):
        a, b = x + 1, x * 10
        return function(a, b, n), a, b

    agrees_with_python(whole, [(X, n) for n in range(5)])


def test_an_argument_that_cannot_be_reached_is_not_written():
    def f(x):
        for _ in range(100):
            x = x * 2
        x /= 3
        return x

    assert not traced(f, X).program.written


def test_writes_through_both_names_are_refused():
    def f(x, n):
        y = x if n else x * 2
        y[0] = 1
        x[1] = 2
        return y

    with pytest.raises(fs.Unsupported, match="copy"):
        traced(f, X, 1)
