"""The gamma function and its kin, on `float64` scalars.

A small argument is moved by whole steps into the interval of a polynomial, a large one takes
Stirling's series, and a negative one is reflected.
"""

import math
from typing import Any

from fissile.language.ops.control import cond
from fissile.library.elementwise.elements import where
from fissile.library.elementwise.ufuncs import (
    absolute,
    copysign,
    exp,
    floor,
    isinf,
    log,
    log1p,
    maximum,
    minimum,
    power,
    rint,
    sin,
    tan,
)
from fissile.library.special.elementwise import polynomial
from fissile.library.special.fits import DIGAMMA_ROOT

#: Stirling's series holds from here.
_LARGE = 8
#: Up to here the gamma of a whole number is a `float64`, and a product gives it exactly.
_EXACT = 23
_HALF_LOG_TAU = 0.9189385332046728
_ROOT_TAU = 2.5066282746310007


def _is_whole(x: Any) -> Any:
    return x == floor(x)


def _is_odd(whole: Any) -> Any:
    return ~_is_whole(whole / 2)


def _sin_pi(x: Any) -> Any:
    nearest = rint(x)
    found = sin(math.pi * (x - nearest))
    return where(_is_odd(nearest), -found, found)


def _stirling(x: Any) -> Any:
    """What `gammaln(x)` has beyond `(x - 1/2) log x - x + log(2 pi) / 2`."""
    inverse = 1 / x
    return inverse * polynomial("stirling", inverse * inverse)


def _stepped_down(x: Any, top: int, most: int) -> tuple[Any, Any]:
    """A `z` of at most `top`, for an `x` of at most `most`, and `gamma(x) / gamma(z)`."""
    z, product = x, 1.0
    for k in range(1, most - top + 1):
        goes = x > top + k - 1
        z, product = where(goes, x - k, z), where(goes, product * (x - k), product)
    return z, product


def _gammaln_positive(x: Any) -> Any:
    is_large, is_small = x >= _LARGE, x < 1
    z, product = _stepped_down(where(is_large, 2.0, x), 3, _LARGE)
    # The factors that vanish at 1 and at 2 are exact, so the zeros keep their relative accuracy.
    near = (z - 1) * where(is_small, z, z - 2) * polynomial("gammaln", where(is_small, z + 1, z))
    logarithm = log(where(is_large | is_small, x, product))
    large = where(is_large, x, _LARGE)
    far = (large - 0.5) * (logarithm - 1) + (_stirling(large) + (_HALF_LOG_TAU - 0.5))
    return where(is_large, far, where(is_small, near - logarithm, near + logarithm))


def gammaln(x: Any) -> Any:
    """The logarithm of the size of `gamma`."""
    size = absolute(x)
    own = _gammaln_positive(size)
    reflected = lambda: where(isinf(x), x, -log(absolute(_sin_pi(x)) / math.pi) - log(size) - own)
    return cond(x < 0, reflected, lambda: own)


def _gamma_factors(x: Any) -> tuple[Any, Any]:
    """Two factors of `gamma(x)` for `x >= 0`, neither of which overflows for a large `x`."""

    def small() -> tuple[Any, Any]:
        z, product = _stepped_down(x, 2, _EXACT)
        is_below = x < 1
        rest = (z - 1) * where(is_below, z, z - 2) * polynomial("gamma", where(is_below, z + 1, z))
        return 1 + rest, where(is_below, 1 / x, product)

    def large() -> tuple[Any, Any]:
        capped = minimum(x, 200.0)
        half = power(capped, capped / 2 - 0.25)
        return half * exp(-capped) * (_ROOT_TAU * exp(_stirling(capped))), half

    found: tuple[Any, Any] = cond(x > _EXACT, large, small)
    return found


def gamma(x: Any) -> Any:
    """The gamma function, which is `(x - 1)!` for a whole number."""
    size = absolute(x)
    a, b = _gamma_factors(size)

    def reflected() -> Any:
        found = where(size < 1e-17, 1 / x, math.pi / (_sin_pi(x) * size * a) / b)
        return where(_is_whole(x), math.nan, found)

    return cond(x < 0, reflected, lambda: copysign(a * b, x))


