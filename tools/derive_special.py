"""Derives the polynomials of `fs.special`, with mpmath.

    python tools/derive_special.py

rewrites `fissile/library/special/fits.py`. Each is a Chebyshev series, cut where its terms fall
below the rounding of a `float64`, and written in powers of a variable that runs from -1 to 1.
"""

import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import mpmath as mp

Real: TypeAlias = Any
Function: TypeAlias = Callable[[Real], Real]

TARGET = Path(__file__).parents[1] / "src/fissile/library/special/fits.py"
NODES, TOLERANCE = 48, 2.0**-56
mp.mp.dps = 50


def fit(function: Function, low: float, high: float) -> list[float]:
    angles = [mp.pi * (k + mp.mpf(0.5)) / NODES for k in range(NODES)]
    values = [function(low + (mp.mpf(high) - low) * (mp.cos(a) + 1) / 2) for a in angles]
    series = [2 * mp.fdot(values, [mp.cos(n * a) for a in angles]) / NODES for n in range(NODES)]
    series[0] /= 2
    while abs(series[-1]) < TOLERANCE * max(map(abs, values)):
        series.pop()
    assert len(series) < NODES - 8, "the series has not converged"
    powers = [mp.mpf(0)] * len(series)
    before, chebyshev = [0, 1], [1]  # T(-1) is T(1)
    for term in series:
        for k, coefficient in enumerate(chebyshev):
            powers[k] += term * coefficient
        doubled = [0, *[2 * coefficient for coefficient in chebyshev]]
        following = [c - (before[k] if k < len(before) else 0) for k, c in enumerate(doubled)]
        before, chebyshev = chebyshev, following
    return list(map(float, powers))


def erfcx(t: Real) -> Real:
    x = 4 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def erfinv_over_x(w: Real) -> Real:
    """`w` is `-log(1 - x^2)`."""
    x = mp.sqrt(-mp.expm1(-w))
    tail = -w - mp.log1p(x)  # log(1 - x)
    return mp.findroot(lambda y: mp.log(mp.erfc(y)) - tail, mp.sqrt(w)) / x


def erfinv_tail(u: Real) -> Real:
    return erfinv_over_x(mp.exp(u)) / mp.exp(u / 2)


def stirling(z: Real) -> Real:
    x = 1 / mp.sqrt(z)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def digamma_far(z: Real) -> Real:
    x = 1 / mp.sqrt(z)
    return (mp.log(x) - 1 / (2 * x) - mp.digamma(x)) / z


def bessel_fits(n: int) -> dict[str, tuple[Function, float, float]]:
    """Near zero they are functions of `z = x^2`; far from it, of `1 / x` or `1 / x^2`."""

    def near(function: Function) -> Function:
        return lambda z: function(mp.sqrt(z)) / mp.sqrt(z) ** n

    def y_regular(x: Real) -> Real:
        return mp.bessely(n, x) - 2 / mp.pi * (mp.log(x) * mp.besselj(n, x) - n / x)

    def k_regular(x: Real) -> Real:
        return mp.besselk(n, x) + (-1) ** n * mp.log(x) * mp.besseli(n, x) - n / x

    def hankel(z: Real) -> Real:
        """`P + iQ`, without the wave and its decay."""
        x = 1 / mp.sqrt(z)
        return mp.hankel1(n, x) * mp.sqrt(mp.pi * x / 2) * mp.expj((2 * n + 1) * mp.pi / 4 - x)

    return {
        f"i{n}_near": (near(lambda x: mp.besseli(n, x)), 0, 4),
        f"i{n}_middle": (lambda x: mp.besseli(n, x) * mp.exp(-x), 2, 8),
        f"i{n}_far": (lambda t: mp.besseli(n, 1 / t) * mp.exp(-1 / t) / mp.sqrt(t), 0, 1 / 8),
        f"k{n}_near": (near(k_regular), 0, 4),
        f"k{n}_far": (lambda t: mp.besselk(n, 1 / t) * mp.exp(1 / t) / mp.sqrt(t), 0, 1 / 2),
        f"j{n}_near": (near(lambda x: mp.besselj(n, x)), 0, 25),
        f"y{n}_near": (near(y_regular), 0, 25),
        f"p{n}": (lambda z: hankel(z).real, 0, 1 / 25),
        f"q{n}": (lambda z: hankel(z).imag / mp.sqrt(z), 0, 1 / 25),
    }


def main() -> None:
    root = mp.findroot(mp.digamma, 1.5)
    fits: dict[str, tuple[Function, float, float]] = {
        "gammaln": (lambda x: mp.loggamma(x) / ((x - 1) * (x - 2)), 1, 3),
        "gamma": (lambda x: (mp.gamma(x) - 1) / ((x - 1) * (x - 2)), 1, 2),
        "stirling": (stirling, 0, 1 / 64),
        "digamma": (lambda x: mp.digamma(x) / (x - root), 1, 2),
        "digamma_far": (digamma_far, 0, 1 / 64),
        "erfcx": (erfcx, -1, 1),
        "erfinv": (erfinv_over_x, 0, 6.25),
        "erfinv_tail": (erfinv_tail, 1.75, 3.5),
        "erfinv_far": (erfinv_tail, 3.5, 6.625),
        **bessel_fits(0),
        **bessel_fits(1),
    }
    lines = [
        '"""Written by `tools/derive_special.py`, which says what each polynomial stands for."""',
        "",
        "#: The positive zero of digamma, and what a float lacks of it.",
        f"DIGAMMA_ROOT = {float(root)!r}, {float(root - float(root))!r}",
        "",
        "#: The ends of each interval, and the coefficients from the lowest power.",
        "# fmt: off",
        "FITS: dict[str, tuple[float, float, tuple[float, ...]]] = {",
    ]
    for name, (function, low, high) in fits.items():
        powers = fit(function, low, high)
        print(f"{name}: {len(powers)} terms")
        body = textwrap.wrap(" ".join(f"{each!r}," for each in powers), 92)
        lines += [
            f'    "{name}": ({low}, {high}, (',
            *[f"        {row}" for row in body],
            "    )),",
        ]
    TARGET.write_text("\n".join([*lines, "}", "# fmt: on", ""]), encoding="utf-8")


if __name__ == "__main__":
    main()
