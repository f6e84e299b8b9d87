"""A sample of NumPy's extras on every back end. tests/library has each in breadth."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from support.agreement import assert_same, sample
from support.likeness import like_numpy, reals, refuses


def test_pad(on):
    def padded(x, n):
        modes = ("edge", "reflect", "symmetric", "wrap")
        return np.pad(x, (n, 1), constant_values=(7, 8)), [np.pad(x, (2, n), m) for m in modes]

    calls = [(sample(s, np.float32), n) for s in ((1, 1), (2, 3), (5, 70)) for n in (0, 19)]
    like_numpy(padded, *calls, on=on)


def test_convolve(on):
    def filtered(a, v):
        return np.convolve(a, v), np.correlate(a, v, "same"), np.convolve(a, v, "valid")

    lengths = [(1, 1), (4, 9), (70, 2), (33, 33), (5, 300), (1000, 40)]
    like_numpy(filtered, *[(sample(n, "f4"), sample(m, "f4", 1)) for n, m in lengths], on=on)


def test_histograms(on):
    def counts(x, n):
        bins = abs(x).astype(np.int32)
        equal = np.histogram(x, n), np.histogram(x, n, (-0.7, 2.1))
        return *equal, np.histogram(x, [-1, 0, 5]), np.bincount(bins, bins), np.digitize(x, [2, 0])

    calls = [(sample(k, np.float32) * np.float32(0.7), n) for k in (1, 37, 3000) for n in (4, 18)]
    like_numpy(counts, *calls, on=on, compare=assert_same)
    refuses(ValueError, "there is -1", lambda x: np.bincount(x), np.array([3, -1]), on=on)


def test_linear_algebra(on):
    def products(a, x, n):
        chains = (
            np.einsum("ij,jk,k", a, a, x),
            np.einsum("ii,j", a, x),
            np.linalg.matrix_power(a, n),
        )
        norms = np.linalg.norm(a, axis=0), np.linalg.norm(a, 1)
        return *chains, *norms, np.kron(a[:2], x), np.diag(x, n), np.cross(a[:, :3], x[:3])

    like_numpy(products, *[(sample((k, k)), sample(k), n) for k, n in ((3, 0), (19, 5))], on=on)


def test_samples(on):
    def calculus(t, y, x):
        rolling = sliding_window_view(y, 3).max(axis=1)
        return (
            np.interp(x, t, y),
            np.gradient(y, t),
            np.trapezoid(y, t),
            np.polyval(y[:4], x),
            rolling,
        )

    calls = [
        (np.sort(sample(n) / 99 + np.arange(n)), reals(n), reals(k)) for n, k in ((3, 0), (40, 70))
    ]
    like_numpy(calculus, *calls, on=on)


def test_statistics(on):
    def statistics(x, gaps):
        ordered = np.median(x, 1), np.nanpercentile(gaps, [10, 75], 0), np.nanstd(gaps), np.cov(x)
        return *ordered, np.unique(x, True, True, True), np.isin(x, gaps[0])

    calls = [(x := sample(shape), np.where(x == 3, np.nan, x)) for shape in ((3, 2), (9, 40))]
    like_numpy(statistics, *calls, on=on)
