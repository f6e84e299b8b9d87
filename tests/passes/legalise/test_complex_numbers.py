"""What complex programs compile to, and the accuracy and special values of their functions."""

import mpmath as mp
import numpy as np
import pytest

import fissile as fs
from support.agreement import assert_same, pairs
from support.plans import floats, kernels

Z = floats(100, dtype=np.complex128)
both = pytest.mark.parametrize("dtype", [np.complex64, np.complex128])

CIRCULAR = ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
#: NumPy takes these from C, whose special values are those of the array API standard.
FROM_C = ["sqrt", "exp", "log", "log2", "log10", *CIRCULAR, *[f"arc{name}" for name in CIRCULAR]]
EXACT = {"expm1": mp.expm1, "log1p": mp.log1p, "exp2": lambda z: 2**z}


@pytest.mark.parametrize("z", [Z, Z[::2], Z.reshape(5, 20)], ids=["dense", "strided", "matrix"])
def test_arithmetic_is_one_kernel(z):
    assert kernels(lambda z, w: z * w + 1, z, z) == ["generate"]
    assert kernels(lambda z, w: fs.sum(z * w), z, z) == ["fold"]
    assert kernels(lambda z: abs(fs.exp(z) / z), z) == ["generate"]


def test_a_long_chain_is_split_without_recursion():
    def turned(z):
        for _ in range(601):
            z = -z
        return z

    assert_same(fs.jit(turned, on="cpu")(Z), -Z)


def joined(re, im, dtype):
    z = np.empty(len(re), dtype)
    z.real, z.imag = re, im
    return z


def anywhere(dtype, count, seed=0):
    """Parts of every size, and crowded where formulas change, cancel or overflow."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    sizes = [
        2 ** rng.uniform(info.minexp - info.nmant, info.maxexp, count),
        2 ** rng.uniform(-60, 60, count),
        rng.uniform(0, 2, count),
        rng.uniform(0, 30, count),
        1 + rng.uniform(-1, 1, count) * 2 ** rng.uniform(-info.nmant - 9, 0, count),
        rng.uniform(0.998, 1.002, count) * np.log(info.max),
        rng.uniform(0.3, 1, count) * info.max,
    ]
    re, im = (rng.permutation(np.ravel(sizes)) * rng.choice([-1, 1], 7 * count) for _ in range(2))
    return joined(re, im, dtype)


def specials(dtype):
    sizes = [0.0, 0.5, 1.0, 2.0, np.inf]
    parts = np.array([*sizes, *np.negative(sizes), np.nan])
    return joined(*pairs(parts, parts), dtype)


def assert_close_in_norm(got, exact, ulps, label):
    """Wherever `exact`, which is of a wider type, fits."""
    info = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        fits = np.isfinite(exact.astype(got.dtype))
        unit = np.maximum(abs(exact) * info.eps, info.smallest_subnormal)
        errors = np.where(fits, abs(got - exact) / unit, 0)
    assert errors.max() <= ulps, (label, got[errors.argmax()], exact[errors.argmax()])


def wider(z):
    if np.finfo(np.longdouble).eps == np.finfo(z.dtype).eps:
        pytest.skip("needs a wider type to compare with")
    return z.astype(np.clongdouble)


@both
@pytest.mark.parametrize("name", FROM_C)
def test_functions_are_accurate_and_have_the_special_values_of_c(name, dtype):
    compiled, z, edges = fs.jit(getattr(fs, name), on="cpu"), anywhere(dtype, 1000), specials(dtype)
    with np.errstate(all="ignore"):
        exact, expected = getattr(np, name)(wider(z)), getattr(np, name)(edges)
    assert_close_in_norm(compiled(z), exact, 5, name)
    got, finite = compiled(edges), np.isfinite(edges)
    for part in (np.real, np.imag):
        np.testing.assert_allclose(abs(part(got)), abs(part(expected)), rtol=2e-6)
        # Most signs are left open where the argument has a NaN, or an infinite angle.
        angle = edges.real if name in ("sin", "cos", "tan") else edges.imag
        periodic = name in ("exp", *CIRCULAR)
        fixed = finite | (~np.isnan(edges) & (np.isfinite(angle) | (not periodic)))
        wrong = np.signbit(part(got)) != np.signbit(part(expected))
        assert not edges[wrong & fixed & ~np.isnan(part(expected))].size


@both
@pytest.mark.parametrize("name", EXACT)
def test_functions_that_numpy_computes_loosely(name, dtype):
    z = anywhere(dtype, 100)
    z = z[(abs(z.real) < 80) & (abs(z.imag) < 2)] if name != "log1p" else z
    with mp.workprec(200):
        exact = np.array([complex(EXACT[name](mp.mpc(complex(each)))) for each in z])
    assert_close_in_norm(fs.jit(getattr(fs, name), on="cpu")(z), exact, 5, name)


@both
def test_division_neither_overflows_nor_underflows_early(dtype):
    divide = fs.jit(lambda a, b: a / b, on="cpu")
    a, b = anywhere(dtype, 3000), anywhere(dtype, 3000, seed=1)
    assert_close_in_norm(divide(a, b), wider(a) / b, 3, "divide")
    a, b = pairs(specials(dtype), specials(dtype))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            divide(a, b).view(a.real.dtype), (a / b).view(a.real.dtype), 1e-6
        )


@both
def test_powers(dtype):
    parts = np.array([0, 0.5, -1, 2, 3, -4])
    z = joined(*pairs(parts, parts), dtype)
    z, w = pairs(z, z)
    powers = lambda z, w: (z**w, z**0, z**2, z**5, z**-3, z**0.5, z**1.5, 2**w)
    with np.errstate(all="ignore"):
        for got, expected in zip(fs.jit(powers, on="cpu")(z, w), powers(z, w)):
            np.testing.assert_allclose(got, expected, 40 * np.finfo(dtype).eps)
    exact = fs.jit(lambda z, w: z**w, on="cpu")(dtype([1j, 1 + 1j]), dtype([2, 8]))
    assert_same(exact, dtype([-1, 16]))
