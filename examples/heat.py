"""One heat equation, unchanged on one device, on several, or on a Dask cluster.

    python examples/heat.py
    python examples/heat.py --on cuda:0 cuda:1
    python examples/heat.py --on dask                  # starts two workers on this machine
    python examples/heat.py --on tcp://scheduler:8786

Three burners heat an insulated plate. It prints how the work is split, and draws the plate.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

import fissile as fs

#: The row, column and radius of each, as parts of the plate's side.
BURNERS = [(0.3, 0.3, 0.1), (0.5, 0.75, 0.06), (0.75, 0.4, 0.14)]
SHADES = " .:-=+*#%@"


def spread(n: Any) -> Any:
    return (n[0, 0] + n[-1, 0] + n[1, 0] + n[0, -1] + n[0, 1]) * 0.2


def heat(size: int, steps: int) -> Any:
    def burner(i: Any, j: Any) -> Any:
        for row, column, radius in BURNERS:
            if fs.hypot(i / size - row, j / size - column) < radius:
                return np.float32(1)
        return np.float32(0)

    source = fs.compute(fs.generate((size, size), burner))
    plate = fs.zeros((size, size), fs.float32)
    for _ in range(steps):
        plate = fs.stencil(spread, plate, boundary="clamp") + source
    return plate


@contextmanager
def devices(names: Sequence[str]) -> Iterator[Any]:
    """What `on` takes."""
    if list(names) == ["dask"] or (len(names) == 1 and "://" in names[0]):
        from distributed import Client

        local = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
        local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        with Client(**local) if names[0] == "dask" else Client(names[0]) as client:
            yield client
    else:
        yield list(names) if len(names) > 1 else next(iter(names), None)


def drawn(plate: Any, rows: int = 24) -> str:
    down, across = (np.linspace(0, len(plate) - 1, n).astype(int) for n in (rows, 2 * rows))
    levels = np.sqrt(plate[down][:, across] / max(plate.max(), 1)) * (len(SHADES) - 1)
    return "\n".join("".join(SHADES[round(level)] for level in row) for row in levels)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--on", nargs="+", default=[], help="devices, dask, or a scheduler's URL")
    parser.add_argument("--size", type=int, default=1024, help="cells on each side")
    parser.add_argument("--steps", type=int, default=5000)
    options = parser.parse_args(argv)
    if options.size < 1:
        parser.error("the size must be at least 1")
    with devices(options.on) as on:
        try:
            solve = fs.jit(heat, on=on)
        except ValueError as error:
            parser.error(str(error))
        print(str(fs.explain(solve, options.size, options.steps)).partition("\nFission\n")[2])
        start = time.perf_counter()
        plate = solve(options.size, options.steps)
        seconds = time.perf_counter() - start
    print(drawn(plate))
    print(f"{options.steps} steps in {seconds:.2f} s, with compilation; hottest {plate.max():.1f}")


if __name__ == "__main__":
    main()
