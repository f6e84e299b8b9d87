"""A read stays under the check of its array's length, even once its index is a constant."""

import numpy as np
import pytest

import fissile as fs
from fissile.backends import reference
from fuzz import optimised


def stored_in_a_slice(x):
    padded = np.zeros(3)
    padded[1:] = x
    return padded[2]


@pytest.mark.parametrize(
    "read",
    [
        lambda x: (x * 2).reshape(2, 1)[1, 0],
        lambda x: np.pad(x, 1, "edge")[0],
        stored_in_a_slice,
    ],
)
def test_a_branch_that_is_not_taken_reads_nothing(read, monkeypatch):
    monkeypatch.setattr(reference, "run", optimised.passes)  # it checks every index

    def f(x, wanted):
        return read(x) if wanted[0] else 0.0

    jitted = fs.jit(f, on="reference")
    for x, wanted in [(np.arange(2.0), np.ones(1)), (np.zeros(0), np.zeros(1))]:
        assert jitted(x, wanted) == f(x, wanted)
