"""Distributions with parameters. Each item has a stream of its own, for as many trials as it needs.

The methods are those of Marsaglia and Tsang, "A simple method for generating gamma variables", and
of Hörmann, "The transformed rejection method for generating Poisson random variables" and "The
generation of binomial random variates".
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fissile.ir.types import F64, I64
from fissile.language.notation import METHODS
from fissile.language.operands import constant
from fissile.language.ops import producers
from fissile.language.ops.control import cond, while_loop
from fissile.language.trace import scope
from fissile.library.argument_checks import demand, with_kind
from fissile.library.elementwise.elements import astype, where
from fissile.library.elementwise.ufuncs import exp, floor, log, log1p, minimum, sqrt
from fissile.library.random.draws import checked_type, draw
from fissile.library.random.gaussian import gaussian, squared_radius
from fissile.library.random.keys import Use, block
from fissile.library.reductions import basic
from fissile.library.shape.manipulation import broadcast_to
from fissile.library.special import gammaln

#: Below this mean, the methods of rejection do not hold, and a search from 0 is short.
_SMALL_MEAN = 10
#: Above this, the rounding of the logarithms of the probabilities would show in the draws.
_LARGEST_COUNT = 1e12


def _open_unit(bits: Any) -> Any:
    """A float between 0 and 1, and never either."""
    return (astype(astype(bits >> 12, I64), F64) + 0.5) * 2.0**-52


def _pair(stream: Any, trial: Any) -> tuple[Any, Any]:
    low, high = block(stream, trial, Use.DRAW)
    return _open_unit(low), _open_unit(high)


def _first_accepted(attempt: Callable[[Any], tuple[Any, Any]]) -> Any:
    """`attempt(trial)` gives whether it succeeds, and a float."""
    start = constant(0, I64), constant(False, bool), constant(0, F64)
    return while_loop(lambda now: ~now[1], lambda now: (now[0] + 1, *attempt(now[0])), start)[2]


def _sampled(key: Any, shape: Any, sample: Callable[..., Any], *parameters: Any) -> Any:
    """`sample(stream, *parameters)` for each item. The shape is by default the parameters'."""
    if shape is None:
        shape = METHODS["broadcast_arrays"](*parameters)[0].shape
    streams = draw(key, shape, lambda low, high: low)
    return producers.map(sample, streams, *[broadcast_to(x, streams.shape) for x in parameters])


def _real(value: Any, what: str) -> Any:
    return astype(with_kind(value, "biuf", what), F64)


@scope.one_operation()
def exponential(key: Any, shape: Any = (), dtype: DTypeLike = F64) -> Any:
    """Floats from the exponential distribution of mean 1."""
    wanted = checked_type(dtype, "f", "exponential")
    return draw(key, shape, lambda low, high: astype(squared_radius(_open_unit(low)) / 2, wanted))


@scope.one_operation()
def gamma(key: Any, a: Any, shape: Any = None, dtype: DTypeLike = F64) -> Any:
    """Floats from the gamma distribution of scale 1, whose mean is `a`."""
    wanted, a = checked_type(dtype, "f", "gamma"), _real(a, "`a`")
    demand(basic.all((a >= 0) & (a < np.inf)), "`a` must be finite, and not negative")
    return _sampled(key, shape, lambda stream, a: astype(_gamma(stream, a), wanted), a)


def _gamma(stream: Any, a: Any) -> Any:
    d = where(a < 1, a + 1, a) - 1 / 3
    c = 1 / sqrt(9 * d)

    def attempt(trial: Any) -> tuple[Any, Any]:
        x = gaussian(*block(stream, trial, Use.SPLIT), F64)
        root = 1 + c * x
        v = root * root * root
        is_under = log(_pair(stream, trial)[0]) < x * x / 2 + d * (1 - v + log(v))
        return (v > 0) & is_under, d * v

    return _first_accepted(attempt) * where(a < 1, exp(log(_pair(stream, 0)[1]) / a), 1.0)


