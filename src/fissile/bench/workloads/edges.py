"""A five-tap separable blur, then the Sobel operator, on 2160 x 3840 pixels."""

import numpy as np

from fissile.bench.edges import MARGIN, edges
from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent, uniform


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    return (uniform(rng, extent(2160, scale, 2), extent(3840, scale, 2)),)


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    threads = numba.get_num_threads()
    two, four, six, sixteenth = map(np.float32, (2, 4, 6, 1 / 16))

    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def run(image: Array) -> Array:
        """Each thread sweeps a band of rows, keeping only the last few of each stage."""
        rows, columns = image.shape[0] - 2 * MARGIN, image.shape[1] - 2 * MARGIN
        out = np.empty((rows, columns), np.float32)
        for thread in numba.prange(threads):
            first, last = rows * thread // threads, rows * (thread + 1) // threads
            wide = np.empty((5, columns + 2), np.float32)
            blurred = np.empty((3, columns + 2), np.float32)
            for i in range(first, last + 2 * MARGIN):
                p, e = image[i], wide[i % 5]
                for j in range(columns + 2):
                    e[j] = (
                        p[j] + p[j + 4] + four * (p[j + 1] + p[j + 3]) + six * p[j + 2]
                    ) * sixteenth
                if i < first + 4:
                    continue
                a, b, c, d = (
                    wide[(i - 4) % 5],
                    wide[(i - 3) % 5],
                    wide[(i - 2) % 5],
                    wide[(i - 1) % 5],
                )
                low = blurred[i % 3]
                for j in range(columns + 2):
                    low[j] = (a[j] + e[j] + four * (b[j] + d[j]) + six * c[j]) * sixteenth
                if i < first + 6:
                    continue
                top, mid, result = blurred[(i - 2) % 3], blurred[(i - 1) % 3], out[i - 6]
                for j in range(columns):
                    gx = top[j + 2] - top[j] + two * (mid[j + 2] - mid[j]) + low[j + 2] - low[j]
                    gy = low[j] - top[j] + two * (low[j + 1] - top[j + 1]) + low[j + 2] - top[j + 2]
                    result[j] = np.sqrt(gx * gx + gy * gy)
        return out

    return run


WORKLOAD = Workload(
    inputs, {"fissile": edges, "numpy": edges, "numba": loops, "jax": edges, "torch": edges}
)
