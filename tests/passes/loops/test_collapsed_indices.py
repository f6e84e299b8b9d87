"""Axes that are walked as one run of memory get one index, however short the rows are."""

import numpy as np
import pytest

import fissile as fs
from fissile.ir import array as ir
from support.agreement import assert_same
from support.plans import nodes


def _set_rows(x, y, k):
    y = y * 2
    y[1:-1] = x[2:] + x[:-2]
    return y


def _rows(x):
    return np.arange(len(x))[:, None, None]


#: Each with the rank that is left.
JOINED = {
    "differences": (1, lambda x, y, k: x[1:] - x[:-1]),
    "a run-time shift": (1, lambda x, y, k: x[k % 5 :] + 1),
    "concatenation": (1, lambda x, y, k: np.concatenate([x, y[1:], x])),
    "concatenation in the middle": (2, lambda x, y, k: np.concatenate([x, y], axis=1)),
    "stack": (2, lambda x, y, k: np.stack([x, y])),
    "padding": (1, lambda x, y, k: np.pad(x, ((2, 40), (0, 0), (0, 0)), constant_values=7)),
    "assigned rows": (1, _set_rows),
    "rows up to one": (1, lambda x, y, k: np.where(_rows(x) <= 2, x, y)),
    "rows past the end": (1, lambda x, y, k: np.where(_rows(x) > 1 << 55, x, y)),
    "rows before the start": (1, lambda x, y, k: np.where(_rows(x) > -(1 << 55), x, y)),
    "rows from one that may wrap": (2, lambda x, y, k: np.where(_rows(x) + k < 3, x, y)),
    "reversed rows": (2, lambda x, y, k: x[::-1] + y),
}


def _arguments(shape, k=2):
    x, y = np.random.default_rng(0).integers(0, 99, (2, *shape), np.int32)
    return x, y, np.int64(k)


@pytest.mark.parametrize("name", JOINED)
def test_rows_are_joined(name):
    rank, function = JOINED[name]
    for shape in (300, 5, 10), (9, 40, 50):
        [loop] = nodes(ir.Generate, function, *_arguments(shape))
        assert len(loop.element.params) == rank


@pytest.mark.parametrize("name", JOINED)
def test_joined_rows_have_the_same_items(cpu, name):
    function = JOINED[name][1]
    compiled = fs.jit(function, on=cpu)
    for shape in (300, 5, 10), (9, 7, 45), (2, 3, 2), (4, 0, 5), (0, 3, 5):
        for k in 2, -1, 2**63 - 2:
            arguments = _arguments(shape, k)
            assert_same(compiled(*arguments), function(*arguments))
