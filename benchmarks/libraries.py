"""`fs.random`, `fs.fft`, `fs.sparse` and `fs.special` against NumPy's and SciPy's, as those run by
default; and loops that draw from a `Generator` against Numba's.

The goals: normal draws 4 times as fast as NumPy's, and `fft` of 2**20 points within 1.5 times
SciPy's time.
"""

import math
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.fft
import scipy.sparse
import scipy.special

import fissile as fs

DRAWS, POINTS, ROWS = 1 << 22, 1 << 20, 1 << 18
REPEATS = 7


class Case(NamedTuple):
    name: str
    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    #: The least speed-up that will do.
    goal: float = 0


def compiled(function: Callable[..., Any], *args: Any) -> Callable[[], Any]:
    return partial(fs.jit(function, on="cpu"), *args)


def draws(rng: np.random.Generator) -> Iterator[Case]:
    key = fs.random.key(0)
    for dtype in map(np.dtype, ("float64", "float32")):
        ours = compiled(fs.random.normal, key, DRAWS, dtype)
        yield Case(f"normal, 2**22 {dtype}", ours, partial(rng.standard_normal, DRAWS, dtype), 4)
    ours = compiled(fs.random.uniform, key, DRAWS)
    yield Case("uniform, 2**22 float64", ours, partial(rng.random, DRAWS))
    ours = compiled(fs.random.integers, key, 0, 1000, DRAWS)
    yield Case("integers, 2**22 below 1000", ours, partial(rng.integers, 0, 1000, DRAWS))


def transforms(rng: np.random.Generator) -> Iterator[Case]:
    z = rng.standard_normal(2 * POINTS).view(np.complex128)
    for name, note, x, goal in (
        ("fft", "2**20 complex128", z, 1 / 1.5),
        ("fft", "2**20 complex64", z.astype(np.complex64), 1 / 1.5),
        ("fft", "10**6", z[: 10**6], 0),
        ("fft", "the prime 100,003", z[:100_003], 0),
        ("fft", "4,096", z[:4096], 0),
        ("fft", "4,096 rows of 256", z.reshape(-1, 256), 0),
        ("rfft", "2**20 float64", z.real.copy(), 0),
        ("fft2", "1,024 by 1,024", z.reshape(-1, 1024), 0),
    ):
        ours, theirs = compiled(getattr(fs.fft, name), x), partial(getattr(scipy.fft, name), x)
        yield Case(f"{name}, {note}", ours, theirs, goal)


def products(rng: np.random.Generator) -> Iterator[Case]:
    offsets = np.concatenate([[0], np.cumsum(rng.integers(0, 33, ROWS))]).astype(np.int32)
    items = rng.random(offsets[-1]), rng.integers(0, ROWS, offsets[-1], np.int32), offsets
    csr = scipy.sparse.csr_array(items, shape=(ROWS, ROWS))
    for name, matrix, x in (
        ("CSR @ vector", csr, rng.random(ROWS)),
        ("CSR @ 16 columns", csr, rng.random((ROWS, 16))),
        ("CSC @ vector", csr.T, rng.random(ROWS)),
    ):
        ours = compiled(fs.sparse.matmul, matrix, x)
        yield Case(f"{name}, 2**22 items", ours, partial(matrix.dot, x))


def best(function: Callable[[], Any]) -> float:
    """Milliseconds."""
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def agree(got: np.ndarray, wanted: np.ndarray, are_random: bool) -> bool:
    if are_random:
        got, wanted = (np.percentile(x[:POINTS], [5, 50, 95]) for x in (got, wanted))
    slack = 0.01 if are_random else 100 * np.finfo(wanted.dtype).eps
    return bool(np.linalg.norm(got - wanted) <= slack * np.linalg.norm(wanted))


def specials(rng: np.random.Generator) -> Iterator[Case]:
    x, y, p = rng.uniform(0.1, 20, POINTS), rng.uniform(0.1, 20, POINTS), rng.random(POINTS)
    given = {
        "gamma gammaln digamma erfcx i0 i1 j0 j1 k0 k1 y0 y1": (x,),
        "expit ndtr log_ndtr logsumexp softmax": (rng.normal(0, 2, POINTS),),
        "logit ndtri erfinv": (p,),
        "beta betaln xlogy": (x, y),
    }
    for names, args in given.items():
        for name in names.split():
            theirs = partial(getattr(scipy.special, name), *args)
            yield Case(f"{name}, 2**20", compiled(getattr(fs.special, name), *args), theirs)


def metropolis(rng: np.random.Generator, steps: int) -> Any:
    chain, x = np.empty(steps), 0.0
    for i in range(steps):
        proposal = x + rng.normal(0.0, 0.5)
        if math.log(rng.random()) < (x * x - proposal * proposal) / 2:
            x = proposal
        chain[i] = x
    return chain


def uniforms(rng: np.random.Generator, steps: int) -> Any:
    total = 0.0
    for _ in range(steps):
        total += rng.random()
    return total


def normals(rng: np.random.Generator, steps: int) -> Any:
    total = 0.0
    for _ in range(steps):
        total += rng.normal()
    return total


def integers(rng: np.random.Generator, steps: int) -> Any:
    total: Any = 0
    for _ in range(steps):
        total += rng.integers(0, 100)
    return total


def samplers(rng: np.random.Generator) -> Iterator[Case]:
    import numba

    def seeded(function: Callable[..., Any]) -> Any:
        return np.asarray(function(np.random.default_rng(0), POINTS), float)

    for loop in (metropolis, uniforms, normals, integers):
        ours, theirs = fs.jit(loop, on="cpu"), numba.njit(loop)
        yield Case(f"{loop.__name__}, 2**20", partial(seeded, ours), partial(seeded, theirs))


def main() -> int:
    met, rng = True, np.random.default_rng(0)
    print(f"{'':32}{'fissile':>12}{'peer':>12}{'speed-up':>10}")
    for group in (draws, transforms, products, specials, samplers):
        if sys.argv[1:] and group.__name__ not in sys.argv[1:]:
            continue
        for case in group(rng):
            right = agree(case.ours(), case.theirs(), group is draws)
            ours, theirs = best(case.ours), best(case.theirs)
            verdict = "  WRONG" if not right else "  TOO SLOW" if theirs < case.goal * ours else ""
            met &= not verdict
            times = f"{ours:9.2f} ms{theirs:9.2f} ms{theirs / ours:10.2f}"
            print(f"{case.name:32}{times}{verdict}", flush=True)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
