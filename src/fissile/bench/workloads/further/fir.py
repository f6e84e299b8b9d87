"""A filter of 33 taps over a signal of 5,000,011 `float32`."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    return rng.random(extent(5_000_011, scale) + 33, np.float32), rng.random(33, np.float32)


def fir(xp: Namespace, signal: Array, taps: Array) -> Array:
    return xp.convolve(signal, taps, mode="valid")


def in_torch(torch: Namespace, signal: Array, taps: Array) -> Array:
    return torch.nn.functional.conv1d(signal[None, None], taps.flip(0)[None, None])[0, 0]


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def run(signal: Array, taps: Array) -> Array:
        out = np.empty(len(signal) - len(taps) + 1, np.float32)
        for block in numba.prange((len(out) + 2047) // 2048):
            first = np.int64(block) * 2048
            part = out[first : first + 2048]
            for i in range(len(part)):
                part[i] = 0
            for k in range(len(taps)):
                tap, source = taps[len(taps) - 1 - k], signal[first + k :]
                for i in range(len(part)):
                    part[i] += tap * source[i]
        return out

    return run


WORKLOAD = Workload(
    inputs, {"fissile": fir, "numpy": fir, "numba": loops, "jax": fir, "torch": in_torch}
)
