"""The acceleration of each of 4,096 bodies under the gravity of all the others."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent, uniform

SOFTENING = 0.01


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    n = extent(4096, scale, 2)
    return tuple(uniform(rng, n) for _ in range(4))


def accelerations(xp: Namespace, x: Array, y: Array, z: Array, mass: Array) -> Array:
    dx, dy, dz = x - x[:, None], y - y[:, None], z - z[:, None]
    squared = dx * dx + dy * dy + dz * dz + SOFTENING
    pull = mass / (squared * xp.sqrt(squared))
    return xp.sum(pull * dx, axis=1), xp.sum(pull * dy, axis=1), xp.sum(pull * dz, axis=1)


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def run(x: Array, y: Array, z: Array, mass: Array) -> Array:
        ax, ay, az = np.empty_like(x), np.empty_like(x), np.empty_like(x)
        for i in numba.prange(len(x)):
            sx = sy = sz = np.float32(0)
            for j in range(len(x)):
                dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
                squared = dx * dx + dy * dy + dz * dz + np.float32(SOFTENING)
                pull = mass[j] / (squared * np.sqrt(squared))
                sx += pull * dx
                sy += pull * dy
                sz += pull * dz
            ax[i], ay[i], az[i] = sx, sy, sz
        return ax, ay, az

    return run


WORKLOAD = Workload(
    inputs,
    {
        "fissile": accelerations,
        "numpy": accelerations,
        "numba": loops,
        "jax": accelerations,
        "torch": accelerations,
    },
    flops=lambda x, *_: 18 * len(x) ** 2,
)
