"""`a + b.T` for matrices of 2,501 x 2,501 `float64`."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    n = extent(2501, scale, 2)
    return rng.random((n, n)), rng.random((n, n))


def transposed(xp: Namespace, a: Array, b: Array) -> Array:
    return a + b.T


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def run(a: Array, b: Array) -> Array:
        out, n = np.empty_like(a), len(a)
        for band in numba.prange((n + 63) // 64):
            for first in range(0, n, 64):
                for i in range(64 * band, min(64 * band + 64, n)):
                    for j in range(np.uint64(first), np.uint64(min(first + 64, n))):
                        out[i, j] = a[i, j] + b[j, i]
        return out

    return run


WORKLOAD = Workload(
    inputs, dict.fromkeys(("fissile", "numpy", "jax", "torch"), transposed) | {"numba": loops}
)
