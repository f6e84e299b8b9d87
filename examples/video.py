"""Streams video through a filter that finds moving edges, in constant memory. Draws the last.

The camera draws each frame into one reused buffer. The filter keeps a picture of the background as
the stream's state, so that stays on the device.
"""

import time
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

import fissile as fs
from command_line import parse

HEIGHT, WIDTH, SQUARE = 720, 1280, 96


def camera() -> Iterator[Any]:
    """An endless film of a white square that crosses a still scene."""
    scene = np.random.default_rng(0).integers(0, 64, (HEIGHT, WIDTH, 3), np.uint8)
    frame, top = np.empty_like(scene), (HEIGHT - SQUARE) // 2
    while True:
        for left in range(0, WIDTH - SQUARE, 8):
            frame[...] = scene
            frame[top : top + SQUARE, left : left + SQUARE] = 255
            yield frame


def blur(n: Any) -> Any:
    weights = {-1: 0.25, 0: 0.5, 1: 0.25}
    return sum(a * b * n[i, j] for i, a in weights.items() for j, b in weights.items())


def slope(n: Any) -> Any:
    return fs.hypot(n[0, 1] - n[0, -1], n[1, 0] - n[-1, 0])


def moving_edges(background: Any, frame: Any) -> tuple[Any, Any]:
    """The background after this frame, and the outline of what has moved against it."""
    red, green, blue = (frame[..., channel].astype(fs.float32) for channel in range(3))
    grey = fs.stencil(blur, 0.299 * red + 0.587 * green + 0.114 * blue)
    if background is None:
        background = grey
    outline = fs.stencil(slope, grey - background)
    return 0.9 * background + 0.1 * grey, fs.minimum(outline, 255).astype(fs.uint8)


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(__doc__, arguments, "video.png", bare="frames", frames=300)
    start = time.perf_counter()
    outlines = fs.stream(moving_edges, camera(), on=options.on, state=None)
    for number, outline in enumerate(islice(outlines, options.frames), 1):
        if number % 50 == 0:
            columns = np.flatnonzero((outline > 64).any(axis=0))
            print(f"frame {number}: motion from column {columns[0]} to {columns[-1]}")
        if number == options.frames:
            rate = number / (time.perf_counter() - start)
            Image.fromarray(outline).save(options.out)
            print(f"{rate:.0f} frames a second, with compilation. Wrote {options.out}")


if __name__ == "__main__":
    main()
