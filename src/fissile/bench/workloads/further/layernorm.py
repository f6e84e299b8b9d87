"""Layer normalisation of 3,001 rows of 769 `float64`, with a gain and a bias."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    return rng.random((extent(3001, scale), 769)), rng.random(769), rng.random(769)


def layernorm(xp: Namespace, x: Array, gain: Array, bias: Array) -> Array:
    centred = x - xp.mean(x, axis=1, keepdims=True)
    variance = xp.mean(centred * centred, axis=1, keepdims=True)
    return centred / xp.sqrt(variance + 1e-5) * gain + bias


def in_torch(torch: Namespace, x: Array, gain: Array, bias: Array) -> Array:
    return torch.nn.functional.layer_norm(x, gain.shape, gain, bias, 1e-5)


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def run(x: Array, gain: Array, bias: Array) -> Array:
        out, n = np.empty_like(x), x.shape[1]
        for i in numba.prange(len(x)):
            row, result, total, squares = x[i], out[i], 0.0, 0.0
            for j in range(n):
                total += row[j]
            mean = total / n
            for j in range(n):
                squares += (row[j] - mean) ** 2
            scale = 1 / np.sqrt(squares / n + 1e-5)
            for j in range(n):
                result[j] = (row[j] - mean) * scale * gain[j] + bias[j]
        return out

    return run


WORKLOAD = Workload(
    inputs,
    {"fissile": layernorm, "numpy": layernorm, "numba": loops, "jax": layernorm, "torch": in_torch},
)
