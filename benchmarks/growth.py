"""Compile time is near-linear: ten times the operations take under fifteen times as long.

  python benchmarks/growth.py [NAMES]

Each time is the processor's, for tracing, compiling and one call, with an empty kernel cache.
"""

import os
import sys
import time
from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import fissile as fs

SIZES, ALLOWED = (1000, 10_000), 15


def deep(x: Any, count: int) -> Any:
    """One chain."""
    for step in range(count // 2):
        x = x * 0.5 + step
    return x


def wide(x: Any, count: int) -> Any:
    """Independent terms, added in pairs."""
    terms = [abs(x - step) for step in range(count // 3)]
    while len(terms) > 1:
        terms = [a + b for a, b in zip(terms[::2], terms[1::2])] + terms[len(terms) & -2 :]
    return terms[0]


def shared(x: Any, count: int) -> Any:
    """Each value is used twice, so that as a tree it would be exponential."""
    a, b = x, x + 1
    for _ in range(count // 4):
        a, b = (a + b) * 0.5, abs(a - b)
    return a + b


def reductions(x: Any, count: int) -> Any:
    """A chain in which every hundredth operation needs a whole array."""
    for _ in range(count // 100):
        x = deep(x - np.max(x), 98)
    return x


def shifts(x: Any, count: int) -> Any:
    """A chain in which every hundredth operation reads its neighbours."""
    for _ in range(count // 100):
        x = deep(x + np.roll(x, 1), 98)
    return x


def outputs(x: Any, count: int) -> Any:
    """A result for each hundred operations."""
    return tuple([deep(x + step, 100) for step in range(count // 100)])


GRAPHS = {graph.__name__: graph for graph in (deep, wide, shared, reductions, shifts, outputs)}


def seconds(graph: Callable[[Any, int], Any], count: int) -> float:
    x = np.linspace(0, 1, 100)
    start = time.process_time()
    # With no `jit`, a Python loop is unrolled however long it is.
    result = fs.run(graph(fs.use(x), count), on="cpu")
    spent = time.process_time() - start
    np.testing.assert_array_equal(result, graph(x, count))
    return spent


def main() -> int:
    ratios = []
    print(f"{'graph':12}{SIZES[0]:>9,}{SIZES[1]:>9,}   growth")
    for name in sys.argv[1:] or GRAPHS:
        seconds(GRAPHS[name], 200)  # for the imports and the runtime
        small, large = (seconds(GRAPHS[name], count) for count in SIZES)
        ratios.append(large / small)
        print(f"{name:12}{small:8.2f}s{large:8.2f}s{ratios[-1]:8.1f}x", flush=True)
    return 0 if max(ratios) < ALLOWED else 1


if __name__ == "__main__":
    with TemporaryDirectory() as empty:
        os.environ["FISSILE_CACHE_DIR"] = empty
        sys.exit(main())
