"""`fs.special` against SciPy. `benchmarks/special.py` measures it against exact values."""

import math

import numpy as np
import pytest
import scipy.special

import fissile as fs
from fissile.language.notation import NUMPY
from support.traced import call

RNG = np.random.default_rng(0)
EDGES = [0, -0.0, 1, -1, 2, -2, 3, 0.5, -0.5, 24, 171.7, -175.5, 710, -745, np.inf, -np.inf, np.nan]
POINTS = np.concatenate(
    [RNG.uniform(-1, 1, 60), RNG.uniform(-30, 30, 120), 10 ** RNG.uniform(-300, 3, 30)]
)
UFUNCS = [name for name in fs.special.__all__ if isinstance(getattr(scipy.special, name), np.ufunc)]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_close(got, expected, rtol=1e-11):
    np.testing.assert_allclose(got, expected, rtol=rtol, atol=1e-305, strict=True)


@pytest.mark.parametrize("name", UFUNCS)
def test_each_function_answers_scipys(name):
    theirs = getattr(scipy.special, name)
    args = [np.r_[POINTS, EDGES]]
    if theirs.nin == 2:
        edges = [0, 1, 2, 0.5, np.nan] if name.startswith("beta") else EDGES
        left, right = (grid.ravel() for grid in np.meshgrid(edges, edges))
        args = [np.r_[POINTS, left, -3, 2], np.r_[RNG.permutation(POINTS), right, 2, -5]]
    assert_close(call(lambda *now: theirs(*now), *args), theirs(*args))


def test_kernels_on_every_back_end(on):
    def several(xp, x):
        return xp.gammaln(x), xp.ndtri(xp.expit(x / 2)), xp.j1(x)

    x = np.r_[POINTS[60:180] / 3, EDGES]
    got = fs.jit(lambda x: several(fs.special, x), on=on)(x)
    for pair in zip(got, several(scipy.special, x), strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float16, np.float32, bool])
def test_scipys_functions_keep_scipys_types(dtype):
    def typed(x):
        return scipy.special.erf(x), scipy.special.ndtri(x), scipy.special.xlogy(x, 2.0)

    x = np.array([0, 1], dtype)
    for pair in zip(call(typed, x), typed(x), strict=True):
        assert_close(*pair, rtol=1e-6)


def test_the_gamma_of_a_whole_number_is_exact():
    assert call(fs.special.gamma, np.arange(1, 24)).tolist() == [*map(math.factorial, range(23))]


def test_out_and_scalars():
    def write(x, k):
        assert scipy.special.logit(fs.special.expit(x, x), x) is x
        return fs.special.expit(x), fs.special.gamma(k)

    got = fs.jit(write, on="reference")(np.zeros(2, np.float32), 4)
    assert (got[0].tolist(), got[0].dtype, got[1]) == ([0.5, 0.5], np.float32, 6)


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("name", ["logsumexp", "softmax", "log_softmax"])
def test_sums_of_exponentials(name, axis):
    x = np.array([[0, -50, -np.inf], [1000, 1000, 999], [-np.inf] * 3, [2, -1, 0.5]])
    theirs = getattr(scipy.special, name)
    assert theirs in NUMPY and NUMPY[theirs] is getattr(fs.special, name)
    assert_close(call(lambda x: theirs(x, axis), x), theirs(x, axis))


@pytest.mark.parametrize("function", [math.gamma, math.lgamma])
def test_pythons_gamma_functions(function):
    compiled = fs.jit(lambda x: function(x), on="reference")
    for x in [*map(float, EDGES), 1e308, 1e-310]:
        try:
            expected = function(x)
        except (ValueError, OverflowError) as error:
            with pytest.raises(type(error)):
                compiled(x)
        else:
            assert_close(compiled(x), np.float64(expected))


@pytest.mark.parametrize("name", [name for name in UFUNCS if name not in ("gammasgn", "psi")])
def test_derivatives(name):
    """At the seams between the pieces of each function too."""
    ours, theirs = getattr(fs.special, name), getattr(scipy.special, name)
    rest = [1.5] * (theirs.nin - 1)
    x = np.array([-30.5, -5, -2.5, -1, 0, 1e-4, 0.25, 0.5, 0.9999, 1, 2, 3, 5, 8, 23, 25])
    x = x[np.isfinite([theirs(x + step, *rest) for step in (-5e-5, 0, 5e-5)]).all(0)]
    x = x[(x != 0) | (name not in ("i0e", "i1e"))]
    expected = (theirs(x + 1e-8, *rest) - theirs(x - 1e-8, *rest)) / 2e-8
    got = call(fs.grad(lambda x: ours(x, *rest).sum()), x)
    slack = 1e-5 * (abs(expected) + abs(theirs(x, *rest))) + 1e-12
    assert x[~(abs(got - expected) <= slack)].tolist() == []
