"""dot, blackscholes and mandelbrot against the fastest installed peer.

The goal is a geometric mean of 2 times its speed, with none under 0.9 times.
"""

import sys

from fissile.bench.driver import plan, run_benchmarks
from fissile.bench.report import print_report
from fissile.bench.systems import FAST

NAMES = ("dot", "blackscholes", "mandelbrot")


def main() -> int:
    results = run_benchmarks(plan(NAMES, None, on="cpu", scale=1, seconds=1, isolate=False))
    print_report(results)
    mean = results.mean_ratio(FAST) or 0
    met = results.passed and mean >= 2 and min(results.ratios(FAST).values()) >= 0.9
    print(f"The goal is {'met' if met else 'MISSED'} against {', '.join(results.settings.peers)}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
