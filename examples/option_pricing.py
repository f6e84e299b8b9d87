"""Prices Asian and European call options by Monte Carlo, with no path ever stored."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

import fissile as fs
from command_line import parse


class Market(NamedTuple):
    spot: float = 100.0
    rate: float = 0.05
    volatility: float = 0.2
    years: float = 1.0


class Estimate(NamedTuple):
    price: Any
    error: Any


def simulate(key: Any, market: Market, dates: int) -> tuple[Any, Any]:
    """The mean price and the last price on one path of geometric Brownian motion."""
    dt = market.years / dates
    drift, spread = (market.rate - market.volatility**2 / 2) * dt, market.volatility * fs.sqrt(dt)
    price, total = market.spot, 0.0
    for shock in fs.random.normal(key, dates):
        price *= fs.exp(drift + spread * shock)
        total += price
    return total / dates, price


def call_prices(seed: int, market: Market, strikes: fs.Acc, paths: int, dates: int) -> Any:
    """An estimate for the Asian option at each strike, and one for the European."""

    def estimate(settled: fs.Acc) -> Estimate:
        payoff = fs.exp(-market.rate * market.years) * fs.maximum(settled - strikes[:, None], 0)
        return Estimate(fs.mean(payoff, axis=1), fs.std(payoff, axis=1) / fs.sqrt(paths))

    keys = fs.random.split(fs.random.key(seed), paths)
    mean, last = fs.map(lambda key: simulate(key, market, dates), keys)
    return estimate(mean), estimate(last)


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(__doc__, arguments, "option_pricing.png", paths=200_000, dates=252)
    strikes = np.linspace(80, 120, 9)
    estimates = fs.jit(call_prices, on=options.on)(
        0, Market(), strikes, options.paths, options.dates
    )

    figure = Figure(layout="tight")
    axes = figure.add_subplot(xlabel="strike", ylabel="price, with two standard errors")
    for name, (price, error) in zip(["Asian", "European"], estimates):
        axes.errorbar(strikes, price, 2 * error, label=name, capsize=3)
        print(f"{name} call at {strikes[4]:.0f}: {price[4]:.3f} ± {error[4]:.3f}")
    axes.legend()
    figure.savefig(options.out)
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
