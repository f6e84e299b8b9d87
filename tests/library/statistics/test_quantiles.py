import numpy as np
import pytest

from support.agreement import sample
from support.likeness import like_numpy, reals, refuses

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

METHODS = """linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf hazen weibull
closest_observation interpolated_inverted_cdf median_unbiased normal_unbiased"""


@pytest.mark.parametrize("method", METHODS.split())
def test_methods(method):
    calls = [(reals(n), np.arange(17) / 16) for n in (1, 2, 3, 4, 8, 9)]
    like_numpy(lambda x, q: np.quantile(x, q, method=method), *calls)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32])
@pytest.mark.parametrize("axis", [None, 0, -1, (2, 0)], ids=str)
def test_types_and_axes(dtype, axis):
    def statistics(x, q):
        medians = np.median(x, axis), np.median(x, axis, keepdims=True)
        several = np.percentile(x, [[10, 50], [0, 100]], axis, keepdims=True)
        return *medians, several, np.quantile(x, q, axis), np.quantile(x, q, axis, method="lower")

    like_numpy(statistics, (sample((3, 2, 4), dtype), 0.3))


def test_nans_spread_or_are_left_out():
    def statistics(x):
        spread = (
            np.median(x, 1),
            np.quantile(x, [0, 0.4], 1),
            np.percentile(x, 5, 1, method="lower"),
        )
        return *spread, np.nanmedian(x, 1), np.nanquantile(x, [0, 0.4], 1), np.nanpercentile(x, 70)

    x = reals(5, 5)
    x[np.tril_indices(5)] = np.nan
    x[0, 0] = np.inf
    like_numpy(lambda x: np.median(x, 1), (x,), (x[:, :0],))
    x[0, 0] = 1
    like_numpy(statistics, (x,))


def test_mistakes():
    x = sample(3, np.int32)
    refuses(ValueError, "between 0 and 1", lambda x, q: np.quantile(x, q), x, 1.5)
    refuses(ValueError, "between 0 and 100", lambda x: np.percentile(x, [1, np.nan]), x)
    refuses(ValueError, "'linear'", lambda x: np.quantile(x, 0, method="cubic"), x)
    refuses(IndexError, "no quantiles", lambda x: np.quantile(x[:0], 0, method="lower"), x)
    refuses(TypeError, "real numbers", lambda x: np.quantile(x * 1j, 0), x)
