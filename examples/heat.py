"""One heat equation, unchanged on one device, on several, or on a Dask cluster.

    python examples/heat.py --on cuda:0,cuda:1
    python examples/heat.py --on dask

Three burners heat an insulated plate. It prints how the work is split, and draws the plate.
"""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from PIL import Image

import fissile as fs
from command_line import parse

#: The row, column and radius of each, as parts of the plate's side.
BURNERS = [(0.3, 0.3, 0.1), (0.5, 0.75, 0.06), (0.75, 0.4, 0.14)]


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


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(__doc__, arguments, "heat.png", size=1024, steps=5000)
    solve = fs.jit(heat, on=options.on)
    explained = str(fs.explain(solve, options.size, options.steps))
    print(explained.partition("\nFission\n")[2] or "It runs whole, on one device.")
    start = time.perf_counter()
    plate = solve(options.size, options.steps)
    print(f"{options.steps:,} steps in {time.perf_counter() - start:.2f} s, with compilation")
    colours = colormaps["inferno"](np.sqrt(plate / max(plate.max(), 1)), bytes=True)
    Image.fromarray(colours).save(options.out)
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
