"""A merge sort whose leaves run on whichever core or device is idle first. Draws their shares.

    python examples/merge_sort.py --on cores             # NumPy sorts every leaf
    python examples/merge_sort.py --on cuda:0            # the device sorts every leaf
    python examples/merge_sort.py --on cores,cuda:0      # they share the leaves

Any name that `fissile devices` lists will do for the device, "cpu" included.
"""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import fissile as fs
from command_line import add_output
from fissile import par


def merge(left: Any, right: Any) -> Any:
    # NumPy's stable sort of floats finds the two runs and merges them, without the GIL.
    both = np.concatenate([left, right])
    both.sort(kind="stable")
    return both


async def merge_sort(x: Any, leaf: int, sides: list[str]) -> Any:
    """`sides` gets the side that each leaf ran on."""
    if len(x) > leaf:
        half = len(x) // 2
        left = par.spawn(merge_sort(x[:half], leaf, sides))
        right = await merge_sort(x[half:], leaf, sides)
        return merge(await left, right)

    def on_a_core() -> Any:
        sides.append("cores")
        return np.sort(x)

    def on_a_device() -> Any:
        sides.append("devices")
        return fs.sort(fs.use(x))

    return await par.hybrid(cpu=on_a_core, device=on_a_device)


def sort(x: Any, leaf: int, resources: Sequence[par.Resource] | None) -> tuple[Any, Counter[str]]:
    sides: list[str] = []
    return par.run(merge_sort(x, leaf, sides), resources), Counter(sides)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--on", help='"cores" and names of devices, with commas between them')
    parser.add_argument("--size", type=int, default=1 << 23, help="the number of items")
    parser.add_argument("--leaf", type=int, default=1 << 18, help="the most items in a leaf")
    add_output(parser, "merge_sort.png")
    options = parser.parse_args(arguments)
    if options.size < 0 or options.leaf < 1:
        parser.error("--size must be at least 0, and --leaf at least 1")
    resources = None
    if options.on is not None:
        names = [name.strip() for name in options.on.split(",")]
        try:
            resources = [par.Cores() if name == "cores" else par.Device(name) for name in names]
        except ValueError as error:
            parser.error(str(error))

    x = np.random.default_rng(0).random(options.size, np.float32)
    sort(x[: 8 * options.leaf], options.leaf, resources)  # compiles the device's kernels
    start = time.perf_counter()
    result, sides = sort(x, options.leaf, resources)
    seconds = time.perf_counter() - start
    is_right = np.array_equal(result, np.sort(x))
    print(f"{len(x):,} items in {seconds * 1e3:.0f} ms: {'sorted' if is_right else 'WRONG'}")
    print(f"leaves: {sides['cores']} on cores, {sides['devices']} on devices")
    figure = Figure((7, 2), layout="tight")
    figure.add_subplot(xlabel="leaves sorted").barh(list(sides), list(sides.values()))
    figure.savefig(options.out)
    print(f"Wrote {options.out}")
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
