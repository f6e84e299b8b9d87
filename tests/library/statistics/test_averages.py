"""Weighted means, covariances, and the reductions that leave out NaNs."""

import numpy as np
import pytest

from support.agreement import sample
from support.likeness import exactly, like_numpy, reals, refuses

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
types = pytest.mark.parametrize("dtype", [np.int16, np.float32, np.complex128])


def with_gaps(dtype):
    x = reals(4, 5, dtype=dtype)
    if x.dtype.kind != "i":
        x[0], x[1, 1:], x[2, 3] = np.nan, np.nan, np.nan
    return x


@pytest.mark.parametrize("dtype", [np.int16, np.float16, np.float32, np.complex128])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_nans_are_left_out(dtype, axis):
    def reduced(x):
        whole = (np.nansum, np.nanmean, np.nanmin, np.nanmax, np.nanvar, np.nanstd)
        kept = [f(x, axis, keepdims=keep) for f in whole for keep in (False, True)]
        found = [f(x[1:], axis) for f in (np.nanargmin, np.nanargmax) if x.dtype.kind != "c"]
        products = np.nanprod(x[:2], axis), np.nancumprod(x[:2], axis)
        return kept, found, products, np.nancumsum(x, axis), np.nanvar(x, axis, ddof=1)

    like_numpy(reduced, (with_gaps(dtype),))


@types
def test_averages(dtype):
    def means(x, w):
        rows = np.average(x, 0, w[:, 0], True), np.average(x, (1, 0), w.T[:, :, None][..., 0].T)
        plain = np.average(x), np.average(x, 1, returned=True, keepdims=True)
        stacked = np.average(x[:, None], (2, 0), w.T)
        return *plain, np.average(x, weights=w), np.average(x, -1, w), *rows, stacked, np.ptp(x, 0)

    like_numpy(means, (reals(3, 4, dtype=dtype), sample((3, 4), np.uint8) + 1))


@types
def test_covariances(dtype):
    def spreads(x, f, a):
        plain = np.cov(x), np.cov(x[0]), np.cov(x[0], x[1], bias=True), np.cov(x, x, False, ddof=2)
        weighted = np.cov(x, fweights=f), np.cov(x, aweights=a), np.cov(x, fweights=f, aweights=a)
        return *plain, *weighted, np.corrcoef(x), np.corrcoef(x[0], x[1]), np.corrcoef(x[0])

    like_numpy(spreads, (reals(3, 7, dtype=dtype), sample(7, np.uint8), abs(reals(7))))


def test_mistakes():
    x = with_gaps(float)
    refuses(ValueError, "not NaN", lambda x: np.nanargmax(x, 1), x)
    refuses(ValueError, "zero-size", lambda x: np.nanmax(x[:0]), x)
    refuses(ZeroDivisionError, "sum to zero", lambda x: np.average(x[3], weights=0 * x[3]), x)
    refuses(TypeError, "give an `axis`", lambda x: np.average(x, weights=x[3]), x)
    refuses(ValueError, "5 weights", lambda x: np.average(x, 0, x[3]), x)
    refuses(ValueError, "not be negative", lambda x: np.cov(x, aweights=-abs(x[3])), x)


def test_a_statistic_is_computed_in_its_out():
    x = np.int8([[127, 1], [-128, 4]])
    exactly(lambda x: np.ptp(x, 0, out=np.zeros(2, int)), x)
    exactly(lambda x: np.ptp(x, 0, out=x[0]), x)
    exactly(lambda x: np.nanmean(x, 0, out=np.zeros(2, int)), x)


def test_a_variance_without_nans_has_the_complex_type_that_is_asked_for():
    exactly(lambda x: np.nanvar(x, dtype=complex), np.array([1, np.nan, 3]))


def test_a_median_is_a_mean_and_so_never_negative_zero():
    exactly(lambda x: (np.median(x), np.nanmedian(x)), np.array([-0.0]))
