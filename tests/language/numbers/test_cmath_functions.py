"""`cmath` gives Python's values and raises Python's errors, with no host call."""

import cmath
import itertools
import math

import numpy as np
import pytest

import fissile as fs
from fissile.language.numbers.cmath_functions import ON_COMPLEX

PARTS = [0.0, -0.0, 1.0, -1.0, 0.3, -2.5, 800.0, math.inf, -math.inf, math.nan]


def outcome(function, z):
    try:
        result = np.array(function(z))
    except (ValueError, OverflowError) as error:
        return type(error), np.nan
    return result.dtype, (result.real, result.imag)


@pytest.mark.parametrize("name", ON_COMPLEX)
def test_like_python(name):
    theirs = getattr(cmath, name)
    # No host call can be made from a scalar function.
    ours = fs.jit(lambda z: fs.map(lambda each: theirs(each), z), on="cpu")
    for z in itertools.starmap(complex, itertools.product(PARTS, PARTS)):
        (kind, got), (wanted, expected) = outcome(ours, z), outcome(theirs, z)
        assert kind == wanted, z
        if cmath.isnan(z):  # C leaves the sign of an infinite part open
            got, expected = np.abs(got), np.abs(expected)
        np.testing.assert_allclose(got, expected, rtol=1e-14, atol=1e-300, err_msg=str(z))


def test_real_operands_and_what_has_no_kernel():
    def function(x, n):
        return cmath.sqrt(x) + cmath.exp(n) + cmath.log(x, n) + cmath.rect(x, n)

    assert fs.jit(function, on="reference")(-4.0, 2) == pytest.approx(function(-4.0, 2))
