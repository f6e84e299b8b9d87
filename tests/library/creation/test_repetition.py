import numpy as np
import pytest

import fissile as fs
from support.like_numpy import an_axis, arrays, extents, like_numpy
from support.traced import call


def test_tile():
    for rng, x in arrays():
        reps = extents(rng, rng.integers(4))
        like_numpy(lambda xp, x: xp.tile(x, reps), x)
        like_numpy(lambda xp, x, *reps: xp.tile(x, reps), x, *reps)


def test_repeat():
    for rng, x in arrays(ranks=(1, 2, 3)):
        axis = an_axis(rng, x)
        counts = rng.integers(0, 4, x.shape[axis]).astype(rng.choice(["i8", "u1"]))
        like_numpy(lambda xp, x, n: (xp.repeat(x, n), x.repeat(n, axis)), x, int(rng.integers(4)))
        like_numpy(lambda xp, x, n: xp.repeat(x, n, axis=axis), x, counts)
        like_numpy(lambda xp, x: xp.repeat(x, [2]), x)


@pytest.mark.parametrize("counts", [-1, np.array([1, -1, 1]), np.array([1, 2]), np.ones(3)])
def test_bad_counts(counts):
    like_numpy(lambda xp, x, n: xp.repeat(x, n), np.arange(3), counts)


@pytest.mark.parametrize("counts", [2**62, np.full(4, 2**62)])
def test_a_length_that_would_wrap_is_an_error(counts):
    with pytest.raises((ValueError, MemoryError), match="too many items|add up to"):
        call(fs.repeat, np.arange(4), counts)


def test_roll():
    for rng, x in arrays(ranks=(1, 2, 3)):
        axes = an_axis(rng, x), an_axis(rng, x)
        a, b = rng.choice([-1000, -7, -1, 0, 1, 2, 9, 2**62], 2).tolist()
        like_numpy(lambda xp, x: (xp.roll(x, a), xp.roll(x, a, axes), xp.roll(x, (a, b), axes)), x)
        like_numpy(lambda xp, x, a, b: (xp.roll(x, a), xp.roll(x, (a, b), axes)), x, a, b)
    like_numpy(lambda xp, x: xp.roll(x, 1), np.array(3))
    like_numpy(lambda xp, x: xp.roll(x, (1, 2, 3), (0, 1)), np.eye(2))
