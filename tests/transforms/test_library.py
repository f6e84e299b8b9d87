"""Each function of the library that is smooth has its true derivative, also at round numbers.

A formula in pieces may have the right values where two pieces meet, and the wrong slope.
"""

import numpy as np
import pytest

import fissile as fs
from support.differences import check_derivatives, normal

_STEP = 1e-5
POINTS = np.array([-8, -2, -1, -0.5, -0.3, 0, 0.25, 0.5, 0.7, 1, 1.5, 2, 3, 8, 20])


def _arity(f):
    if isinstance(ufunc := getattr(np, f, None), np.ufunc):
        return ufunc.nin if "d" * ufunc.nin + "->d" in ufunc.types and not ufunc.signature else 0
    return 0


SPECIAL = {"beta": 2, "betaln": 2, "xlogy": 2, "xlog1py": 2}
ELEMENTWISE = {
    **{name: (getattr(fs, name), _arity(name)) for name in dir(fs) if _arity(name)},
    **{name: (getattr(fs, name), 1) for name in ("sinc", "i0", "nan_to_num") if hasattr(fs, name)},
    **{
        f"special.{name}": (getattr(fs.special, name), SPECIAL.get(name, 1))
        for name in fs.special.__all__
        if "softmax" not in name and name != "logsumexp"
    },
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_an_elementwise_function(name):
    f, arity = ELEMENTWISE[name]
    args = [x.ravel() for x in np.meshgrid(*[POINTS] * arity)]
    plain = fs.jit(lambda *xs: f(*xs), on="reference")
    found = fs.jit(fs.grad(lambda *xs: f(*xs).sum(), tuple(range(arity))), on="reference")(*args)
    for k, slopes in enumerate(found):
        moved = lambda h: plain(*[x + h * (j == k) for j, x in enumerate(args)])
        behind, value, ahead = map(moved, (-_STEP, 0, _STEP))
        with np.errstate(all="ignore"):
            # Extrapolated, in case the second derivative has a step.
            expected = (2 * (moved(_STEP / 2) - moved(-_STEP / 2)) - (ahead - behind) / 2) / _STEP
            scale = 1e-3 + abs(expected) + abs(value)
            is_smooth = (abs(ahead - 2 * value + behind) < 1e-3 * _STEP * scale) & np.isfinite(
                scale
            )
            is_smooth &= abs(moved(_STEP / 2) - value - expected * _STEP / 2) < 1e-3 * _STEP * scale
            is_wrong = is_smooth & ~(abs(slopes - expected) < 1e-6 * scale)
        assert is_smooth.any()
        assert not is_wrong.any(), [x[is_wrong][:6] for x in (*args, slopes, expected)]


OTHERS = {
    "average": lambda x: np.average(x, 0, x[:, 0] ** 2),
    "std": lambda x: (np.std(x, 0), np.cov(x), np.corrcoef(x)),
    "nans": lambda x: (
        np.nansum(x),
        np.nanmean(x, 0),
        np.nanmax(x, 1),
        np.nanvar(x),
        np.nanprod(x),
    ),
    "calculus": lambda x: (np.gradient(x, axis=1), np.trapezoid(x), np.diff(x, 2), np.unwrap(x)),
    "products": lambda x: (np.kron(x, x), np.outer(x, x), np.cross(x[:, :3], x[::-1, 1:])),
    "norms": lambda x: [np.linalg.norm(x, p, 1) for p in (1, 2, 3, np.inf, -1)],
    "ranges": lambda x: (np.linspace(x[0], x[1], 4), np.polyval(x[0], x), np.full(3, x[0, 0])),
    "choices": lambda x: (np.clip(x, x[0], 1), np.select([x > 1, x < 0], [x, x * x]), np.unique(x)),
    "orders": lambda x: (np.take_along_axis(x, np.argsort(x), 1), np.percentile(x, [10, 55], 1)),
    "histogram": lambda x: np.histogram(np.arange(12.0), 3, weights=x.ravel())[0],
    "softmax": lambda x: (
        fs.special.softmax(x, 1),
        fs.special.log_softmax(x),
        fs.special.logsumexp(x, 0),
    ),
    "random": lambda x: x[0] + x[1] * fs.random.normal(fs.random.key(0), 4),
}


@pytest.mark.parametrize("name", OTHERS)
def test_a_function_of_whole_arrays(name):
    check_derivatives(OTHERS[name], normal((3, 4)))
