"""The softmax of each of 4,096 rows of 1,024 items."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent, uniform


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    return (uniform(rng, extent(4096, scale), 1024),)


def softmax(xp: Namespace, x: Array) -> Array:
    e = xp.exp(x - xp.max(x, axis=1, keepdims=True))
    return e / xp.sum(e, axis=1, keepdims=True)


def in_numpy(xp: Namespace, x: Array) -> Array:
    e = x - x.max(axis=1, keepdims=True)
    xp.exp(e, out=e)
    e /= e.sum(axis=1, keepdims=True)
    return e


def in_torch(torch: Namespace, x: Array) -> Array:
    return torch.softmax(x, dim=1)


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def run(x: Array) -> Array:
        out = np.empty_like(x)
        for i in numba.prange(len(x)):
            row, result = x[i], out[i]
            top, total = row[0], np.float32(0)
            for j in range(len(row)):
                top = max(top, row[j])
            for j in range(len(row)):
                result[j] = np.exp(row[j] - top)
                total += result[j]
            for j in range(len(row)):
                result[j] /= total
        return out

    return run


WORKLOAD = Workload(
    inputs,
    {"fissile": softmax, "numpy": in_numpy, "numba": loops, "jax": softmax, "torch": in_torch},
)
