"""Numba's code moves over by changing one decorator."""

import numba
import numpy as np
import pytest

import fissile as fs


@numba.vectorize
def signed(x, y):
    return x * y if x > 0 else -y


@numba.vectorize(["uint8(uint8, uint8)", "float64(float64, float64)"])
def mean(x, y):
    return (x + y) // 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: signed(x, 2),
        lambda x: signed(x[:, None], x * np.float32(0.5)),
        lambda x: mean(x, x),
        lambda x: mean(x, 0.5),
        lambda x: mean(x[1], x[2]),
    ],
)
def test_a_vectorized_helper_is_compiled(function):
    x, compiled = np.array([0, 200, 255], np.uint8), fs.jit(function, on="reference")
    np.testing.assert_array_equal(compiled(x), function(x), strict=True)
    assert not compiled._strategy((x,), {})[0].effects.calls


def test_the_rest_of_a_vectorized_helper_runs_on_the_host():
    def function(x):
        out = np.zeros_like(x)
        mean(x, x[::-1], out=out)
        return out + mean.reduce(x)

    x = np.array([1.0, 5.0, 11.0])
    np.testing.assert_array_equal(fs.jit(function, on="reference")(x), function(x), strict=True)


@pytest.mark.parametrize(
    ("args", "options", "advice"),
    [
        ((), {"fastmath": True}, "fast_math=True"),
        ((abs,), {"nopython": True, "cache": True}, "(?s)`nopython`.*`cache`"),
        (("float64(float64)",), {}, "types come from"),
        ((numba.float64(numba.float64),), {}, "types come from"),
        ((), {"colour": 1}, "its options are"),
    ],
)
def test_numbas_options_get_ours(args, options, advice):
    with pytest.raises(TypeError, match=advice):
        fs.jit(*args, **options)
