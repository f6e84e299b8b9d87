"""The fuzzer's programs, differentiated: `jvp` against `vjp`, and both against differences."""

import re

import numpy as np

import fissile as fs
from fuzz.cases import arguments

_STEP = 1e-6
_WIDER = {
    r"float(16|32)": "float64",
    r"'f[24]'": "'f8'",
    "complex64": "complex128",
    "'c8'": "'c16'",
}
#: Such a call is a mistake of the program's, whether or not it is differentiated.
_MISTAKES = (ValueError, IndexError, KeyError, ArithmeticError)


def widened(case):
    """`case` in double precision, where differences are accurate, and with small arrays."""

    def wide(text):
        for narrow, wider in _WIDER.items():
            text = re.sub(narrow, wider, text)
        return text

    calls = [[*[n if n < 20 else 4 + n % 16 for n in call[:3]], "small"] for call in case.calls]
    recipes = {name: wide(recipe) for name, recipe in case.recipes.items()}
    changes = {"source": wide(case.source), "recipes": recipes, "calls": calls[:1] + calls[1:][-1:]}
    return case._replace(**changes, fast_math=False, derivatives=True)


def _is_inexact(x):
    return np.dtype(getattr(x, "dtype", bool)).kind in "fc"


def _like(x, random):
    noise = random.normal(size=(2, *np.shape(x)))
    return noise[0] + 1j * noise[1] if x.dtype.kind == "c" else noise[0]


def _pairing(cotangents, tangents):
    products = [c * t for c, t in zip(cotangents, tangents, strict=True)]
    return sum(np.sum(p).real for p in products), sum(np.sum(abs(p)) for p in products)


def compare(f, on, recipes, calls):
    """Gives the number of calls at which `f` is smooth, and so was checked."""
    names = [name for name, x in zip(recipes, arguments(recipes, calls[0])) if _is_inexact(x)]

    def floats(xs, others):
        given = others | {name: x.copy() for name, x in zip(names, xs)}
        args = [
            given[name] if name in names or np.ndim(given[name]) == 0 else given[name].copy()
            for name in recipes
        ]
        results = [*f(fs, *args), *[given[name] for name in names]]
        return [y for y in results if _is_inexact(y)]

    def both(xs, others, tangents, seeds):
        function = lambda xs: floats(xs, others)
        values, pullback = fs.vjp(function, xs)
        return values, fs.jvp(function, (xs,), (tangents,))[1], pullback(seeds)[0]

    if not names:
        return 0
    plain, derived, compared = fs.jit(floats, on="reference"), fs.jit(both, on=on), 0
    for call in calls:
        random, others = np.random.default_rng(0), dict(zip(recipes, arguments(recipes, call)))
        xs = [2 * _like(others.pop(name), random) for name in names]
        tangents = [_like(x, random) for x in xs]
        try:
            behind, values, ahead = (
                plain([x + h * t for x, t in zip(xs, tangents)], others) for h in (-_STEP, 0, _STEP)
            )
        except _MISTAKES:
            continue
        if not all(map(_is_smooth, behind, values, ahead)):
            continue
        seeds = [_like(y, random).astype(y.dtype) for y in values]
        again, forward, backward = derived(xs, others, tangents, seeds)
        (left, size), (right, _) = _pairing(seeds, forward), _pairing(backward, tangents)
        if not np.isfinite(left):  # as for the root of a zero that no argument moves
            continue
        for y, z, change, a, b in zip(values, again, forward, ahead, behind, strict=True):
            scale = 1 + np.abs(y).max(initial=0) + np.abs(change).max(initial=0)
            tolerance = np.finfo(y.dtype).eps * scale
            np.testing.assert_allclose(z, y, rtol=0, atol=1e6 * tolerance, err_msg=f"call {call}")
            slope = (a - b) / (2 * _STEP)
            np.testing.assert_allclose(change, slope, 0, 1e11 * tolerance, err_msg=f"call {call}")
        assert abs(left - right) <= 1e-8 * (1 + size), f"call {call}: jvp {left}, vjp {right}"
        compared += 1
    return compared


def _is_smooth(behind, value, ahead):
    if not behind.shape == value.shape == ahead.shape or not np.isfinite(behind + ahead).all():
        return False
    bend = np.abs(ahead - 2 * value + behind).max(initial=0)
    return bend <= 1e-5 * _STEP * (1 + np.abs(value).max(initial=0))
