"""The sum of the large ones of 8,000,009 `float64` values, in each of 1,009 groups."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent

GROUPS = 1009


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    n = extent(8_000_009, scale)
    return rng.integers(0, GROUPS, n), rng.random(n)


def groupsum(xp: Namespace, groups: Array, values: Array) -> Array:
    large = values > 0.3
    return xp.zeros(GROUPS).at[groups[large]].add(values[large])


def with_zeros(xp: Namespace, groups: Array, values: Array) -> Array:
    return xp.bincount(groups, weights=values * (values > 0.3), minlength=GROUPS)


def in_jax(jnp: Namespace, groups: Array, values: Array) -> Array:
    return jnp.bincount(groups, weights=values * (values > 0.3), length=GROUPS)


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    threads = numba.get_num_threads()

    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def run(groups: Array, values: Array) -> Array:
        parts, n = np.empty((threads, GROUPS)), len(values)
        for thread in numba.prange(threads):
            own = np.zeros(GROUPS)
            for i in range(
                np.uint64(n * thread // threads), np.uint64(n * (thread + 1) // threads)
            ):
                own[np.uint64(groups[i])] += values[i] * (values[i] > 0.3)
            parts[thread] = own
        return parts.sum(axis=0)

    return run


WORKLOAD = Workload(
    inputs,
    {"fissile": groupsum, "numpy": with_zeros, "numba": loops, "jax": in_jax, "torch": with_zeros},
)
