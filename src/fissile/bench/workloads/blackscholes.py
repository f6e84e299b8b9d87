"""The prices of 2**22 European call and put options."""

import math

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent, uniform

RATE, VOLATILITY = 0.02, 0.30
# The normal distribution's tail: Abramowitz and Stegun, formula 26.2.17.
P, B1, B2, B3, B4, B5 = 0.2316419, 0.31938153, -0.356563782, 1.781477937, -1.821255978, 1.330274429
DENSITY_AT_ZERO = 1 / math.sqrt(2 * math.pi)


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    n = extent(1 << 22, scale)
    return 5 + 25 * uniform(rng, n), 1 + 99 * uniform(rng, n), 0.25 + 9.75 * uniform(rng, n)


def normal_cdf(xp: Namespace, d: Array) -> Array:
    k = 1 / (1 + P * abs(d))
    series = k * (B1 + k * (B2 + k * (B3 + k * (B4 + k * B5))))
    tail = DENSITY_AT_ZERO * xp.exp(-0.5 * d * d) * series
    return xp.where(d > 0, 1 - tail, tail)


def prices(xp: Namespace, spot: Array, strike: Array, years: Array) -> Array:
    spread = VOLATILITY * xp.sqrt(years)
    d1 = (xp.log(spot / strike) + (RATE + 0.5 * VOLATILITY**2) * years) / spread
    n1, n2 = normal_cdf(xp, d1), normal_cdf(xp, d1 - spread)
    discounted = strike * xp.exp(-RATE * years)
    return spot * n1 - discounted * n2, discounted * (1 - n2) - spot * (1 - n1)


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    # A Python float would make Numba compute in float64.
    p, b1, b2, b3, b4, b5 = map(np.float32, (P, B1, B2, B3, B4, B5))
    one, half, density, rate, volatility = map(
        np.float32, (1, 0.5, DENSITY_AT_ZERO, RATE, VOLATILITY)
    )

    @numba.njit(fastmath=True, error_model="numpy", inline="always")
    def cdf(d: Array) -> Array:
        k = one / (one + p * abs(d))
        series = k * (b1 + k * (b2 + k * (b3 + k * (b4 + k * b5))))
        tail = density * np.exp(-half * d * d) * series
        return one - tail if d > 0 else tail

    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def run(spot: Array, strike: Array, years: Array) -> Array:
        call, put = np.empty_like(spot), np.empty_like(spot)
        for i in numba.prange(len(spot)):
            spread = volatility * np.sqrt(years[i])
            drift = (rate + half * volatility * volatility) * years[i]
            d1 = (np.log(spot[i] / strike[i]) + drift) / spread
            n1, n2 = cdf(d1), cdf(d1 - spread)
            discounted = strike[i] * np.exp(-rate * years[i])
            call[i] = spot[i] * n1 - discounted * n2
            put[i] = discounted * (one - n2) - spot[i] * (one - n1)
        return call, put

    return run


WORKLOAD = Workload(
    inputs, {"fissile": prices, "numpy": prices, "numba": loops, "jax": prices, "torch": prices}
)
