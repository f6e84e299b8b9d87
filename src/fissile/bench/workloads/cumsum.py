"""The running sum of 2**24 `int64` items."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    return (rng.integers(0, 1000, extent(1 << 24, scale), dtype=np.int64),)


def cumsum(xp: Namespace, x: Array) -> Array:
    return xp.cumsum(x, axis=0)


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    threads = numba.get_num_threads()

    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def scan(x: Array, out: Array) -> None:
        bounds = np.array([len(x) * k // threads for k in range(threads + 1)])
        totals = np.zeros(threads, np.int64)
        for thread in numba.prange(threads):
            part, total = x[bounds[thread] : bounds[thread + 1]], 0
            for i in range(len(part)):
                total += part[i]
            totals[thread] = total
        carries = np.cumsum(totals)
        for thread in numba.prange(threads):
            part, result = x[bounds[thread] : bounds[thread + 1]], out[bounds[thread] :]
            running = carries[thread] - totals[thread]
            for i in range(len(part)):
                running += part[i]
                result[i] = running

    def run(x: Array) -> Array:
        out = np.empty_like(x)  # NumPy asks for huge pages, and Numba's allocator does not.
        scan(x, out)
        return out

    return run


WORKLOAD = Workload(
    inputs, {"fissile": cumsum, "numpy": cumsum, "numba": loops, "jax": cumsum, "torch": cumsum}
)
