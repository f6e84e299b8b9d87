"""Loops whose steps each take a column, which become operations on all columns at once."""

import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import ParallelFor
from support.like_python import behaves
from support.plans import nodes, whole


def project_out(a, q):
    weights = np.zeros(a.shape[1])
    for j in range(1, a.shape[1]):
        weights[j] = q @ a[:, j]
        a[:, j] -= q * weights[j]
    return weights


def with_a_temporary(a, q):
    for j in range(a.shape[1]):
        t = a[:, j] * q + j
        a[:, j] = t[::-1] - t.sum()


def by_rows(a, q):
    for i in range(len(a)):
        a[i, :] -= a[i, :].sum() * q[i]


def given(rows, columns):
    return whole(rows, columns, dtype=float), whole(rows, dtype=float)


@pytest.mark.parametrize("program", [project_out, with_a_temporary])
def test_the_lanes_run_across_the_columns(on, program):
    assert not nodes(ParallelFor, program, *given(40, 50))
    behaves(program, [given(*shape) for shape in [(40, 50), (0, 3), (3, 0), (1, 1), (70, 2)]], on)


def test_a_step_that_takes_a_row_stays_whole():
    assert nodes(ParallelFor, by_rows, *given(40, 50))


def test_shapes_are_checked_only_if_there_is_a_step():
    calls = [(np.ones((4, columns)), np.ones(5)) for columns in (0, 1)]
    behaves(project_out, calls, "cpu")
    with pytest.raises(ValueError, match="test_columns.py"):
        fs.jit(project_out, on="cpu")(np.ones((4, 3)), np.ones(5))
