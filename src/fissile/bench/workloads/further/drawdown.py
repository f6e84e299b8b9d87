"""The largest fall from a running peak, over 10,000,019 `float64` prices."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    return (np.exp(np.cumsum(rng.normal(0, 1e-4, extent(10_000_019, scale)))),)


def drawdown(xp: Namespace, prices: Array) -> Array:
    return xp.max(xp.maximum.accumulate(prices) - prices)


def in_jax(jnp: Namespace, prices: Array) -> Array:
    from jax import lax

    return jnp.max(lax.cummax(prices) - prices)


def in_torch(torch: Namespace, prices: Array) -> Array:
    return torch.max(torch.cummax(prices, 0).values - prices)


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    @numba.njit(fastmath=True, error_model="numpy")
    def run(prices: Array) -> Array:
        peak, worst = prices[0], 0.0
        for price in prices:
            peak = max(peak, price)
            worst = max(worst, peak - price)
        return worst

    return run


WORKLOAD = Workload(
    inputs,
    {"fissile": drawdown, "numpy": drawdown, "numba": loops, "jax": in_jax, "torch": in_torch},
)
