import numpy as np
import pytest

import fissile as fs
from support.agreement import assert_same, sample
from support.likeness import exactly, like_numpy, reals, refuses


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.int64])
def test_bincount(dtype):
    def counts(x, w, n):
        return np.bincount(x), np.bincount(x, minlength=n), np.bincount(x, w, n)

    calls = [(abs(sample(k, dtype)), reals(k, dtype="f4"), n) for k in (1, 50) for n in (0, 20)]
    like_numpy(counts, *calls)
    like_numpy(lambda x: (np.bincount(x), np.bincount(x, minlength=2)), (sample(0, dtype),))


@pytest.mark.parametrize("dtype", [np.int8, np.uint64, np.float16, np.float32, np.float64])
def test_equal_bins_are_exactly_those_of_numpy(dtype):
    def counts(x, n):
        spans = [None, (0, 7), (0.1, 2.9), (np.float32(0.3), np.float32(5)), (2, 2)]
        return [np.histogram(x, n, span) for span in spans], np.histogram_bin_edges(x, n)

    tenths = (np.arange(100) / 10).astype(dtype)
    data = [tenths, abs(reals(7, 9)).astype(dtype), tenths[20:21]]
    calls = [(x, n) for x in data for n in (1, 7, 28, 70)]
    like_numpy(counts, *calls, (tenths[:0], 4), compare=assert_same)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("low", "high"), [(0.1, 2.9), (1000, 1001), (-3e-38, 7e-38)])
def test_items_beside_each_edge(on, dtype, low, high):
    edges = np.histogram_bin_edges(np.array([low, high], dtype), 97)
    ulps = np.arange(-40, 41, dtype=dtype)[:, None] * np.spacing(edges)
    x = np.clip(edges + ulps, edges[0], edges[-1]).ravel()
    counts = lambda x: np.histogram(x, 97)
    assert_same(fs.jit(counts, on=on)(x), counts(x))


def test_edges_weights_and_density():
    def counts(x, w, edges):
        return [
            np.histogram(x, bins, (-4, 4), density, weights)
            for bins in (5, edges, [0, 1])
            for weights in (None, w)
            for density in (False, True)
        ]

    x = np.append(sample(60), [np.nan, np.inf, -np.inf])
    edges = np.array([-np.inf, -3, 0, 0.5, 4]), np.array([-5, -1, 2, 3])
    weights = abs(reals(63)), abs(sample(63, np.int32)) + 1, abs(sample(63, np.float32)) + 1
    like_numpy(counts, *[(x, w, e) for w in weights for e in edges])


def test_a_range_may_be_an_array():
    like_numpy(lambda x, r: np.histogram(x, 3, r), (sample(20), np.array([-3.0, 6.0])))
    refuses(ValueError, "it has 20 items", lambda x: np.histogram(x, 3, x), sample(20))


def test_digitize():
    def bins(x, edges):
        return np.digitize(x, edges), np.digitize(x, edges, right=True)

    x, edges = np.append(sample(20), np.nan).reshape(3, 7), np.array([-3, 0, 0, 2, 5])
    like_numpy(bins, *[(x, e) for e in (edges, edges[::-1], edges[:1], edges[:0], edges[1:3])])


def test_mistakes():
    x, n = np.array([1.0, 3, 2]), np.array([1, -2])
    refuses(ValueError, "there is -2", lambda n: np.bincount(n), n)
    refuses(TypeError, "must hold integers", lambda x: np.bincount(x), x)
    refuses(ValueError, "3 is not 2", lambda n, x: np.bincount(abs(n), x), n, x)
    refuses(ValueError, "`minlength`", lambda n, k: np.bincount(abs(n), minlength=k), n, -1)
    refuses(ValueError, "must be positive", lambda x, k: np.histogram(x, k), x, 0)
    refuses(ValueError, "must rise", lambda x, k: np.histogram(x, 3, (k, 0)), x, 1)
    refuses(ValueError, "is not finite", lambda x: np.histogram(x / 0), x)
    refuses(ValueError, "too narrow", lambda x: np.histogram(x, 9, (1, 1 + 1e-15)), x)
    refuses(ValueError, "never fall", lambda x: np.histogram(x, x), x)
    refuses(ValueError, "never fall", lambda x: np.histogram_bin_edges(x, x), x)
    refuses(fs.Unsupported, "'auto'", lambda x: fs.histogram(x, "auto"), x)
    refuses(ValueError, "only rise or only fall", lambda x: np.digitize(x, x), x)


def test_digitize_with_nan_among_the_edges():
    x, nan = np.array([0.0, 2.0, 5.0, np.nan]), np.nan
    like_numpy(np.digitize, *[(x, np.array(e)) for e in ([1, 3, nan], [nan, 3, 1], [nan, nan])])
    with pytest.raises(fs.Unsupported, match="a NaN below a number"):
        fs.jit(lambda x, edges: np.digitize(x, edges), on="reference")(x, np.array([3, 1, nan]))


def test_the_limits_of_a_grid_decide_the_type_of_its_edges():
    x = np.array([0.1, 0.5, float(np.float32(0.1)), 0.9, 0.3])
    exactly(lambda x, ends: np.histogram2d(x, x, 4, [ends, ends]), x, np.float32([0.1, 0.9]))
