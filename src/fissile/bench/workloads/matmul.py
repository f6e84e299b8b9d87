"""The product of two matrices of 1024 x 1024."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent, uniform


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    n = extent(1024, scale, 3)
    return uniform(rng, n, n), uniform(rng, n, n)


def matmul(xp: Namespace, a: Array, b: Array) -> Array:
    return a @ b


@Setup
def blas(numba: Namespace, *_: Array) -> Program:
    """Numba hands `@` to SciPy's BLAS, which beats any loop written in it."""
    run: Program = numba.njit(fastmath=True)(lambda a, b: a @ b)
    return run


WORKLOAD = Workload(
    inputs,
    {"fissile": matmul, "numpy": matmul, "numba": blas, "jax": matmul, "torch": matmul},
    flops=lambda a, b: 2 * len(a) * b.size,
)
