"""Seeded arrays of every kind, and the comparison of the library with NumPy, without compiling."""

import warnings

import numpy as np
import pytest

import fissile as fs
from fissile.ir.types import ELEMENT_TYPES
from support.agreement import sample
from support.traced import call, value

REAL_TYPES = [dtype for dtype in ELEMENT_TYPES if dtype.kind != "c"]


def items(rng, shape, dtype, special=False):
    """Small whole numbers in a random layout; with NaNs, infinities and -0.0 if `special`."""
    dtype, seed = np.dtype(dtype), rng.integers(1 << 30)
    x = sample(shape, dtype, seed)
    if dtype.kind == "c":
        x.imag = sample(shape, seed=seed + 1)
    if special and dtype.kind in "fc":
        for part in (x.real, x.imag) if dtype.kind == "c" else (x,):
            odd = rng.choice([np.nan, np.nan, np.inf, -np.inf, -0.0], shape)
            np.copyto(part, odd, where=rng.random(shape) < 0.25)
    if not x.ndim:
        return x
    strided = np.repeat(x, 2, axis=-1)[..., ::2]
    return [x, np.asfortranarray(x), x[::-1].copy()[::-1], strided][rng.integers(4)]


def extents(rng, rank):
    return tuple(rng.choice([0, 1, 1, 2, 2, 3, 3, 4, 5], rank).tolist())


def arrays(count=28, ranks=(0, 1, 2, 3), dtypes=ELEMENT_TYPES, special=False):
    """Pairs of a generator for further choices, and an array. Every type takes its turn."""
    for seed in range(count):
        rng = np.random.default_rng(seed)
        shape = extents(rng, rng.choice(ranks))
        yield rng, items(rng, shape, dtypes[seed % len(dtypes)], special)


def an_axis(rng, x):
    return int(rng.integers(-x.ndim, x.ndim))


def some_axes(rng, x):
    """None, an axis, or a tuple of them in any order."""
    chosen = tuple(rng.permutation(x.ndim)[: rng.integers(x.ndim + 1)].tolist())
    return [None, an_axis(rng, x) if x.ndim else None, chosen][rng.integers(3)]


def assert_alike(got, expected, close=False):
    """The same types, shapes and values; or values within a few roundings, if `close`."""
    if isinstance(expected, tuple | list):
        assert getattr(got, "_fields", None) == getattr(expected, "_fields", None)
        for pair in zip(got, expected, strict=True):
            assert_alike(*pair, close)
    elif close and (dtype := np.asarray(expected).dtype).kind in "fc":
        slack = 16 * np.finfo(dtype).eps
        np.testing.assert_allclose(got, expected, rtol=slack, atol=slack, strict=True)
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


def like_numpy(function, *args, close=False):
    """`function(xp, *args)` gives what NumPy gives, or raises what it raises.

    It is traced both with run-time extents, as under `jit`, and with known ones.
    """

    def eagerly():
        return value(function(fs, *[fs.use(a) if isinstance(a, np.ndarray) else a for a in args]))

    runs = [lambda: call(lambda *now: function(fs, *now), *args), eagerly]
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = function(np, *args)
    except (ValueError, IndexError, TypeError, OverflowError, ZeroDivisionError) as error:
        kind = next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins")
        for run in runs:
            with pytest.raises(kind, match=r"\.py:\d+"):
                run()
        return
    for run in runs:
        assert_alike(run(), expected, close)
