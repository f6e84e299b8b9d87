"""`sort` and `argsort` against NumPy's default kind, which is vectorised but not stable.

The goal is that `sort` of 2**24 `float32` is at least as fast as NumPy's.
"""

import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import fissile as fs

SIZE = 1 << 24
GOAL = "sort", "float32"
REPEATS = 3


def cases() -> Iterator[tuple[str, str, np.ndarray]]:
    rng = np.random.default_rng(0)
    singles, rising = rng.standard_normal(SIZE, np.float32), np.arange(SIZE, dtype=np.float32)
    for operation in ("sort", "argsort"):
        yield operation, "float32", singles
        yield operation, "float64", rng.standard_normal(SIZE)
        for dtype in ("int64", "int16", "uint8"):
            yield operation, dtype, rng.integers(0, np.iinfo(dtype).max, SIZE, dtype)
        for length in (4, 16, 100, 4096):
            rows = singles[: SIZE // length * length].reshape(-1, length)
            yield operation, f"float32, rows of {length}", rows
        yield operation, "float32, sorted", rising
        yield operation, "float32, reversed", rising[::-1].copy()
        yield operation, "float32, organ pipe", np.minimum(rising, rising[::-1])
        yield operation, "float32, 16 values", rng.integers(0, 16, SIZE).astype(np.float32)
        yield operation, "float32, all equal", np.ones(SIZE, np.float32)


def best(function: Callable[[np.ndarray], Any], x: np.ndarray) -> tuple[float, Any]:
    """Milliseconds, and the result. A slow function runs only once."""
    times: list[float] = []
    while len(times) < REPEATS and sum(times) < 0.5:
        start = time.perf_counter()
        result = function(x)
        times.append(time.perf_counter() - start)
    return 1000 * min(times), result


def main() -> int:
    met = True
    print(f"{'2**24 items':38}{'fissile':>11}{'NumPy':>11}{'speed-up':>10}")
    for operation, name, x in cases():
        compiled = fs.jit(getattr(fs, operation), on="cpu")
        compiled(x)
        (ours, got), (theirs, wanted) = best(compiled, x), best(getattr(np, operation), x)
        if operation == "argsort":
            got, wanted = np.take_along_axis(x, got, -1), np.take_along_axis(x, wanted, -1)
        right = np.array_equal(got, wanted)
        met &= right and (ours <= theirs or (operation, name) != GOAL)
        times = f"{ours:8.1f} ms{theirs:8.1f} ms{theirs / ours:10.1f}"
        print(f"{operation:8}{name:30}{times}{'' if right else '  WRONG'}", flush=True)
    print(f"The goal is {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
