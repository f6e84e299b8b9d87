"""Checks derivatives against central differences, and the two modes against each other."""

import numpy as np

import fissile as fs

_STEP = 1e-6


def normal(shape, seed=0, dtype=np.float64):
    random = np.random.default_rng(seed)
    x = random.normal(size=shape)
    return (x + 1j * random.normal(size=shape) if np.dtype(dtype).kind == "c" else x).astype(dtype)


def _tuple(result):
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def _pairing(cotangents, tangents):
    return sum(np.sum(c * t).real for c, t in zip(cotangents, tangents, strict=True))


def check_derivatives(f, *args, on="reference", order=1, tolerance=1e-6):
    """`f` takes arrays or scalars, and gives one or a tuple. It may assign into its arguments."""
    flat = lambda *xs: _tuple(f(*[x.copy() for x in xs]))
    args = tuple([np.asarray(x)[()] for x in args])
    tangents = tuple([normal(x.shape, 100 + k, x.dtype)[()] for k, x in enumerate(args)])
    plain = fs.jit(flat, on="reference")
    values = plain(*args)
    seeds = tuple([normal(np.shape(y), 200 + k, y.dtype)[()] for k, y in enumerate(values)])

    def both(args, tangents, seeds):
        values, pullback = fs.vjp(flat, *args)
        return values, fs.jvp(flat, args, tangents)[1], pullback(seeds)

    got, forward, backward = fs.jit(both, on=on)(args, tangents, seeds)
    ahead, behind = (plain(*[x + h * t for x, t in zip(args, tangents)]) for h in (_STEP, -_STEP))
    for value, again, change, a, b in zip(values, got, forward, ahead, behind, strict=True):
        np.testing.assert_allclose(again, value, rtol=1e-9, atol=1e-12)
        scale = tolerance * (1 + np.abs(change).max(initial=0))
        np.testing.assert_allclose(change, (a - b) / (2 * _STEP), rtol=tolerance, atol=scale)
    assert [(np.shape(c), c.dtype) for c in backward] == [(x.shape, x.dtype) for x in args]
    left, right = _pairing(seeds, forward), _pairing(backward, tangents)
    assert np.isfinite(left)
    np.testing.assert_allclose(left, right, rtol=1e-9, atol=1e-9)
    if order > 1:
        pulled = lambda *xs: fs.vjp(flat, *xs)[1](seeds)
        check_derivatives(pulled, *args, on=on, order=order - 1, tolerance=tolerance * 10)
