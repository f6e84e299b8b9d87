"""Twenty steps of a five-point stencil on a plate of 2048 x 2048, clamped at its border."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent, uniform


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    n = extent(2048, scale, 2)
    return uniform(rng, n, n), 20


def heat(fs: Namespace, plate: Array, steps: Array) -> Array:
    def relax(n: Array) -> Array:
        return (n[0, 0] + n[-1, 0] + n[1, 0] + n[0, -1] + n[0, 1]) * 0.2

    for _ in range(steps):
        plate = fs.stencil(relax, plate, boundary="clamp")
    return plate


def relax_padded(p: Array) -> Array:
    return (p[1:-1, 1:-1] + p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]) * 0.2


def in_numpy(xp: Namespace, plate: Array, steps: Array) -> Array:
    for _ in range(steps):
        plate = relax_padded(xp.pad(plate, 1, mode="edge"))
    return plate


def in_jax(jnp: Namespace, plate: Array, steps: Array) -> Array:
    from jax import lax

    return lax.fori_loop(0, steps, lambda _, p: relax_padded(jnp.pad(p, 1, mode="edge")), plate)


def in_torch(torch: Namespace, plate: Array, steps: Array) -> Array:
    for _ in range(steps):
        plate = relax_padded(torch.nn.functional.pad(plate[None], (1, 1, 1, 1), "replicate")[0])
    return plate


@Setup
def compiled_step(torch: Namespace, *_: Array) -> Program:
    step = torch.compile(lambda plate: in_torch(torch, plate, 1), dynamic=False)

    def run(plate: Array, steps: Array) -> Array:
        for _ in range(steps):
            plate = step(plate)
        return plate

    return run


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    fifth = np.float32(0.2)

    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def step(old: Array, new: Array) -> None:
        rows, columns = old.shape
        for i in numba.prange(rows):
            row = np.int64(i)  # `prange` counts in unsigned integers.
            up, here, down = old[max(row - 1, 0)], old[row], old[min(row + 1, rows - 1)]
            out = new[row]
            out[0] = (here[0] + up[0] + down[0] + here[0] + here[1]) * fifth
            for j in range(columns - 2):
                out[j + 1] = (here[j + 1] + up[j + 1] + down[j + 1] + here[j] + here[j + 2]) * fifth
            out[-1] = (here[-1] + up[-1] + down[-1] + here[-2] + here[-1]) * fifth

    def run(plate: Array, steps: Array) -> Array:
        buffers = np.empty_like(plate), np.empty_like(plate)
        for k in range(steps):
            step(plate, buffers[k % 2])
            plate = buffers[k % 2]
        return plate

    return run


WORKLOAD = Workload(
    inputs,
    {
        "fissile": heat,
        "numpy": in_numpy,
        "numba": loops,
        "jax": in_jax,
        "torch": in_torch,
        "torch.compile": compiled_step,
    },
    flops=lambda plate, steps: 5 * plate.size * steps,
)
