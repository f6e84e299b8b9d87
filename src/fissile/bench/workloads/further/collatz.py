"""The length of the Collatz sequence from each of 200,003 `int64` numbers."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    return (rng.integers(1, 1_000_000, extent(200_003, scale)),)


def length(n: Array) -> Array:
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def in_numpy(xp: Namespace, n: Array) -> Array:
    steps, active = xp.zeros_like(n), xp.cumsum(xp.ones_like(n), 0) - 1  # on the device of `n`
    while len(n):
        active, n = active[n != 1], n[n != 1]
        n = xp.where(n & 1 == 0, n >> 1, 3 * n + 1)
        steps[active] += 1
    return steps


def in_jax(jnp: Namespace, starts: Array) -> Array:
    from jax import lax, vmap

    def step(state: Array) -> Array:
        n, steps = state
        return jnp.where(n & 1 == 0, n >> 1, 3 * n + 1), steps + 1

    return vmap(lambda n: lax.while_loop(lambda state: state[0] != 1, step, (n, 0))[1])(starts)


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    one = numba.njit(error_model="numpy")(length)

    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def run(starts: Array) -> Array:
        out = np.empty_like(starts)
        for i in numba.prange(len(starts)):
            out[i] = one(starts[i])
        return out

    return run


WORKLOAD = Workload(
    inputs,
    {
        "fissile": lambda fs, starts: fs.map(length, starts),
        "numpy": in_numpy,
        "numba": loops,
        "jax": in_jax,
        "torch": in_numpy,
        "torch.compile": None,  # Its sizes depend on the data.
    },
)
