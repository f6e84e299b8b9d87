import numpy as np
import pytest

from support.agreement import sample
from support.likeness import like_numpy, reals, refuses

types = pytest.mark.parametrize("dtype", [np.int16, np.float32, np.complex128])


@types
def test_interp(dtype):
    def lines(x, xp, fp):
        return np.interp(x, xp, fp), np.interp(x, xp, fp, -1, 7.5), np.interp(0.5, xp, fp)

    x, xp = np.append(np.arange(-6, 6, 0.5), [np.nan, np.inf]), np.array([-3, -1, -1, 0, 4])
    like_numpy(lines, *[(x.reshape(2, -1), xp[:n], reals(n, dtype=dtype)) for n in (1, 2, 5)])


def test_interp_with_a_period_or_infinite_values():
    x = np.arange(-6, 6, 0.25)
    like_numpy(lambda x, a, b: np.interp(x, a, b, period=-5), (x, reals(6), reals(6, seed=1)))
    fp = np.array([1, np.inf, np.inf, 2, np.nan, 3])
    like_numpy(lambda x, a, b: np.interp(x, a, b), (x, np.arange(6.0), fp))


@types
@pytest.mark.parametrize("order", [1, 2])
def test_gradient(dtype, order):
    def slopes(f, h, t):
        edge = {"edge_order": order}
        whole = np.gradient(f, **edge), np.gradient(f, h, **edge), np.gradient(f, 2, t, **edge)
        return *whole, np.gradient(f[0], t, **edge), np.gradient(f.T, t, axis=0, **edge)

    points = np.array([0, 1, 3, 4, 8])
    like_numpy(slopes, *[(reals(4, n, dtype=dtype), 0.3, points[:n]) for n in (order + 1, 5)])


@types
def test_trapezoid(dtype):
    def areas(y, t):
        along = np.trapezoid(y, dx=0.5, axis=0), np.trapezoid(y.T, t, axis=0)
        return np.trapezoid(y), np.trapezoid(y, t), np.trapezoid(y, y * 2), *along

    like_numpy(areas, *[(reals(3, n, dtype=dtype), reals(n)) for n in (0, 1, 6)])


@types
def test_polyval(dtype):
    def values(p, x):
        return np.polyval(p, x), np.polyval([2, 0, 1], x), np.polyval(p, 2), np.polyval(x, x[0])

    like_numpy(values, *[(sample(n, np.float32), reals(2, 3, dtype=dtype)) for n in (1, 4, 6)])


def test_mistakes():
    x = reals(3)
    refuses(ValueError, "`fp` has 2", lambda x: np.interp(x, x, x[1:]), x)
    refuses(ValueError, "is empty", lambda x: np.interp(x, x[:0], x[:0]), x)
    refuses(ValueError, "not be zero", lambda x, p: np.interp(x, x, x, period=p), x, 0)
    refuses(ValueError, "needs 3 items", lambda x: np.gradient(x[1:], edge_order=2), x)
    refuses(ValueError, "2 coordinates", lambda x: np.gradient(x, x[1:]), x)
    refuses(TypeError, "2 spacings", lambda x: np.gradient(x, 1, 2), x)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("spacing", [0.5, np.arange(6.0), np.arange(6.0) ** 2])
def test_gradient_spreads_infinities_and_nans_as_numpy_does(order, spacing):
    calls = [(np.where(np.arange(6) == k, x, 1.0),) for k in range(6) for x in (np.inf, np.nan)]
    like_numpy(lambda x: np.gradient(x, spacing, edge_order=order), *calls)
