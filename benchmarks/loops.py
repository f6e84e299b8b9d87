"""Times `programs.loop_programs` under fissile and under serial and parallel Numba.

python benchmarks/loops.py [NAME ...] [--on DEVICE] [--seconds S] [--cpu-time] [--no-parallel]
"""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from programs.loop_programs import PROGRAMS

import fissile as fs


def best_time(call: Callable[[], object], seconds: float, clock: Callable[[], float]) -> float:
    times: list[float] = []
    while sum(times) < seconds or len(times) < 3:
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def require_same(ours: Any, theirs: Any) -> None:
    for a, b in zip(*[x if isinstance(x, tuple) else (x,) for x in (ours, theirs)], strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-12)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PROGRAMS))
    parser.add_argument("--on", default="cpu")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each timing")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not quiet")
    parser.add_argument("--no-parallel", action="store_true", help="leave out parallel Numba")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    warnings.simplefilter("ignore", numba.NumbaPerformanceWarning)
    print("| Program | fissile, ms | Numba, ms | parallel Numba, ms | Speed-up |")
    print("|---" * 5 + "|")
    ratios = []
    for name in options.names:
        function, make = PROGRAMS[name]
        args = make(np.random.default_rng(0))
        systems = [fs.jit(function, on=options.on), numba.njit(function)]
        systems += [] if options.no_parallel else [numba.njit(function, parallel=True)]
        results = [system(*args) for system in systems]
        require_same(*results[:2])
        ours, *theirs = (best_time(partial(f, *args), options.seconds, clock) for f in systems)
        ratios.append(min(theirs) / ours)
        shown = [f"{1000 * t:.2f}" for t in (ours, *theirs)] + [""] * options.no_parallel
        print(f"| {name} | {' | '.join(shown)} | {ratios[-1]:.2f}x |", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")
    stack, invert = np.random.default_rng(0).random((100_000, 3, 3)) + np.eye(3), np.linalg.inv
    compiled = fs.jit(lambda x: invert(x), on=options.on)
    np.testing.assert_allclose(compiled(stack), invert(stack), rtol=1e-6)
    jitted, plain = (
        best_time(partial(f, stack), options.seconds, clock) for f in (compiled, invert)
    )
    print(f"100,000 inverses of 3 by 3: {1000 * jitted:.2f} ms, {plain / jitted:.1f}x NumPy")


if __name__ == "__main__":
    main()
