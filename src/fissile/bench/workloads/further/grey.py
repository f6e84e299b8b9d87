"""The brightness of each of 1,081 x 1,921 pixels of three bytes, in fixed point."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    return (rng.integers(0, 256, (extent(1081, scale, 2), extent(1921, scale, 2), 3), np.uint8),)


def grey(xp: Namespace, photo: Array) -> Array:
    wide = xp.asarray(photo, dtype=xp.int32)
    brightness = (77 * wide[..., 0] + 150 * wide[..., 1] + 29 * wide[..., 2] + 128) >> 8
    return xp.asarray(brightness, dtype=xp.uint8)


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def run(photo: Array) -> Array:
        n, m, _ = photo.shape
        out, rows = np.empty((n, m), np.uint8), photo.reshape(n, 3 * m)
        for i in numba.prange(n):
            row, result = rows[i], out[i]
            for j in range(m):
                result[j] = (
                    77 * row[3 * j] + 150 * row[3 * j + 1] + 29 * row[3 * j + 2] + 128
                ) >> 8
        return out

    return run


WORKLOAD = Workload(
    inputs, dict.fromkeys(("fissile", "numpy", "jax", "torch"), grey) | {"numba": loops}
)