def rgamma(x: Any) -> Any:
    """`1 / gamma(x)`, which is zero at the poles."""
    size = absolute(x)
    a, b = _gamma_factors(size)
    reflected = lambda: where(_is_whole(x) & (size > 170), 0.0, _sin_pi(x) / math.pi * size * a * b)
    return where(size < 1e-17, x, cond(x < 0, reflected, lambda: 1 / a / b))


def gammasgn(x: Any) -> Any:
    """The sign of `gamma`."""
    below = where(_is_whole(x), math.nan, where(_is_odd(floor(x)), -1.0, 1.0))
    return where(x < 0, below, where(x == x, copysign(1.0, x), x))


def digamma(x: Any) -> Any:
    """The derivative of `gammaln`."""
    own = where(x < 0, 1 - x, x)
    is_large, is_small = own >= _LARGE, own < 1
    small = z = where(is_large, 2.0, own)
    top, bottom = 0.0, 1.0  # a sum of reciprocals, as one fraction
    for k in range(1, _LARGE - 1):
        goes, step = small > k + 1, small - k
        z, top = where(goes, step, z), where(goes, top * step + bottom, top)
        bottom = where(goes, bottom * step, bottom)
    high, low = DIGAMMA_ROOT
    gap = z - where(is_small, high - 1, high) - low
    near = gap * polynomial("digamma", where(is_small, z + 1, z))
    ratio = where(is_large, 1.0, where(is_small, -1.0, top)) / where(
        is_large | is_small, own, bottom
    )
    inverse = where(is_large, ratio, 0.0)
    far = log(own) - inverse * (0.5 + inverse * polynomial("digamma_far", inverse * inverse))
    found = where(is_large, far, near + ratio)
    reflected = lambda: where(
        _is_whole(x), math.nan, found - math.pi / tan(math.pi * (x - rint(x)))
    )
    return cond(x < 0, reflected, lambda: found)


def _at_pole(a: Any, b: Any) -> tuple[Any, Any, Any]:
    """`(p, q, sign)`: `beta(a, b)` is `sign * beta(p, q)`, where `p <= q`. A pole has no sign.

    Where both are whole and `a + b <= 0`, two poles cancel.
    """
    p, q = where(a < b, a, b), where(a < b, b, a)
    is_pole = (p <= 0) & _is_whole(p)
    cancels = is_pole & ~isinf(p) & _is_whole(q) & (p + q <= 0) & (q > 0)
    sign = where(
        cancels, where(_is_odd(q), -1.0, 1.0), where(is_pole | (q <= 0) & _is_whole(q), 0.0, 1.0)
    )
    other = 1 - p - q
    return where(cancels, minimum(other, q), p), where(cancels, maximum(other, q), q), sign


def _betaln(p: Any, q: Any) -> Any:
    total = p + q

    def large() -> Any:
        """The logarithms would cancel, so their leading terms are subtracted by hand."""
        share = p / total
        rest = _stirling(q) - _stirling(total) + (q - 0.5) * log1p(-share)
        both = lambda: _stirling(p) + _HALF_LOG_TAU + (p - 0.5) * log(share) - log(total) / 2
        return rest + cond(p >= _LARGE, both, lambda: gammaln(p) + p - p * log(total))

    is_large = (q >= _LARGE) & (total >= _LARGE) & ~isinf(q)
    return cond(is_large, large, lambda: gammaln(p) + (gammaln(q) - gammaln(total)))


def betaln(a: Any, b: Any) -> Any:
    """The logarithm of the size of `beta`."""
    p, q, sign = _at_pole(a, b)
    return where(sign == 0, math.inf, where(isinf(q) & ~isinf(p), -p * q, _betaln(p, q)))


def beta(a: Any, b: Any) -> Any:
    """`gamma(a) * gamma(b) / gamma(a + b)`."""
    p, q, sign = _at_pole(a, b)
    is_zero = (p + q <= 0) & _is_whole(p + q)
    signs = where(is_zero, 0.0, sign * gammasgn(p) * gammasgn(q) * gammasgn(p + q))
    # At a zero the logarithm is infinite, and would lose the slope.
    by_factors = lambda: gamma(p) * rgamma(p + q) * gamma(q)
    found = cond(is_zero & (p > -170), by_factors, lambda: signs * exp(betaln(a, b)))
    return where(sign == 0, math.inf, found)
