"""The sum of products of two vectors of 2**24 items."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent, uniform


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    n = extent(1 << 24, scale)
    return uniform(rng, n), uniform(rng, n)


def dot(xp: Namespace, x: Array, y: Array) -> Array:
    return xp.sum(x * y)


def library(xp: Namespace, x: Array, y: Array) -> Array:
    return xp.dot(x, y)


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def run(x: Array, y: Array) -> Array:
        total = np.float32(0)
        for i in numba.prange(len(x)):
            total += x[i] * y[i]
        return total

    return run


WORKLOAD = Workload(
    inputs,
    {
        "fissile": dot,
        "numpy": library,
        "numba": loops,
        "jax": library,
        "torch": library,
        "torch.compile": dot,
    },
    tolerance=1e-3,  # The peers keep long running sums in float32.
)
