"""Six steps of diffusion in a block of 191 x 203 x 197 `float64`, assigned to a slice."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent

STEPS = 6


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    return (rng.random([extent(n, scale, 3) for n in (191, 203, 197)]),)


def relaxed(u: Array) -> Array:
    planes = u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1]
    rows = u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1]
    return 0.4 * u[1:-1, 1:-1, 1:-1] + 0.1 * (
        planes + rows + u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:]
    )


def diffusion(xp: Namespace, start: Array) -> Array:
    u = xp.asarray(start, copy=True)
    for _ in range(STEPS):
        u[1:-1, 1:-1, 1:-1] = relaxed(u)
    return u


def in_jax(jnp: Namespace, u: Array) -> Array:
    for _ in range(STEPS):
        u = u.at[1:-1, 1:-1, 1:-1].set(relaxed(u))
    return u


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def step(u: Array, new: Array) -> None:
        a, b, c = u.shape
        for plane in numba.prange(a):
            i = np.int64(plane)
            for j in range(b):
                here, out = u[i, j], new[i, j]
                if i in (0, a - 1) or j in (0, b - 1):
                    out[:] = here
                    continue
                p, q, r, s = u[i - 1, j], u[i + 1, j], u[i, j - 1], u[i, j + 1]
                out[0], out[-1] = here[0], here[-1]
                for k in range(c - 2):
                    around = p[k + 1] + q[k + 1] + r[k + 1] + s[k + 1] + here[k] + here[k + 2]
                    out[k + 1] = 0.4 * here[k + 1] + 0.1 * around

    def run(u: Array) -> Array:
        buffers = np.empty_like(u), np.empty_like(u)
        for k in range(STEPS):
            step(u, buffers[k % 2])
            u = buffers[k % 2]
        return u

    return run


WORKLOAD = Workload(
    inputs,
    {"fissile": diffusion, "numpy": diffusion, "numba": loops, "jax": in_jax, "torch": diffusion},
)
