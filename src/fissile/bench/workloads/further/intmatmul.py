"""The product of `int32` matrices of 701 x 523 and 523 x 611."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    m, k, n = (extent(full, scale, 3) for full in (701, 523, 611))
    return rng.integers(-99, 100, (m, k), np.int32), rng.integers(-99, 100, (k, n), np.int32)


def product(xp: Namespace, a: Array, b: Array) -> Array:
    return a @ b


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def run(a: Array, b: Array) -> Array:
        out = np.empty((len(a), b.shape[1]), np.int32)
        for i in numba.prange(len(a)):
            row = out[i]
            for j in range(len(row)):
                row[j] = 0
            for k in range(len(b)):
                left, right = a[i, k], b[k]
                for j in range(len(row)):
                    row[j] += left * right[j]
        return out

    return run


WORKLOAD = Workload(
    inputs, dict.fromkeys(("fissile", "numpy", "jax", "torch"), product) | {"numba": loops}
)
