"""The distances between 2,003 and 1,999 points of 37 `float64` coordinates."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    return rng.random((extent(2003, scale, 2), 37)), rng.random((extent(1999, scale, 2), 37))


def distances(xp: Namespace, a: Array, b: Array) -> Array:
    return xp.sqrt(xp.sum((a[:, None] - b[None]) ** 2, axis=2))


def by_blas(xp: Namespace, a: Array, b: Array) -> Array:
    table = a @ (-2 * b.T)
    table += (a * a).sum(1)[:, None]
    table += (b * b).sum(1)
    return xp.sqrt(table, out=table)


@Setup
def in_scipy(*_: Array) -> Program:
    from scipy.spatial.distance import cdist

    run: Program = cdist
    return run


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def run(a: Array, b: Array) -> Array:
        out, columns = np.empty((len(a), len(b))), np.ascontiguousarray(b.T)
        for i in numba.prange(len(a)):
            row = out[i]
            for j in range(len(row)):
                row[j] = 0
            for k in range(len(columns)):
                own, others = a[i, k], columns[k]
                for j in range(len(row)):
                    row[j] += (own - others[j]) ** 2
            for j in range(len(row)):
                row[j] = np.sqrt(row[j])
        return out

    return run


WORKLOAD = Workload(
    inputs,
    {
        "fissile": distances,
        "numpy": by_blas,
        "scipy": in_scipy,
        "numba": loops,
        "jax": distances,
        "torch": lambda torch, a, b: torch.cdist(a, b),
    },
)
