"""The items above one half, in order, out of 2**24."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent, uniform


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    return (uniform(rng, extent(1 << 24, scale)),)


def select(xp: Namespace, x: Array) -> Array:
    return x[x > 0.5]


def compress(xp: Namespace, x: Array) -> Array:
    return xp.compress(x > 0.5, x)


@Setup
def eager(jnp: Namespace, *_: Array) -> Program:
    """`jax.jit` cannot return a size that depends on the data."""
    return lambda x: select(jnp, x)


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    threads = numba.get_num_threads()
    half = np.float32(0.5)

    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def run(x: Array) -> Array:
        bounds = np.array([len(x) * k // threads for k in range(threads + 1)])
        counts = np.zeros(threads, np.int64)
        for thread in numba.prange(threads):
            part, count = x[bounds[thread] : bounds[thread + 1]], 0
            for i in range(len(part)):
                count += part[i] > half
            counts[thread] = count
        ends = np.cumsum(counts)
        out = np.empty(ends[-1], np.float32)
        for thread in numba.prange(threads):
            source, target = np.uint64(bounds[thread]), np.uint64(ends[thread] - counts[thread])
            end = np.uint64(ends[thread])
            while target < end:  # Always storing avoids a branch that cannot be predicted.
                item = x[source]
                out[target] = item
                target += np.uint64(item > half)
                source += np.uint64(1)
        return out

    return run


WORKLOAD = Workload(
    inputs,
    {
        "fissile": select,
        "numpy": compress,
        "numba": loops,
        "jax": eager,
        "torch": select,
        "cupy": select,
    },
    tolerance=0,
)
