"""Finds what lies inside a plate from the waves that reach its edges: full-waveform inversion.

The simulation is plain NumPy with slice assignments. Its gradient comes from `fs.value_and_grad`,
which checkpoints the time loop by itself.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import fissile as fs
from command_line import parse

#: In cells for each step. The scheme is stable below the root of a half.
BACKGROUND, SLOWEST, FASTEST = 0.5, 0.35, 0.65


def listen(speed: Any, sources: Any, pulse: Any) -> Any:
    """What the four edges hear at each step, when each of `sources` in turn gives the `pulse`."""
    factor = speed[1:-1, 1:-1] ** 2
    old, u = np.zeros_like(sources), np.zeros_like(sources)
    heard = np.zeros((len(pulse), 4, len(sources), len(speed)))
    for step in range(len(pulse)):
        centre = u[:, 1:-1, 1:-1]
        around = u[:, 2:, 1:-1] + u[:, :-2, 1:-1] + u[:, 1:-1, 2:] + u[:, 1:-1, :-2]
        new = pulse[step] * sources
        new[:, 1:-1, 1:-1] += 2 * centre - old[:, 1:-1, 1:-1] + factor * (around - 4 * centre)
        old, u = u, new
        heard[step] = np.stack([u[:, 2], u[:, -3], u[:, :, 2], u[:, :, -3]])
    return heard


def misfit(speed: Any, sources: Any, pulse: Any, heard: Any) -> Any:
    return ((listen(speed, sources, pulse) - heard) ** 2).sum()


def experiment(size: int) -> tuple[Any, Any, Any]:
    """A plate with a fast disc and a slow bar in it, four sources, and a Ricker wavelet."""
    y, x = np.indices((size, size)) / size
    speed = np.full((size, size), BACKGROUND)
    speed[np.hypot(y - 0.38, x - 0.4) < 0.13] *= 1.08
    speed[(abs(y - 0.68) < 0.05) & (abs(x - 0.55) < 0.2)] *= 0.92
    places = (0.1, 0.5), (0.9, 0.5), (0.5, 0.1), (0.5, 0.9)
    sources = np.stack([np.exp(-((np.hypot(y - a, x - b) * size) ** 2)) for a, b in places])
    time = (np.arange(4 * size) - 30) / 7
    return speed, sources, (1 - 2 * time**2) * np.exp(-(time**2))


def invert(sources: Any, pulse: Any, heard: Any, iterations: int, on: object) -> Any:
    both, shape = fs.jit(fs.value_and_grad(misfit), on=on), sources.shape[1:]

    def objective(speed: Any) -> tuple[Any, Any]:
        value, gradient = both(speed.reshape(shape), sources, pulse, heard)
        return value, gradient.ravel()

    start = np.full(shape, BACKGROUND).ravel()
    bounds, options = [(SLOWEST, FASTEST)] * len(start), {"maxiter": iterations}
    found = minimize(objective, start, method="L-BFGS-B", jac=True, bounds=bounds, options=options)
    print(f"The misfit fell from {objective(start)[0]:.3g} to {found.fun:.3g}")
    return found.x.reshape(shape)


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(__doc__, arguments, "wave_inversion.png", size=80, iterations=40)
    speed, sources, pulse = experiment(options.size)
    found = invert(sources, pulse, listen(speed, sources, pulse), options.iterations, options.on)
    figure = Figure(figsize=(8, 4), layout="constrained")
    for axes, title, picture in zip(figure.subplots(1, 2), ("the plate", "found"), (speed, found)):
        axes.imshow(picture, cmap="RdBu_r", vmin=0.9 * BACKGROUND, vmax=1.1 * BACKGROUND)
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(options.out)
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
