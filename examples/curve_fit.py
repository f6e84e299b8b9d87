"""Fits a model of predators and prey to noisy counts, with `scipy.optimize.minimize`.

The model is a plain loop over steps of the midpoint method. `fs.value_and_grad` differentiates
it, and the inverse of `fs.hessian` gives the error of each rate.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import fissile as fs
from command_line import parse

NAMES = ("births of prey", "kills", "births of predators", "deaths of predators")
TRUTH, GUESS = np.array([1.1, 0.4, 0.1, 0.4]), np.array([1.0, 0.35, 0.12, 0.45])
YEARS, NOISE = 20, 0.1


def populations(rates: Any, count: Any) -> Any:
    """The prey and the predators at `count` equal intervals."""

    def slope(prey: Any, predators: Any) -> Any:
        return prey * (rates[0] - rates[1] * predators), predators * (rates[2] * prey - rates[3])

    seen, u, v, dt = np.zeros((count, 2)), np.float64(8), np.float64(4), YEARS / count
    for step in range(count):
        a = slope(u, v)
        b = slope(u + dt / 2 * a[0], v + dt / 2 * a[1])
        u, v = u + dt * b[0], v + dt * b[1]
        seen[step, 0], seen[step, 1] = u, v
    return seen


def misfit(rates: Any, counts: Any) -> Any:
    """The negative log-likelihood, for errors in proportion to the counts."""
    errors = np.log(populations(rates, len(counts)) / counts) / NOISE
    return (errors * errors).sum() / 2


def fit(counts: Any, on: object) -> tuple[Any, Any]:
    """The rates, and their standard errors."""
    objective = fs.jit(fs.value_and_grad(misfit), on=on)
    found = minimize(objective, GUESS, (counts,), "L-BFGS-B", jac=True, bounds=[(0.05, 2)] * 4)
    print(f"{found.nfev} values and gradients")
    curvature = fs.jit(fs.hessian(misfit), on=on)(found.x, counts)
    return found.x, np.sqrt(np.diag(np.linalg.inv(curvature)))


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(__doc__, arguments, "curve_fit.png", counts=200)
    noise = np.random.default_rng(0).normal(0, NOISE, (options.counts, 2))
    counts = populations(TRUTH, options.counts) * np.exp(noise)
    rates, errors = fit(counts, options.on)
    for name, rate, error, truth in zip(NAMES, rates, errors, TRUTH):
        print(f"{name:20} {rate:.4f} ± {error:.4f}, truly {truth}")

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes, years = figure.subplots(), np.arange(1, options.counts + 1) * YEARS / options.counts
    guessed, fitted = (populations(each, options.counts) for each in (GUESS, rates))
    for k, name in enumerate(("prey", "predators")):
        axes.plot(years, counts[:, k], f"C{k}.", markersize=3)
        axes.plot(years, guessed[:, k], f"C{k}:", label=f"{name}, first guess")
        axes.plot(years, fitted[:, k], f"C{k}-", label=f"{name}, fitted")
    axes.set_xlabel("year")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(options.out)
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
