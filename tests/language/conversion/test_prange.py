"""`prange` is `range` that lets sums be reordered."""

import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import For, UnorderedFor
from fissile.ir.array.walk import postorder


def loops_of(function, *args):
    program = fs.explain(fs.jit(function, on="reference"), *args)._strategy.program
    return [type(node) for node in postorder(program.roots) if isinstance(node, For)]


def nested(steps):
    def total(x):
        s = 0.0
        for i in steps(1, len(x), 2):
            for j in range(x.shape[1]):
                s += x[i, j]
        return s

    return total


def test_it_is_range_outside_jit():
    assert fs.prange(2, 9, 3) == range(2, 9, 3)


def test_only_its_own_loop_is_unordered(on):
    x = np.arange(35.0).reshape(7, 5)
    assert fs.jit(nested(fs.prange), on=on)(x) == x[1::2].sum()
    assert loops_of(nested(fs.prange), x) == [For, UnorderedFor]


def test_numbas_means_the_same():
    numba = pytest.importorskip("numba")
    assert loops_of(nested(numba.prange), np.ones((7, 5))) == [For, UnorderedFor]


def test_it_is_range_outside_a_for_statement():
    def f(x):
        return len(fs.prange(len(x))), sum(x[i] for i in fs.prange(3))

    assert fs.jit(f, on="reference")(np.arange(5)) == (5, 3)
