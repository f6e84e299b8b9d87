"""The counts of 2**24 items in 256 equal bins."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent, uniform

BINS = 256


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    return (uniform(rng, extent(1 << 24, scale)),)


def histogram(xp: Namespace, x: Array) -> Array:
    return xp.zeros(BINS, dtype=xp.int32).at[(x * BINS).astype(xp.int32)].add(1)


def in_numpy(xp: Namespace, x: Array) -> Array:
    return xp.bincount((x * BINS).astype(xp.intp), minlength=BINS)


def in_torch(torch: Namespace, x: Array) -> Array:
    return torch.bincount((x * BINS).to(torch.uint8), minlength=BINS)


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    threads = numba.get_num_threads()

    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def run(x: Array) -> Array:
        counts = np.zeros((threads, BINS), np.int32)
        for thread in numba.prange(threads):
            part = x[len(x) * thread // threads : len(x) * (thread + 1) // threads]
            own = np.zeros(BINS, np.int32)
            for i in range(len(part)):
                own[np.uint32(part[i] * np.float32(BINS))] += 1
            counts[thread] = own
        return counts.sum(axis=0)

    return run


WORKLOAD = Workload(
    inputs,
    {"fissile": histogram, "numpy": in_numpy, "numba": loops, "jax": histogram, "torch": in_torch},
)
