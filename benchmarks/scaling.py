"""How the fourteen workloads scale: with their size, with threads, and in memory.

  python benchmarks/scaling.py [NAMES]

Memory and first calls are measured in a new process for each workload.
"""

import os
import sys
from statistics import median

from fissile.cli.bench import workloads
from fissile.cli.bench.driver import plan, run_benchmarks
from fissile.cli.bench.results import Row
from fissile.cli.bench.systems import FAST

SCALES = (0.01, 0.1, 1, 10)
COMPUTE_BOUND = ("blackscholes", "mandelbrot", "nbody", "matmul", "minplus")
ALLOWED_BYTES, ALLOWED_SHARE = 32e6, 0.1


def measure(names: list[str], scale: float = 1, isolate: bool = False) -> dict[str, Row]:
    settings = plan(names, ["none"], on="cpu", scale=scale, seconds=0.3, isolate=isolate)
    return run_benchmarks(settings).rows


def seconds(row: Row) -> float:
    return row.time(FAST) or float("nan")


def main() -> int:
    names = sys.argv[1:] or workloads.names()
    rows = {scale: measure(names, scale, isolate=scale == 1) for scale in SCALES}
    os.environ["FISSILE_THREADS"] = "1"
    alone = measure(names)

    print(f"{'':13}{'time for each item, by scale':>32}{'threads':>9}{'MB over':>9}{'first':>8}")
    print(f"{'':13}{''.join(f'{scale:8}' for scale in SCALES)}{'gain':>9}{'in + out':>9}{'ms':>8}")
    met, firsts = True, []
    for name, row in rows[1].items():
        ours = row.systems[FAST]
        each = [seconds(rows[scale][name]) / scale / seconds(row) for scale in SCALES]
        gain = seconds(alone[name]) / seconds(row)
        extra = (ours.peak_bytes or 0) - row.output_bytes
        firsts.append(ours.first_call or float("inf"))
        met &= extra <= max(ALLOWED_BYTES, ALLOWED_SHARE * (row.input_bytes + row.output_bytes))
        met &= name not in COMPUTE_BOUND or gain >= 1.8
        times = "".join(f"{time:8.2f}" for time in each)
        print(f"{name:13}{times}{gain:9.2f}{extra / 1e6:9.1f}{firsts[-1] * 1e3:8.0f}")
    met &= median(firsts) < 0.3 and max(firsts) < 1
    print(f"The goals for threads, memory and first calls are {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
