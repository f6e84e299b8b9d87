"""The logistic and the normal distributions, and terms of entropies, on `float64` scalars."""

import math
from typing import Any

from fissile.language.ops.control import cond
from fissile.library.elementwise.elements import where
from fissile.library.elementwise.ufuncs import (
    erfc,
    exp,
    isnan,
    log,
    log1p,
    maximum,
    minimum,
    rint,
    sqrt,
)
from fissile.library.special.elementwise import polynomial

_ROOT_HALF = math.sqrt(0.5)


def _negative(x: Any) -> Any:
    """`-abs(x)`, with the slope of one side at zero, so that what is smooth there stays so."""
    return where(x < 0, x, -x)


def expit(x: Any) -> Any:
    """The logistic function, `1 / (1 + exp(-x))`."""
    small = exp(_negative(x))
    return where(x < 0, small, 1.0) / (1 + small)


def log_expit(x: Any) -> Any:
    """`log(expit(x))`."""
    return where(x < 0, x, 0.0) - log1p(exp(_negative(x)))


def logit(p: Any) -> Any:
    """The inverse of `expit`, `log(p / (1 - p))`."""
    is_central = (p > 0.25) & (p < 0.75)
    ratio = where(is_central, 2 * p - 1, p) / (1 - p)
    return where(is_central, log1p(ratio), log(where(is_central, 1.0, ratio)))


def xlogy(x: Any, y: Any) -> Any:
    """`x * log(y)`, and 0 where `x` is."""
    return x * log(where((x == 0) & ~isnan(y) & ~((y > 0) & (y < math.inf)), 1.0, y)) + 0.0


def xlog1py(x: Any, y: Any) -> Any:
    """`x * log1p(y)`, and 0 where `x` is."""
    return x * log1p(where((x == 0) & ~isnan(y) & ~((y > -1) & (y < math.inf)), 0.0, y)) + 0.0


def _erfcx_positive(x: Any) -> Any:
    is_huge = x > 1e20
    own = where(is_huge, 1e20, x)
    found = polynomial("erfcx", (own - 4) / (own + 4)) / (1 + 2 * own)
    return where(is_huge, (1 / math.sqrt(math.pi)) / where(is_huge, x, 1.0), found)


def erfcx(x: Any) -> Any:
    """`exp(x * x) * erfc(x)`, which does not underflow."""
    own = _erfcx_positive(-_negative(x))

    def reflected() -> Any:
        # The square of `high` is exact, so `exp` does not magnify a rounding.
        capped = maximum(x, -27.0)
        high = rint(capped * 2.0**20) * 2.0**-20
        return 2 * exp(high * high) * exp((capped - high) * (capped + high)) - own

    return cond(x < 0, reflected, lambda: own)


def ndtr(x: Any) -> Any:
    """The distribution function of the standard normal."""
    return erfc(x * -_ROOT_HALF) / 2


def log_ndtr(x: Any) -> Any:
    """`log(ndtr(x))`, which does not underflow."""
    t = x * _ROOT_HALF
    tail = lambda: log(_erfcx_positive(-t) / 2) - x * x / 2
    return cond(x < -1, tail, lambda: log1p(erfc(t) / -2))


def _inverse_error(x: Any, w: Any) -> Any:
    """`erfinv(x)`, given `w = -log(1 - x * x)`, in which it is nearly a polynomial."""

    def tail() -> Any:
        u = log(minimum(w, 750.0))
        sides = polynomial("erfinv_tail", minimum(u, 3.5)), polynomial("erfinv_far", u)
        return sqrt(w) * where(u < 3.5, *sides)

    return x * cond(w > 6.25, tail, lambda: polynomial("erfinv", w))


def erfinv(x: Any) -> Any:
    """The inverse of `erf`."""
    return _inverse_error(x, -log((1 - x) * (1 + x)))


def erfcinv(y: Any) -> Any:
    """The inverse of `erfc`."""
    return _inverse_error(1 - y, -log(y * (2 - y)))


def ndtri(p: Any) -> Any:
    """The inverse of `ndtr`: the quantiles of the standard normal."""
    return math.sqrt(2) * _inverse_error(2 * p - 1, -log(4 * p * (1 - p)))
