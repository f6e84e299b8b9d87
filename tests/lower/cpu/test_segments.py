from itertools import pairwise

import numpy as np

import fissile as fs
from support.plans import kernels


def sums(x, offsets):
    return fs.fold_segments(lambda a, b: a + b, 1, 2 * x, offsets=offsets)


def test_long_segments_are_shared_by_the_threads(cpu):
    lengths = np.array([0, 3, 200_000, 1, 32_767, 32_768, *range(40)] * 2)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    x = np.random.default_rng(0).integers(0, 9, offsets[-1])
    assert kernels(sums, x, offsets) == ["generate", "fold"]
    right = [1 + 2 * x[a:b].sum() for a, b in pairwise(offsets)]
    np.testing.assert_array_equal(fs.jit(sums, on=cpu)(x, offsets), right)
