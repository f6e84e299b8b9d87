import numpy as np
import pytest

import fissile as fs
from support.agreement import extremes, pairs, sample
from support.likeness import assert_close, like_numpy, reals, refuses


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.float64])
def test_formulas_at_the_extremes(dtype):
    def formulas(x, y):
        cleaned = np.nan_to_num(x), np.nan_to_num(x, nan=1, posinf=2, neginf=-3)
        close = np.isclose(x, y), np.isclose(x, y, 0.5, 1, True), np.isclose(x, 1), np.isclose(3, y)
        return *cleaned, *close, np.heaviside(x, y), np.heaviside(x, 0.5), np.angle(x)

    like_numpy(formulas, pairs(extremes(dtype), extremes(dtype)))


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.complex64])
def test_sinc_and_angle(dtype):
    x = np.append(reals(9, dtype=dtype) / 3, 0).astype(dtype)
    like_numpy(lambda x: (np.sinc(x), np.angle(x), np.angle(x, deg=True)), (x,))


def test_nan_to_num_on_parts_and_in_place():
    z = np.array([complex(np.nan, 1), complex(2, -np.inf)])
    like_numpy(lambda z: (np.nan_to_num(z), np.nan_to_num(z[:1], copy=False)), (z,))


def test_select():
    def chosen(x, y):
        return np.select([x > 3, y > 0], [x, y]), np.select([x > 3, x > 0], [1, x], 0.5)

    like_numpy(chosen, (sample((3, 4), np.int8), sample(4, np.float32)))
    refuses(TypeError, "booleans", lambda x: np.select([x], [x]), sample(3))
    refuses(ValueError, "one choice for each", lambda x: np.select([x > 0], []), sample(3))


def test_whole_arrays():
    def same(a, b):
        return np.array_equal(a, b), np.array_equal(a, b, True), np.allclose(a, a + 1e-9)

    x = np.array([1, 1, np.nan])
    others = [x, x[:1], x[:2], x[:0], x[None], np.ones(2, int)]
    like_numpy(same, *[(a, b) for a in (x, x[:2], x[:0]) for b in others])


def test_inside_a_scalar_function():
    def formula(t):
        return np.sinc(t) + np.heaviside(t, 1) + np.isclose(t, 2) + np.polyval([1, 2], t)

    x = sample(9)
    assert_close(fs.run(fs.map(formula, x), on="reference"), formula(x))
