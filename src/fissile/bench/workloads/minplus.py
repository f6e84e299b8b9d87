"""The min-plus product of two matrices of 512 x 512: one step of all-pairs shortest paths."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent, uniform


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    n = extent(512, scale, 3)
    return uniform(rng, n, n), uniform(rng, n, n)


def minplus(xp: Namespace, a: Array, b: Array) -> Array:
    return xp.min(a[:, :, None] + b[None], axis=1)


def by_rows(xp: Namespace, a: Array, b: Array) -> Array:
    """One row's sums fit in the cache, where the whole broadcast would not."""
    return xp.stack([xp.amin(row[:, None] + b, 0) for row in a])


def in_torch(torch: Namespace, a: Array, b: Array) -> Array:
    return torch.amin(a[:, :, None] + b[None], 1)


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def run(a: Array, b: Array) -> Array:
        out = np.empty((len(a), b.shape[1]), np.float32)
        for i in numba.prange(len(a)):
            row = out[i]
            for j in range(len(row)):
                row[j] = a[i, 0] + b[0, j]
            for k in range(1, len(b)):
                left, right = a[i, k], b[k]
                for j in range(len(row)):
                    row[j] = min(row[j], left + right[j])
        return out

    return run


WORKLOAD = Workload(
    inputs,
    {
        "fissile": minplus,
        "numpy": by_rows,
        "numba": loops,
        "jax": minplus,
        "cupy": minplus,
        "torch": by_rows,
        "torch.compile": in_torch,
    },
    flops=lambda a, b: 2 * len(a) * b.size,
)
