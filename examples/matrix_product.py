"""A matrix product three ways: `@`, broadcast and sum, and tiled by hand. Draws their speeds."""

from collections.abc import Sequence
from functools import partial
from timeit import repeat
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import fissile as fs
from command_line import parse

#: Twelve totals and their operands just fill the sixteen vector registers of AVX2.
HEIGHT, WIDTH = 6, 2


def with_operator(a: fs.Acc, b: fs.Acc) -> Any:
    return a @ b


def broadcast_and_sum(a: fs.Acc, b: fs.Acc) -> Any:
    return fs.sum(a[:, :, None] * b[None, :, :], axis=1)


def tiled_by_hand(a: fs.Acc, b: fs.Acc) -> Any:
    """Each element is a tile of the result, which stays in registers while it is summed."""
    rows, columns = len(a), b.shape[1]
    a, b = fs.pad(a, ((0, -rows % HEIGHT), (0, 0))), fs.pad(b, ((0, 0), (0, -columns % WIDTH)))

    def tile(i: fs.Exp, j: fs.Exp) -> Any:
        total = fs.local((HEIGHT, WIDTH), a.dtype)
        for k in range(len(b)):
            for row in range(HEIGHT):
                for column in range(WIDTH):
                    total[row, column] += a[HEIGHT * i + row, k] * b[k, WIDTH * j + column]
        return total

    tiles = fs.generate((len(a) // HEIGHT, b.shape[1] // WIDTH), tile)
    return tiles.swapaxes(1, 2).reshape(len(a), b.shape[1])[:rows, :columns]


WAYS = with_operator, broadcast_and_sum, tiled_by_hand


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(__doc__, arguments, "matrix_product.png", size=1000)
    a, b = np.random.default_rng(0).random((2, options.size, options.size), np.float32)
    ways: dict[str, Any] = {
        way.__name__: fs.jit(way, on=options.on, fast_math=True) for way in WAYS
    }
    speeds = {}
    for name, multiply in {**ways, "numpy": np.matmul}.items():
        np.testing.assert_allclose(multiply(a, b), a @ b, rtol=1e-4)
        seconds = min(repeat(partial(multiply, a, b), number=1, repeat=5))
        speeds[name] = 2e-9 * options.size**3 / seconds
        print(f"{name:18}{speeds[name]:8.1f} GFLOP/s")

    figure = Figure((7, 2.5), layout="tight")
    figure.add_subplot(xlabel="GFLOP/s").barh(list(speeds), list(speeds.values()))
    figure.savefig(options.out)
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
