"""A length against a limit gives what the rounded length gives, though squares mostly decide."""

import numpy as np
import pytest

import fissile as fs


def compare(length, limit):
    return length < limit, length <= limit, length > limit, length >= limit


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_squares_never_decide_otherwise(on, dtype):
    form, random = np.finfo(dtype), np.random.default_rng(0)
    odd = [0, form.smallest_subnormal, form.tiny, 1e-20, 1, -3, 1e20, form.max, np.inf, np.nan]
    x, y, limit = (axis.ravel() for axis in np.meshgrid(*[np.array(odd, dtype)] * 3))
    near = random.normal(size=(2, 4000)).astype(dtype)
    edge = np.hypot(*near) * (1 + form.eps * random.integers(-40, 41, 4000)).astype(dtype)
    x, y, limit = map(np.concatenate, zip((x, y, limit), (*near, edge)))
    lengths = fs.jit(lambda x, y: np.hypot(x, y), on=on)(x, y)
    got = fs.jit(lambda x, y, limit: compare(np.hypot(x, y), limit), on=on)(x, y, limit)
    np.testing.assert_array_equal(got, compare(lengths, limit))
