"""A million calls, and a thousand compiles of functions that are dropped, leave memory flat."""

import gc
import os
import sys
from collections.abc import Callable
from tempfile import TemporaryDirectory

import numpy as np

import fissile as fs
from fissile.bench.memory import PeakMemory

ALLOWED_BYTES = 8e6
X = np.arange(16.0)
#: Only Python can take the other byte order.
SWAPPED = X.astype(X.dtype.newbyteorder())


def is_flat(name: str, count: int, action: Callable[[int], object]) -> bool:
    """A tenth as many come first, to fill the pools."""
    for number in range(count, count + count // 10):
        action(number)
    memory = PeakMemory()
    for number in range(count):
        action(number)
    gc.collect()
    if (rise := memory.rise()) is None:
        sys.exit("Peak memory can be measured only on Linux.")
    print(f"{count:>9,} {name:<32} peak memory rose {rise / 1e6:.1f} MB", flush=True)
    return rise < ALLOWED_BYTES


def main() -> int:
    axpy = fs.jit(lambda x, y: 2 * x + y, on="cpu")
    flat = [
        is_flat("native calls", 1_000_000, lambda _: axpy(X, X)),
        is_flat("calls through Python", 200_000, lambda _: axpy(X, SWAPPED)),
        is_flat("submitted calls", 20_000, lambda _: axpy.submit(X, X).wait()),
    ]
    before = fs.stats().compiles
    dropped = lambda number: fs.jit(lambda x: x + (number + 0.5), on="cpu")(X)
    flat.append(is_flat("compiles of dropped functions", 1000, dropped))
    return 0 if all(flat) and fs.stats().compiles - before >= 1000 else 1


if __name__ == "__main__":
    with TemporaryDirectory() as empty:
        os.environ["FISSILE_CACHE_DIR"] = empty
        sys.exit(main())
