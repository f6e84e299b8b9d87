"""A recurrence through an array carries its last item as a scalar."""

import numpy as np
import pytest

from fissile.ir.array import For
from support.like_python import behaves
from support.plans import floats, nodes


def forward(x):
    for i in range(1, len(x)):
        x[i] = x[i] - 0.5 * x[i - 1]


def backward(x):
    for i in range(len(x) - 3, -1, -2):
        x[i] = x[i + 2] * 0.5 + x[i + 1]


def two_behind(x):
    for i in range(2, len(x)):
        x[i] = x[i] - 0.5 * x[i - 2]


def sometimes(x):
    for i in range(1, len(x)):
        if x[i] > 0.5:
            x[i] = x[i - 1] + 1


def overwritten(x):
    for i in range(1, len(x)):
        x[i] = x[i - 1] + 1
        x[len(x) // 2] = 0


@pytest.mark.parametrize("program", [forward, backward])
def test_the_last_item_is_carried(program):
    assert any(len(loop.init) == 2 for loop in nodes(For, program, np.ones(9)))


@pytest.mark.parametrize("program", [forward, backward, two_behind, sometimes, overwritten])
def test_each_recurrence_gives_what_python_gives(cpu, program):
    behaves(program, [(floats(count, dtype=float),) for count in (0, 1, 2, 3, 50)], cpu)
