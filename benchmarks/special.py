"""The accuracy of `fs.special` on the CPU, beside SciPy's, against mpmath.

python benchmarks/special.py [samples]
"""

import sys
from collections.abc import Callable
from typing import Any

import mpmath as mp
import numpy as np
import scipy.special

import fissile as fs

mp.mp.dps = 40


def _erfcinv(y: Any) -> Any:
    start = float(scipy.special.erfcinv(float(y)))
    return mp.findroot(lambda x: mp.log(mp.erfc(x) / y), (start, start + 1e-9))


#: Each function exactly; the largest argument; whether it takes negative ones; and a floor under
#: the size of a result in whose ULP the error is told, for those with zeros of no special form.
CASES: dict[str, tuple[Callable[..., Any], float, bool, float]] = {
    "gamma": (mp.gamma, 170, True, 0),
    "rgamma": (mp.rgamma, 170, True, 0),
    "gammaln": (mp.loggamma, 1e4, False, 0),
    "digamma": (mp.digamma, 1e4, False, 0),
    "beta": (mp.beta, 100, False, 0),
    "betaln": (lambda a, b: mp.log(mp.beta(a, b)), 1e4, False, 1),
    "expit": (lambda x: 1 / (1 + mp.exp(-x)), 700, True, 0),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), 700, True, 0),
    "logit": (lambda p: mp.log(p / (1 - p)), 1, False, 0),
    "xlogy": (lambda x, y: x * mp.log(y), 100, False, 0),
    "xlog1py": (lambda x, y: x * mp.log1p(y), 100, False, 0),
    "ndtr": (mp.ncdf, 8, True, 0),
    "log_ndtr": (lambda x: mp.log(mp.ncdf(x)), 8, True, 0),
    "ndtri": (lambda p: -mp.sqrt(2) * _erfcinv(2 * p), 1, False, 0),
    "erfinv": (mp.erfinv, 1, True, 0),
    "erfcinv": (_erfcinv, 2, False, 0),
    "erfcx": (lambda x: mp.exp(x * x) * mp.erfc(x), 26, True, 0),
}
for n in (0, 1):
    CASES |= {
        f"i{n}": (lambda x, n=n: mp.besseli(n, x), 100, True, 0),
        f"i{n}e": (lambda x, n=n: mp.besseli(n, x) * mp.exp(-abs(x)), 100, True, 0),
        f"k{n}": (lambda x, n=n: mp.besselk(n, x), 20, False, 0),
        f"k{n}e": (lambda x, n=n: mp.besselk(n, x) * mp.exp(x), 20, False, 0),
        f"j{n}": (lambda x, n=n: mp.besselj(n, x), 100, True, 0.25),
        f"y{n}": (lambda x, n=n: mp.bessely(n, x), 100, False, 0.25),
    }


def points(rng: np.random.Generator, count: int, top: float, is_signed: bool) -> Any:
    """A third are even over the range, a third below 10, and a third even in the logarithm."""
    kinds = [rng.uniform(0, top, count), rng.uniform(0, min(top, 10), count)]
    sizes = rng.permutation(np.concatenate([*kinds, top * 10 ** rng.uniform(-12, 0, count)]))
    return sizes * rng.choice([-1, 1], len(sizes)) if is_signed else sizes


def main(samples: int) -> None:
    print("| Function | Arguments up to | fissile | SciPy |\n|---|---|---|---|")
    for name, (exact, top, is_signed, floor) in CASES.items():
        theirs, rng = getattr(scipy.special, name), np.random.default_rng(0)
        args = [points(rng, samples // 3, top, is_signed) for _ in range(theirs.nin)]
        expected = [exact(*map(mp.mpf, point)) for point in zip(*args, strict=True)]
        units = np.spacing(np.maximum(np.abs(np.array(expected, float)), floor))
        errors = [
            max(abs(mp.mpf(x) - wanted) / unit for x, wanted, unit in zip(got, expected, units))
            for got in (fs.jit(getattr(fs.special, name), on="cpu")(*args), theirs(*args))
        ]
        cells = [f"`{name}`", f"{'±' * is_signed}{top:g}", *[f"{float(e):.1f}" for e in errors]]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 600)
