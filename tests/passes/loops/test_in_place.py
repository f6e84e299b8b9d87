"""Assignments to a part of an array that also read other parts of it."""

import numpy as np
import pytest

from fissile.ir.array import Generate
from support.like_python import behaves
from support.plans import floats, nodes


def eliminated(a, k):
    a[k + 1 :, k:] -= np.outer(a[k + 1 :, k] / a[k, k], a[k, k:])


def pivoted(a, k):
    a[k:, k:] -= a[k:, k, None] * a[None, k, k:]


def from_its_first_column(a, k):
    a[k:, :k] *= a[k:, :1]


def transposed(a, k):
    a[:k, :k] -= a[:k, :k].T * a[0, :k]


def where_large(a, k):
    a[k:, k:] = np.where(a[k:, k:] > 0.5, a[k:, k:] - a[k:, k, None], a[k, k:])


SIZES = [(70, 90, 33), (9, 9, 0), (9, 9, 8), (9, 4, 4), (5, 5, -2), (3, 0, 0)]
CALLS = [(floats(rows, columns, dtype=float) + 0.1, k) for rows, columns, k in SIZES]


@pytest.mark.parametrize("program", [eliminated, pivoted, from_its_first_column, where_large])
def test_only_the_broadcast_parts_of_what_is_replaced_are_stored(on, program):
    assert {len(op.element.params) for op in nodes(Generate, program, *CALLS[0])} == {1}
    behaves(program, CALLS, on)


def test_a_read_of_the_whole_block_is_stored_whole(on):
    assert 2 in {len(op.element.params) for op in nodes(Generate, transposed, *CALLS[0])}
    behaves(transposed, CALLS, on)
