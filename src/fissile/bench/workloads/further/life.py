"""Ten steps of Conway's Life on a torus of 1,531 x 1,999 bytes, written with `roll`."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    return (rng.integers(0, 2, (extent(1531, scale, 2), extent(1999, scale, 2)), np.uint8),)


def life(xp: Namespace, board: Array) -> Array:
    for _ in range(10):
        columns = board + xp.roll(board, 1, 0) + xp.roll(board, -1, 0)
        near = columns + xp.roll(columns, 1, 1) + xp.roll(columns, -1, 1)
        board = xp.asarray((near == 3) | ((near == 4) & (board == 1)), dtype=xp.uint8)
    return board


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def step(old: Array, new: Array) -> None:
        n, m = old.shape
        for row in numba.prange(n):
            i = np.int64(row)
            up, here, down, out = old[i - 1], old[i], old[(i + 1) % n], new[i]
            columns = np.empty(m + 2, np.uint8)
            for j in range(m):
                columns[j + 1] = up[j] + here[j] + down[j]
            columns[0], columns[m + 1] = columns[m], columns[1]
            for j in range(m):
                near = np.uint8(columns[j] + columns[j + 1] + columns[j + 2])
                out[j] = (near == 3) | ((near == 4) & (here[j] == 1))

    def run(board: Array) -> Array:
        buffers = np.empty_like(board), np.empty_like(board)
        for k in range(10):
            step(board, buffers[k % 2])
            board = buffers[k % 2]
        return board

    return run


WORKLOAD = Workload(
    inputs, dict.fromkeys(("fissile", "numpy", "jax", "torch"), life) | {"numba": loops}
)
