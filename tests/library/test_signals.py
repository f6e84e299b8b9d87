"""Windows, `unwrap`, `reduceat`, `histogram2d` and the modes of `pad` that compute values."""

import numpy as np
import pytest

import fissile as fs
from support.like_numpy import assert_alike, like_numpy

RNG = np.random.default_rng(0)
GRID = RNG.integers(-20, 20, (3, 5))


@pytest.mark.parametrize("count", [-1, 0, 1, 2, 7])
def test_windows(count):
    def windows(xp, n):
        return xp.bartlett(n), xp.blackman(n), xp.hamming(n), xp.hanning(n), xp.kaiser(n, 3)

    like_numpy(windows, count, close=True)


@pytest.mark.parametrize(
    "options", [{}, {"axis": 0, "discont": 12}, {"period": 4}, {"period": 5}, {"period": 6.0}]
)
def test_unwrap(options):
    for x in (GRID, GRID.astype(np.float32), GRID[:, :1]):
        like_numpy(lambda xp, x: xp.unwrap(x, **options), x, close=True)


@pytest.mark.parametrize("starts", [[0, 2], [2, 2, 0, 1], [1, 7], np.zeros(0, int)])
@pytest.mark.parametrize("name", ["add", "maximum", "logical_or"])
def test_reduceat(name, starts):
    def segments(xp, x, starts):
        return [getattr(xp, name).reduceat(x, starts, axis) for axis in (0, 1)]

    like_numpy(segments, GRID.astype(np.int8), np.asarray(starts))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bins": (2, 3), "range": [(-5, 5), (0, 20)], "density": True},
        {"bins": [np.array([-9, 0, 4]), 2], "weights": np.arange(15.0)},
        {"bins": [-20, -3, 1, 17]},
    ],
)
def test_histogram2d(options):
    x = GRID.ravel()
    like_numpy(lambda xp, x, y: xp.histogram2d(x, y, **options), x, x[::-1] / 1, close=True)


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("maximum", {}),
        ("minimum", {"stat_length": 2}),
        ("mean", {"stat_length": ((1, 9), (3, 2))}),
        ("median", {}),
        ("linear_ramp", {}),
        ("linear_ramp", {"end_values": (5, -4)}),
        ("reflect", {"reflect_type": "odd"}),
        ("symmetric", {"reflect_type": "odd"}),
    ],
)
def test_pad_with_computed_values(mode, options):
    for x in (GRID, GRID / 4, GRID[:1, :2]):
        for widths in (1, ((0, 2), (13, 11))):
            like_numpy(lambda xp, x: xp.pad(x, widths, mode, **options), x, close=True)


def test_kernels_on_every_back_end(on):
    def several(x, starts):
        sums = np.add.reduceat(np.pad(x, 1, "maximum"), starts)
        return sums, np.histogram2d(x, x * x, 3)[0]

    args = GRID.ravel() / 1, np.array([0, 5, 3, 9])
    assert_alike(fs.jit(several, on=on)(*args), several(*args))