def _searched(u: Any, first: Any, ratio: Callable[[Any], Any]) -> Any:
    """Inversion. 0 has the probability `first`, and `k` has `ratio(k)` times that of `k - 1`."""

    def step(now: Any) -> Any:
        k, mass, left = now
        return k + 1, mass * ratio(k + 1), left - mass

    def goes_on(now: Any) -> Any:
        k, mass, left = now  # rounding may leave more than all the masses that remain
        return (left > mass) & (mass * ratio(k + 1) > left * 2.0**-53)

    return while_loop(goes_on, step, (constant(0, F64), first, u))[0]


@scope.one_operation()
def poisson(key: Any, lam: Any, shape: Any = None, dtype: DTypeLike = I64) -> Any:
    """Integers from the Poisson distribution of mean `lam`."""
    wanted, lam = checked_type(dtype, "iu", "poisson"), _real(lam, "`lam`")
    limit = np.iinfo(wanted).max
    most = min(_LARGEST_COUNT, limit - 10 * limit**0.5)
    demand(basic.all((lam >= 0) & (lam <= most)), f"`lam` must be between 0 and {most:g}")

    def sample(stream: Any, lam: Any) -> Any:
        small = lambda: _searched(_pair(stream, 0)[0], exp(-lam), lambda k: lam / k)
        return astype(cond(lam < _SMALL_MEAN, small, lambda: _poisson(stream, lam)), wanted)

    return _sampled(key, shape, sample, lam)


def _poisson(stream: Any, lam: Any) -> Any:
    b = 0.931 + 2.53 * sqrt(lam)
    a = -0.059 + 0.02483 * b
    scale, squeeze = 1.1239 + 1.1328 / (b - 3.4), 0.9277 - 3.6224 / (b - 2)

    def attempt(trial: Any) -> tuple[Any, Any]:
        u, v = _pair(stream, trial)
        edge = 0.5 - abs(u - 0.5)
        k = floor((2 * a / edge + b) * (u - 0.5) + lam + 0.43)
        height = log(v * scale / (a / (edge * edge) + b))
        is_under = (k >= 0) & (height <= k * log(lam) - lam - gammaln(k + 1))
        return ((edge >= 0.07) & (v <= squeeze)) | is_under, k

    return _first_accepted(attempt)


@scope.one_operation()
def binomial(key: Any, n: Any, p: Any, shape: Any = None, dtype: DTypeLike = I64) -> Any:
    """How many of `n` trials succeed, if each does with the probability `p`."""
    wanted, p = checked_type(dtype, "iu", "binomial"), _real(p, "`p`")
    n = astype(with_kind(n, "biu", "`n`"), F64)
    most = min(_LARGEST_COUNT, np.iinfo(wanted).max)
    demand(basic.all((n >= 0) & (n <= most)), f"`n` must be between 0 and {most:g}")
    demand(basic.all((p >= 0) & (p <= 1)), "`p` must be between 0 and 1")

    def sample(stream: Any, n: Any, p: Any) -> Any:
        rare = minimum(p, 1 - p)
        ratio = lambda k: (n - k + 1) / k * (rare / (1 - rare))
        small = lambda: _searched(_pair(stream, 0)[0], exp(n * log1p(-rare)), ratio)
        count = cond(n * rare < _SMALL_MEAN, small, lambda: _binomial(stream, n, rare))
        return astype(where(p > 0.5, n - count, count), wanted)

    return _sampled(key, shape, sample, n, p)


def _binomial(stream: Any, n: Any, p: Any) -> Any:
    spread = sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * spread
    a = -0.0873 + 0.0248 * b + 0.01 * p
    scale, squeeze = (2.83 + 5.1 / b) * spread, 0.92 - 4.2 / b
    mode, log_odds = floor((n + 1) * p), log(p / (1 - p))
    at_mode = gammaln(mode + 1) + gammaln(n - mode + 1)

    def attempt(trial: Any) -> tuple[Any, Any]:
        u, v = _pair(stream, trial)
        edge = 0.5 - abs(u - 0.5)
        k = floor((2 * a / edge + b) * (u - 0.5) + n * p + 0.5)
        height = log(v * scale / (a / (edge * edge) + b))
        is_under = height <= at_mode - gammaln(k + 1) - gammaln(n - k + 1) + (k - mode) * log_odds
        return (k >= 0) & (k <= n) & (((edge >= 0.07) & (v <= squeeze)) | is_under), k

    return _first_accepted(attempt)
