"""Elementary functions: their accuracy, special values and result types."""

import mpmath
import numpy as np
import pytest

import fissile as fs
from support.agreement import FLOATS, agrees, assert_same, extremes, pairs, sample

ULPS = {np.dtype(np.float32): 2, np.dtype(np.float64): 1}
GROUPS = [
    "exp exp2 expm1",
    "log log2 log10 log1p",
    "sin cos tan",
    "sinh cosh tanh",
    "arcsin arccos arctan",
    "arcsinh arccosh arctanh",
]


def arguments(dtype, count, seed=0):
    """Values of both signs near 1, near the limits of `exp`, and from the whole range."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    wide = np.ldexp(rng.uniform(-1, 1, count), rng.integers(info.minexp, info.maxexp, count))
    spans = [rng.uniform(-top, top, count) for top in (1, 10, 1.1 * np.log(info.max))]
    return np.concatenate([wide, *spans]).astype(dtype)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("names", GROUPS)
def test_functions_agree_with_numpy_over_their_whole_range(on, names, dtype):
    function = lambda xp, x: {name: getattr(xp, name)(x) for name in names.split()}
    calls = [(extremes(dtype),), (arguments(dtype, 2000),)]
    agrees(on, function, calls, ulps=ULPS[dtype] + 4, signed_zeros=True)  # NumPy errs by up to 4


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_functions_of_two_operands(on, dtype):
    function = lambda xp, x, y: (x**y, xp.arctan2(x, y), xp.hypot(x, y))
    ordinary = np.abs(arguments(dtype, 500)), sample(2000, dtype) / 3
    calls = [pairs(extremes(dtype), extremes(dtype)), ordinary]
    agrees(on, function, calls, ulps=ULPS[dtype] + 4, signed_zeros=True)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_exact_functions(on, dtype):
    names = ["sqrt", "floor", "ceil", "trunc", "rint", "abs", "isnan", "isinf", "isfinite"]
    function = lambda xp, x: {name: getattr(xp, name)(x) for name in names}
    agrees(on, function, [(extremes(dtype),), (arguments(dtype, 100),)], signed_zeros=True)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_common_functions_meet_the_stated_accuracy(on, dtype):
    def function(xp, x, size):
        return xp.exp(x), xp.log(size), xp.sin(x), xp.cos(x), xp.tanh(x), size**x

    x = np.random.default_rng(1).uniform(-20, 20, 300).astype(dtype)
    size = np.abs(x[::-1]) + 0.25
    results = fs.jit(lambda *args: function(fs, *args), on=on)(x, size)
    with mpmath.workprec(120):
        for a, b, *got in zip(*[array.tolist() for array in (x, size, *results)]):
            for value, exact in zip(got, function(mpmath, mpmath.mpf(a), mpmath.mpf(b))):
                assert abs(value - exact) <= ULPS[dtype] * float(np.spacing(dtype.type(abs(exact))))


def test_result_types(on):
    def function(xp, x, short, whole):
        return x**3, x**2, x**-1, 2**x, xp.sqrt(short), xp.exp(whole), whole**0.5

    calls = [(sample(9, np.float32), sample(9, np.uint16), sample(9, np.uint32))]
    agrees(on, function, calls, ulps=4)


def test_a_function_of_a_zero_dimensional_array(on):
    assert_same(fs.run(fs.tanh(fs.use(np.array(0.5))), on=on), np.tanh(0.5), ulps=2)
