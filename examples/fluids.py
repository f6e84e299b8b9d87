"""Stam's stable fluids: jets of dye in a box whose opposite sides are joined, as an animation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from PIL import Image

import fissile as fs
from command_line import parse


class Fluid(NamedTuple):
    """Speeds are in cells for each step."""

    down: Any
    across: Any
    dye: Any


def advect(fluid: Fluid) -> Any:
    """Each cell takes the values of the place that its fluid came from."""
    height, width = fluid.dye.shape

    def arriving(at: tuple[fs.Exp, fs.Exp], here: Fluid) -> Fluid:
        y, x = at[0] - here.down, at[1] - here.across
        top, left = np.int32(fs.floor(y)) % height, np.int32(fs.floor(x)) % width
        bottom, right = (top + 1) % height, (left + 1) % width
        dy, dx = y - fs.floor(y), x - fs.floor(x)

        def sample(field: fs.Acc) -> Any:
            above = (1 - dx) * field[top, left] + dx * field[top, right]
            below = (1 - dx) * field[bottom, left] + dx * field[bottom, right]
            return (1 - dy) * above + dy * below

        return Fluid(*[sample(field) for field in fluid])

    return fs.imap(arriving, fluid)


def project(fluid: Fluid, sweeps: int) -> Fluid:
    """Takes away the part of the flow that would compress the fluid."""

    def outflow(down: Any, across: Any) -> Any:
        return (down[1, 0] - down[-1, 0] + across[0, 1] - across[0, -1]) / 2

    def relax(p: Any, source: Any) -> Any:
        return (p[-1, 0] + p[1, 0] + p[0, -1] + p[0, 1] - source[0, 0]) / 4

    def gradient(p: Any) -> Any:
        return (p[1, 0] - p[-1, 0]) / 2, (p[0, 1] - p[0, -1]) / 2

    divergence = fs.stencil(outflow, fluid.down, fluid.across, boundary="wrap")
    pressure = fs.zeros_like(divergence)
    for _ in range(sweeps):
        pressure = fs.stencil(relax, pressure, divergence, boundary="wrap")
    down, across = fs.stencil(gradient, pressure, boundary="wrap")
    return Fluid(fluid.down - down, fluid.across - across, fluid.dye)


def step(fluid: Fluid, jet: Fluid, sweeps: int = 40) -> Fluid:
    stirred = Fluid(*[0.995 * field + added for field, added in zip(fluid, jet)])
    return project(advect(stirred), sweeps)


def nozzles(size: int) -> Fluid:
    """What two jets, which aim just past each other, add in each step."""
    y, x = np.ogrid[0 : 1 : size * 1j, 0 : 1 : size * 1j]
    left = np.exp(-((y - 0.49) ** 2 + (x - 0.15) ** 2) / 0.025**2).astype(np.float32)
    right = np.roll(left[::-1, ::-1], size // 50, axis=1)
    return Fluid(0.0001 * size * left, 0.002 * size * (left - right), 0.3 * left + 0.15 * right)


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(__doc__, arguments, "fluids.gif", size=256, frames=150)
    advance = fs.jit(step, on=options.on, resident=True)
    jet = fluid = Fluid(*[fs.array(field) for field in nozzles(options.size)])
    pictures = []
    for _ in range(options.frames):
        for _ in range(4):
            fluid = advance(fluid, jet)
        pictures.append(Image.fromarray(colormaps["magma"](np.asarray(fluid.dye), bytes=True)))
    pictures[0].save(options.out, append_images=pictures[1:], duration=40, loop=0)
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
