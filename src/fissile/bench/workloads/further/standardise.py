"""Each of 61 columns of 100,003 `float64`, less its mean and over its deviation."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    return (rng.random((extent(100_003, scale), 61)),)


def standardise(xp: Namespace, x: Array) -> Array:
    centred = x - xp.mean(x, axis=0)
    return centred / xp.sqrt(xp.mean(centred * centred, axis=0))


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    threads = numba.get_num_threads()

    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def total(x: Array, centre: Array, squared: bool) -> Array:
        n, m = x.shape
        parts = np.empty((threads, m))
        for thread in numba.prange(threads):
            own = np.zeros(m)
            for i in range(n * thread // threads, n * (thread + 1) // threads):
                row = x[i]
                for j in range(m):
                    own[j] += (row[j] - centre[j]) ** 2 if squared else row[j]
            parts[thread] = own
        return parts.sum(axis=0)

    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def run(x: Array) -> Array:
        n, m = x.shape
        mean = total(x, np.zeros(m), False) / n
        scale = 1 / np.sqrt(total(x, mean, True) / n)
        out = np.empty_like(x)
        for i in numba.prange(n):
            row, result = x[i], out[i]
            for j in range(m):
                result[j] = (row[j] - mean[j]) * scale[j]
        return out

    return run


WORKLOAD = Workload(
    inputs, dict.fromkeys(("fissile", "numpy", "jax", "torch"), standardise) | {"numba": loops}
)
