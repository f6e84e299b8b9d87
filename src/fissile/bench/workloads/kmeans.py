"""One step of k-means: 2**18 points of 8 dimensions move 16 centres."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent, uniform


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    return uniform(rng, extent(1 << 18, scale), 8), uniform(rng, 16, 8)


def kmeans(xp: Namespace, points: Array, centres: Array) -> Array:
    distances = xp.sum((points[:, None] - centres[None]) ** 2, axis=2)
    nearest = xp.argmin(distances, axis=1)
    sums = xp.zeros_like(centres).at[nearest].add(points)
    counts = xp.zeros(centres.shape[0], dtype=centres.dtype).at[nearest].add(1)
    return sums / xp.maximum(counts, 1)[:, None]


def nearest_by_blas(points: Array, centres: Array) -> Array:
    """A point's own length is the same for every centre, which leaves a matrix product."""
    return ((centres * centres).sum(1) - points @ (2 * centres.T)).argmin(1)


def in_numpy(xp: Namespace, points: Array, centres: Array) -> Array:
    nearest, k = nearest_by_blas(points, centres), len(centres)
    sums = xp.stack([xp.bincount(nearest, column, k) for column in points.T], axis=1)
    return sums / xp.maximum(xp.bincount(nearest, minlength=k), 1)[:, None]


def in_torch(torch: Namespace, points: Array, centres: Array) -> Array:
    nearest = nearest_by_blas(points, centres)
    sums = torch.zeros_like(centres).index_add_(0, nearest, points)
    return sums / torch.bincount(nearest, minlength=len(centres)).clamp(min=1)[:, None]


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    threads = numba.get_num_threads()

    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def run(points: Array, centres: Array) -> Array:
        n, (k, dimensions) = len(points), centres.shape
        sums = np.zeros((threads, k, dimensions), np.float32)
        counts = np.zeros((threads, k), np.float32)
        for thread in numba.prange(threads):
            own_sums, own_counts = np.zeros_like(centres), np.zeros(k, np.float32)
            part = points[n * thread // threads : n * (thread + 1) // threads]
            for i in range(len(part)):
                nearest, least = 0, np.finfo(np.float32).max
                for c in range(k):
                    distance = np.float32(0)
                    for d in range(dimensions):
                        gap = part[i, d] - centres[c, d]
                        distance += gap * gap
                    if distance < least:
                        nearest, least = c, distance
                own_counts[nearest] += 1
                for d in range(dimensions):
                    own_sums[nearest, d] += part[i, d]
            sums[thread], counts[thread] = own_sums, own_counts
        return sums.sum(axis=0) / np.maximum(counts.sum(axis=0), np.float32(1)).reshape(k, 1)

    return run


WORKLOAD = Workload(
    inputs,
    {"fissile": kmeans, "numpy": in_numpy, "numba": loops, "jax": kmeans, "torch": in_torch},
    flops=lambda points, centres: 3 * len(points) * centres.size,
    tolerance=1e-3,  # Rounding may give a point that is between two centres to either.
)
