"""How often the body of a nest is traced."""

import numpy as np
import pytest

import fissile as fs
from fissile.language.staging.loops import Loop


@pytest.fixture
def attempts(monkeypatch):
    """Counts the attempts at every loop."""
    made, attempt = [], Loop.attempt
    monkeypatch.setattr(Loop, "attempt", lambda *args: made.append(1) or attempt(*args))
    return made


def writes(out, n, depth):
    for i in range(n):
        if depth == 1:
            out[i] += 1
        else:
            writes(out, n, depth - 1)


def sums(x, n, depth, total=0.0):
    for i in range(n):
        total = total + x[i] if depth == 1 else sums(x, n, depth - 1, total)
    return total


@pytest.mark.parametrize("nest", [writes, sums])
def test_attempts_do_not_double_with_each_level_of_a_nest(nest, attempts):
    depth, ours, theirs = 6, np.ones(2), np.ones(2)
    found = fs.jit(lambda x, n: nest(x, n, depth), on="reference")(ours, 2)
    assert found == nest(theirs, 2, depth)
    assert ours.tolist() == theirs.tolist()
    assert len(attempts) <= sum(range(2, depth + 2))


def test_an_array_that_an_inner_loop_wrote_only_at_first_is_left_alone():
    def function(a, b, n):
        into = a
        for _ in range(n):
            for j in range(n):
                into[j] += 1
            into = b
        return into.sum()

    ours, theirs = [np.zeros(3), np.ones(3)], [np.zeros(3), np.ones(3)]
    assert fs.jit(function, on="reference")(*ours, 3) == function(*theirs, 3)
    np.testing.assert_array_equal(ours, theirs)


def test_one_loop_may_write_a_different_array_each_time_that_it_is_reached():
    def function(a, b, source, n):
        for _ in range(n):
            for into, read in ((a, source), (b, a)):
                for j in range(n):
                    into[j] += read[j]

    source = np.arange(3.0)
    source.flags.writeable = False
    ours, theirs = [np.zeros(3), np.ones(3)], [np.zeros(3), np.ones(3)]
    fs.jit(function, on="reference")(*ours, source, 3)
    function(*theirs, source, 3)
    np.testing.assert_array_equal(ours, theirs)


def test_nor_do_they_where_the_nest_binds_an_argument_anew(attempts):
    def halves(x, n, depth):
        for _ in range(n):
            x = x / 2 if depth == 1 else halves(x, n, depth - 1)
        return x

    depth, x = 6, np.ones(2)
    compiled = fs.jit(lambda x, n: halves(x, n, depth), on="reference")
    assert compiled(x, 2).tolist() == halves(x, 2, depth).tolist()
    assert compiled(x, 0) is x
    assert len(attempts) <= sum(range(2, depth + 2))
