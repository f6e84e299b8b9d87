"""Canny's edge detector, with hysteresis, on a photograph and on a stream of video frames.

Writes the photograph beside its edges, and beside that file a film of a pan across it.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image
from skimage import data

import fissile as fs
from command_line import parse

SIGMA, RADIUS = 1.5, 6
BELL = [math.exp(-0.5 * (k / SIGMA) ** 2) for k in range(-RADIUS, RADIUS + 1)]
WEIGHTS = [height / sum(BELL) for height in BELL]
NOTHING, WEAK, EDGE = np.arange(3, dtype=np.uint8)


def blur(n: Any) -> Any:
    return sum(weight * n[k] for k, weight in enumerate(WEIGHTS, -RADIUS))


def sobel(n: Any) -> Any:
    down = n[1, -1] - n[-1, -1] + 2 * (n[1, 0] - n[-1, 0]) + n[1, 1] - n[-1, 1]
    across = n[-1, 1] - n[-1, -1] + 2 * (n[0, 1] - n[0, -1]) + n[1, 1] - n[1, -1]
    return down, across, fs.sqrt(down * down + across * across)


def is_ridge(down: Any, across: Any, slope: Any) -> Any:
    """Whether the slope here is as steep as it is a pixel uphill and a pixel downhill."""
    dy, dx = down[0, 0], across[0, 0]
    share = min(abs(dy), abs(dx)) / max(abs(dy), abs(dx))

    def towards(way: int) -> Any:
        side = slope[way, 0] if abs(dy) > abs(dx) else slope[0, way if dy * dx >= 0 else -way]
        corner = slope[way, way if dy * dx >= 0 else -way]
        return share * corner + (1 - share) * side

    return towards(1) <= slope[0, 0] >= towards(-1)


def hysteresis(marks: fs.Acc) -> Any:
    """Follows each edge along the weak pixels that touch it. The border must hold nothing."""
    flat, width = marks.flatten(), marks.shape[1]
    steps = fs.stack([i * width + j for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j])
    tips = fs.flatnonzero(flat == EDGE)
    while len(tips):
        around = tips[:, None] + steps
        tips = fs.unique(around[flat[around] == WEAK])
        flat[tips] = EDGE
    return flat.reshape(marks.shape) == EDGE


def canny(photo: fs.Acc, low: float = 10.0, high: float = 40.0) -> Any:
    """The edges of a grey picture. Its outermost pixels are never edges."""

    def classify(down: Any, across: Any, slope: Any) -> Any:
        if slope[0, 0] < low or not is_ridge(down, across, slope):
            return NOTHING
        return EDGE if slope[0, 0] >= high else WEAK

    smooth = fs.stencil(blur, fs.stencil(blur, photo.astype(fs.float32), axes=0), axes=1)
    marks = fs.stencil(classify, *fs.stencil(sobel, smooth), boundary="valid", radius=1)
    return hysteresis(fs.pad(marks, 1))


def pan(photo: Any, frames: int) -> Iterator[Any]:
    """What a camera sees as it circles over `photo`."""
    height, width = photo.shape[0] // 2, photo.shape[1] // 2
    for angle in np.linspace(0, 2 * np.pi, frames, endpoint=False):
        top, left = int(height * (1 + np.sin(angle)) / 2), int(width * (1 + np.cos(angle)) / 2)
        yield photo[top : top + height, left : left + width]


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(__doc__, arguments, "canny.png", frames=60)
    photo = data.camera()
    edges = fs.jit(canny, on=options.on)(photo)
    Image.fromarray(np.hstack([photo, np.uint8(255) * edges])).save(options.out)

    outlines = fs.stream(canny, pan(photo, options.frames), on=options.on)
    first, *rest = [Image.fromarray(outline) for outline in outlines]
    film = options.out.with_suffix(".gif")
    first.save(film, append_images=rest, duration=40, loop=0)
    print(f"{edges.sum():,} pixels are edges. Wrote {options.out} and {film}")


if __name__ == "__main__":
    main()
