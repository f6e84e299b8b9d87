import numpy as np
import pytest

from support.like_numpy import an_axis, arrays, extents, like_numpy


@pytest.mark.parametrize("mode", ["raise", "wrap", "clip"])
def test_take(mode):
    for rng, x in arrays(ranks=(1, 2, 3)):
        if x.size:
            axis = an_axis(rng, x) if rng.integers(3) else None
            indices = np.asarray(rng.integers(-3, 3, extents(rng, rng.integers(3)), np.int8))
            like_numpy(lambda xp, x, i: xp.take(x, i, axis=axis, mode=mode), x, indices)
    like_numpy(lambda xp, x: x.take([], mode=mode), np.arange(3))
    like_numpy(lambda xp, x: x.take([0], mode=mode), np.arange(0))


def test_take_along_axis():
    for rng, x in arrays(ranks=(1, 2, 3)):
        axis = an_axis(rng, x)
        shape = [rng.choice([1, extent]) for extent in x.shape]
        shape[axis] = 3 if x.shape[axis] else 0
        indices = rng.integers(-x.shape[axis], x.shape[axis] or 1, shape)
        like_numpy(lambda xp, x, i: xp.take_along_axis(x, i, axis=axis), x, indices)
    for indices in (np.array([[2]]), np.array([0]), np.zeros((2, 2))):
        like_numpy(lambda xp, x, i: xp.take_along_axis(x, i, axis=1), np.eye(2), indices)
    like_numpy(lambda xp, x, i: xp.take_along_axis(x, i, None), np.eye(2), np.array([3, 1]))
