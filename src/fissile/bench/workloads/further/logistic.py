"""The gradient of logistic regression on 200,003 samples of 47 `float64` features."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    n = extent(200_003, scale)
    return rng.normal(size=(n, 47)), rng.integers(0, 2, n).astype(float), rng.normal(0, 0.2, 47)


def gradient(xp: Namespace, x: Array, labels: Array, weights: Array) -> Array:
    return (1 / (1 + xp.exp(-(x @ weights))) - labels) @ x / len(x)


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    threads = numba.get_num_threads()

    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def run(x: Array, labels: Array, weights: Array) -> Array:
        n, m = x.shape
        parts = np.empty((threads, m))
        for thread in numba.prange(threads):
            own = np.zeros(m)
            for i in range(n * thread // threads, n * (thread + 1) // threads):
                row, score = x[i], 0.0
                for j in range(m):
                    score += row[j] * weights[j]
                miss = 1 / (1 + np.exp(-score)) - labels[i]
                for j in range(m):
                    own[j] += miss * row[j]
            parts[thread] = own
        return parts.sum(axis=0) / n

    return run


WORKLOAD = Workload(
    inputs, dict.fromkeys(("fissile", "numpy", "jax", "torch"), gradient) | {"numba": loops}
)
