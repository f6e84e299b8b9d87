import itertools

import numpy as np
import pytest

import fissile as fs
from support.agreement import sample
from support.likeness import like_numpy


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
def test_unique_with_each_set_of_results(dtype):
    def distinct(x):
        return [np.unique(x, *flags) for flags in itertools.product((False, True), repeat=3)]

    like_numpy(distinct, *[(sample(shape, dtype),) for shape in (0, 1, 40, (3, 5))])


@pytest.mark.parametrize("equal_nan", [False, True])
def test_unique_with_nans(equal_nan):
    x = np.array([2, np.nan, 1, np.nan, 2, np.inf])
    like_numpy(lambda x: np.unique(x, True, True, True, equal_nan=equal_nan), (x,))


def test_isin():
    def among(x, others):
        return np.isin(x, others), np.isin(x, others, invert=True), np.isin(x, [1, 2])

    x = np.append(sample(11), np.nan).reshape(3, 4)
    like_numpy(among, *[(x, y) for y in (sample((2, 4), np.int8), x[2], x[:0], np.float32(3))])


def test_unique_rows_are_left_to_numpy():
    rows, unique = sample((3, 2))[[0, 1, 0]], lambda x: np.unique(x, axis=0)
    np.testing.assert_array_equal(fs.jit(unique, on="reference")(rows), unique(rows))
