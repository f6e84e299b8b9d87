"""Associative functions that notice any change of order, and their plain meaning in NumPy."""

from typing import Any, NamedTuple

import numpy as np

from support.agreement import sample


class Matrix(NamedTuple):
    a: Any
    b: Any
    c: Any
    d: Any


def product(m, n):
    return Matrix(
        m.a * n.a + m.b * n.c, m.a * n.b + m.b * n.d, m.c * n.a + m.d * n.c, m.c * n.b + m.d * n.d
    )


def matrices(shape, seed=0):
    """They have determinant 1, so a product that wraps still depends on every one of them."""
    p, q = sample(shape, np.int32, seed), sample(shape, np.int32, seed + 1)
    return Matrix(1 + p * q, p, q, np.ones_like(p))


class Line(NamedTuple):
    """The function `scale * t + shift`."""

    scale: Any
    shift: Any


def compose(f, g):
    return Line(f.scale * g.scale, f.shift * g.scale + g.shift)


def lines(shape, seed=0):
    """The scales are odd, so a composition that wraps still depends on every one of them."""
    return Line(sample(shape, np.int32, seed) * 2 + 1, sample(shape, np.int32, seed + 1))


def each(function, *records):
    return type(records[0])(*map(function, *records))


def scanned(f, init, x, axis=-1, mode="inclusive", reverse=False):
    """`fs.scan` of a record of integers, by doubling: a loop over the items would be slow."""
    x = each(lambda a: np.moveaxis(a, axis, 0)[:: -1 if reverse else 1].copy(), x)
    if init is not None:
        row = (1, *x[0].shape[1:])
        x = each(lambda a, s: np.concatenate([np.broadcast_to(s, row).astype(a.dtype), a]), x, init)
    gap = 1
    while gap < len(x[0]):
        pair = [type(x)(*[a[part] for a in x]) for part in (slice(-gap), slice(gap, None))]
        for field, joined in zip(x, f(*pair[:: -1 if reverse else 1]), strict=True):
            field[gap:] = joined
        gap *= 2
    kept = {"inclusive": slice(int(init is not None), None), "exclusive": slice(-1)}
    part = kept.get(mode, slice(None))
    return each(lambda a: np.moveaxis(a[part][:: -1 if reverse else 1], 0, axis), x)


def layouts(x):
    """The same items in Fortran order, and with every stride reversed and doubled."""
    spread = np.zeros([2 * extent for extent in x.shape], x.dtype)[(np.s_[::-2],) * x.ndim]
    spread[...] = x
    return np.asfortranarray(x), spread
