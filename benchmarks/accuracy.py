"""The largest error of each compiled elementary function against mpmath, in ULP.

Prints the tables of docs/accuracy.md, and fails if a function is past its bound. The optional
argument is the number of samples of each kind.
"""

import itertools
import math
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import mpmath as mp
import numpy as np

import fissile as fs
from fissile.backends.cpu import targets

Array = np.ndarray[Any, Any]

CIRCULAR = ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
COMPLEX: dict[str, Callable[..., Any]] = {
    **{name: getattr(mp, name) for name in ["sqrt", "exp", "expm1", "log", "log10", "log1p"]},
    "log2": lambda x: mp.log(x, 2),
    **{name: getattr(mp, name) for name in CIRCULAR},
    **{f"arc{name}": getattr(mp, f"a{name}") for name in CIRCULAR},
}
REAL: dict[str, Callable[..., Any]] = {
    **COMPLEX,
    "exp2": lambda x: 2**x,
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "erf": mp.erf,
    "erfc": lambda x: mp.erfc(min(x, 100)),  # mpmath fails on huge arguments; floats give 0 by 28
    "arctan2": mp.atan2,
    "hypot": mp.hypot,
    "power": mp.power,
}
BINARY = ("arctan2", "hypot", "power")
#: By type and `fast_math`.
BOUNDS = {("float32", False): 2, ("float64", False): 1, ("float32", True): 4, ("float64", True): 4}
BOUNDS |= dict.fromkeys(itertools.product(("complex64", "complex128"), (False, True)), 10)
TARGETS = [
    name for name in ("avx512", "avx2", "sse2", "aarch64") if targets.runs_here(targets.named(name))
]


def samples(dtype: str, count: int, seed: int) -> Array:
    """Floats of every exponent, and crowded where algorithms change, cancel or overflow."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)

    def uniform(low: float, high: float) -> Array:
        return rng.uniform(low, high, count)

    sizes = [
        2 ** uniform(info.minexp - info.nmant, info.maxexp),
        2 ** uniform(-30, 30),
        uniform(0, 1),
        uniform(0, 4),
        uniform(0, 30),
        uniform(0.9, 1.06) * math.log(info.max),
        uniform(0.9, 1.2) * info.maxexp,
        1 + uniform(-1, 1) * 2 ** uniform(-info.nmant, 0),
        np.rint(2 ** uniform(0, 40)) * (math.pi / 2),
    ]
    signs = rng.choice([-1, 1], count * len(sizes))
    return rng.permutation(np.ravel(sizes) * signs).astype(dtype)


def arguments(name: str, dtype: str, count: int) -> list[Array]:
    info = np.finfo(dtype)
    x, y = (samples(info.dtype.name, count, seed) for seed in (1, 2))
    if np.dtype(dtype).kind == "c":
        return [(x + 1j * y).astype(dtype)]
    if name not in BINARY:
        return [x]
    share = np.random.default_rng(3).uniform(-1, 1, x[::2].size)
    if name == "power":  # results of every size
        growth = np.log(abs(x[::2]))
        y[::2] = share * math.log(info.max) / np.where(growth == 0, 1, growth)
        y[x < 0] = np.rint(y[x < 0])
    else:
        y[::2] = x[::2] * share
    return [x, y]


class Truth:
    """The exact results of a function: the nearest values of their type, and what those lack."""

    def __init__(self, name: str, args: Sequence[Array]) -> None:
        dtype, info, count = args[0].dtype, np.finfo(args[0].dtype), len(args[0])
        number = complex if dtype.kind == "c" else float
        #: NaN outside the domain.
        self.nearest = np.full(count, np.nan, dtype)
        #: The last place of each result, or of its modulus; and the rest, counted in those.
        self.unit, self.rest = np.ones(count), np.zeros(count, number)
        for k, point in enumerate(zip(*[arg.tolist() for arg in args])):
            # mpmath's complex formulas cancel more bits the further the parts are from 1.
            parts = (point[0].real, point[0].imag) if number is complex else ()
            with mp.workprec(120 + 2 * sum(abs(math.frexp(part)[1]) for part in parts)):
                value = REAL[name](*map(mp.mpmathify, point))
                if number is float and isinstance(value, mp.mpc):
                    continue
                self.nearest[k] = number(value)
                if np.isfinite(self.nearest[k]):
                    exponent = mp.frexp(abs(value))[1] - 1 if value else info.minexp
                    self.unit[k] = math.ldexp(1, max(exponent, info.minexp) - info.nmant)
                    self.rest[k] = number((value - self.nearest[k].item()) / self.unit[k])

    def largest_error(self, got: Array) -> float:
        """Infinite if `got` is finite where it should not be, or the other way round."""
        finite = np.isfinite(self.nearest)
        if (np.isfinite(got) != finite).any():
            return math.inf
        gap = (got - self.nearest).astype(self.rest.dtype)
        errors = np.hypot(
            gap.real / self.unit - self.rest.real, gap.imag / self.unit - self.rest.imag
        )
        return float(errors[finite].max())


def compiled(name: str, target: str, fast_math: bool, args: Sequence[Array]) -> Array:
    os.environ["FISSILE_CPU"] = target
    function = fs.jit(lambda *xs: getattr(fs, name)(*xs), on="cpu", fast_math=fast_math)
    return np.asarray(function(*args))


def table(names: Iterable[str], dtypes: Sequence[str], count: int) -> bool:
    """Prints a table, and says whether all of it is within bounds."""
    columns = list(itertools.product(dtypes, (False, True)))
    print("| Function |", *[f"`{dtype}`{', fast' * fast} |" for dtype, fast in columns])
    print("|---" * (len(columns) + 1) + "|")
    within = True
    for name in names:
        args = {dtype: arguments(name, dtype, count) for dtype in dtypes}
        truths = {dtype: Truth(name, args[dtype]) for dtype in dtypes}
        cells = []
        for dtype, fast in columns:
            results = [compiled(name, target, fast, args[dtype]) for target in TARGETS]
            errors = [truths[dtype].largest_error(result) for result in results]
            within &= max(errors) <= BOUNDS[dtype, fast]
            cells.append(" / ".join(f"{error:.2f}" for error in errors) + " |")
        print(f"| `{name}` |", *cells, flush=True)
    print()
    return within


def main() -> int:
    count = int(sys.argv[1]) if sys.argv[1:] else 2000
    print(f"Targets: {' / '.join(TARGETS)}\n")
    with np.errstate(all="ignore"):
        real = table(REAL, ("float32", "float64"), count)
        complex_ = table(COMPLEX, ("complex64", "complex128"), max(1, count // 10))
    return 0 if real and complex_ else 1


if __name__ == "__main__":
    sys.exit(main())
