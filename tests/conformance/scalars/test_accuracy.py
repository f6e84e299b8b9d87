"""Compiled elementary functions against a wider type. benchmarks/accuracy.py uses mpmath."""

import mpmath as mp
import numpy as np
import pytest

import fissile as fs

UNARY = (
    "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh "
    "arcsin arccos arctan arcsinh arccosh arctanh"
)
floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])
modes = pytest.mark.parametrize("fast_math", [False, True], ids=["strict", "fast"])


@pytest.fixture(autouse=True)
def _measurable(on, dtype):
    if on == "reference" or np.finfo(np.longdouble).eps == np.finfo(dtype).eps:
        pytest.skip("needs compiled code, and a wider type to compare with")


def samples(dtype, count):
    """Random bit patterns, and moderate numbers."""
    rng = np.random.default_rng(0)
    anywhere = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    moderate = [rng.normal(0, spread, count).astype(dtype) for spread in (0.5, 10)]
    return np.concatenate([anywhere[~np.isnan(anywhere)], *moderate])


def assert_within_bound(got, exact, fast_math, name):
    with np.errstate(all="ignore"):
        rounded = exact.astype(got.dtype)
        finite = np.isfinite(rounded)
        errors = abs(got - exact) / np.spacing(abs(rounded))
    np.testing.assert_array_equal(got[~finite], rounded[~finite], name)
    assert errors[finite].max() <= (4 if fast_math else 2 if got.dtype == np.float32 else 1), name


@floats
@modes
def test_elementary_functions_over_their_whole_range(on, dtype, fast_math):
    x = samples(dtype, 10_000)
    y = np.random.default_rng(1).normal(0, 3, x.shape).astype(dtype)

    def functions(xp, x, y):
        binary = {"power": abs(x) ** y, "arctan2": xp.arctan2(x, y), "hypot": xp.hypot(x, y)}
        return {name: getattr(xp, name)(x) for name in UNARY.split()} | binary

    results = fs.jit(lambda x, y: functions(fs, x, y), on=on, fast_math=fast_math)(x, y)
    with np.errstate(all="ignore"):
        exact = functions(np, x.astype(np.longdouble), y)
    for name, got in results.items():
        assert_within_bound(got, exact[name], fast_math, name)


@floats
@modes
def test_error_functions(on, dtype, fast_math):
    x = samples(dtype, 150)
    results = fs.jit(lambda x: (fs.erf(x), fs.erfc(x)), on=on, fast_math=fast_math)(x)
    for got, function in zip(results, (mp.erf, mp.erfc)):
        with mp.workprec(80):  # beyond 30, both are flat
            exact = [np.longdouble(str(function(each))) for each in x.clip(-30, 30).tolist()]
        assert_within_bound(got, np.array(exact), fast_math, function.__name__)
