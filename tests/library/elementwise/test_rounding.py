import itertools

import numpy as np
import pytest

import fissile as fs
from support.like_numpy import arrays, items, like_numpy
from support.traced import call, same


def test_clip():
    for rng, x in arrays(special=True):
        low = items(rng, x.shape[-1:], x.dtype)
        like_numpy(lambda xp, x, low: (xp.clip(x, low, 3), x.clip(max=2.5)), x.real, low.real)
        like_numpy(lambda xp, x: np.clip(x, a_min=1, a_max=None), x.real)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint64])
def test_a_python_bound_beyond_the_type_clips_nothing(dtype):
    for low, high in itertools.product((-(10**6), 2), (3, 10**6)):
        like_numpy(lambda xp, x, a, b: xp.clip(x, a, b), np.arange(5, dtype=dtype), low, high)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "i2", "u8"])
@pytest.mark.parametrize("decimals", [-2, -1, 0, 1, 2])
def test_round(dtype, decimals):
    x = np.array([0.5, 1.5, 2.5, 0.125, 3.14159, 15, 25, 149.99, 250]).astype(dtype)
    x = x * (1 - 1j) if dtype == "c8" else x
    like_numpy(lambda xp, x, decimals: (xp.round(x, decimals), x.round()), x, decimals)


def test_they_work_on_elements():
    x = np.float32([0.26, 7])
    same(call(lambda x: fs.map(lambda v: fs.clip(v, 0, 1).round(1), x), x), np.float32([0.3, 1]))
