"""Two galaxies collide, with every star pulling on every other, as an animation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from PIL import Image

import fissile as fs
from command_line import parse

#: Keeps the pull of a close neighbour finite.
SOFTENING = 0.05
PIXELS, VIEW = 400, 3.0


class Stars(NamedTuple):
    position: Any
    velocity: Any
    mass: Any


def acceleration(position: fs.Acc, mass: fs.Acc) -> Any:
    apart = position[None, :] - position[:, None]
    squared = fs.sum(apart * apart, axis=-1) + SOFTENING**2
    return fs.sum(apart * (mass / (squared * fs.sqrt(squared)))[..., None], axis=1)


def leapfrog(stars: Stars, dt: float, steps: int) -> Stars:
    position, velocity, mass = stars
    for _ in range(steps):
        position = position + dt / 2 * velocity
        velocity = velocity + dt * acceleration(position, mass)
        position = position + dt / 2 * velocity
    return Stars(position, velocity, mass)


def photograph(stars: Stars) -> Any:
    """The light in each pixel, from 0 to 1."""

    def pixel(star: fs.Exp) -> Any:
        x, y = [(stars.position[star, axis] / VIEW + 1) * PIXELS / 2 for axis in (0, 1)]
        return (int(y), int(x)) if 0 <= x < PIXELS and 0 <= y < PIXELS else fs.DROP

    light = fs.permute(fs.add, fs.zeros((PIXELS, PIXELS), fs.float32), pixel, stars.mass)
    return fs.tanh(0.7 * light / fs.min(stars.mass))


def galaxies(count: int) -> Stars:
    """Two spinning discs of stars, each round a heavy core."""
    rng = np.random.default_rng(0)
    radius, angle = rng.uniform(0.15, 0.8, count), rng.uniform(0, 2 * np.pi, count)
    outward = np.stack([np.cos(angle), np.sin(angle), rng.normal(0, 0.03, count)], axis=1)
    position = radius[:, None] * outward
    velocity = np.cross([0, 0, 1], outward) * np.sqrt(1 / radius + 0.1)[:, None]
    mass = np.full(count, 0.2 / count)
    position[:2], velocity[:2], mass[:2] = 0, 0, 1
    side = np.where(np.arange(count) % 2, 1, -1)[:, None]
    stars = position + side * [1.6, 0.7, 0], velocity - side * [0.38, -0.05, 0], mass
    return Stars(*[field.astype(np.float32) for field in stars])


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(__doc__, arguments, "nbody.gif", stars=4096, frames=150)
    advance = fs.jit(leapfrog, on=options.on, fast_math=True, resident=True)
    expose = fs.jit(photograph, on=options.on)
    stars, pictures = galaxies(options.stars), []
    for _ in range(options.frames):
        stars = advance(stars, 0.01, 6)
        pictures.append(Image.fromarray(colormaps["inferno"](expose(stars), bytes=True)))
    pictures[0].save(options.out, append_images=pictures[1:], duration=40, loop=0)
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
