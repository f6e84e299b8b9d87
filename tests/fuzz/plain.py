"""What a program means: NumPy, with fissile's collective operations written in it.

Results are compared exactly. So a sum of floats raises `Inexact` unless every order of adding gives
the same bits.
"""

import functools
import itertools

import numpy as np

from support.monoids import Line, scanned

_PADDING = {"clamp": "edge", "mirror": "reflect", "wrap": "wrap"}


class Inexact(Exception):
    pass


def __getattr__(name):
    return getattr(np, name)


def _require_exact(total, *operands, dtype=None):
    """`total` sums the products of `operands`. Infinities and NaNs do not depend on its order."""
    dtype = np.result_type(*operands) if dtype is None else dtype
    if dtype.kind in "fc":
        finite = [np.where(np.isfinite(x), x, 0).astype(np.result_type(x, float)) for x in operands]
        whole = np.all([np.array_equal(x, np.rint(x)) for x in finite])
        if not whole or np.any(total(*[np.abs(x) for x in finite]) > 1 << np.finfo(dtype).nmant):
            raise Inexact


def sum(x, axis=None, keepdims=False):
    _require_exact(lambda a: np.sum(a, axis), x)
    return np.sum(x, axis, keepdims=keepdims)


def cumsum(x, axis=None):
    sum(x, axis)
    return np.cumsum(x, axis)


def einsum(subscripts, *operands):
    _require_exact(functools.partial(np.einsum, subscripts), *operands)
    return np.einsum(subscripts, *operands).copy()


def matmul(a, b):
    np.matmul(a, b)  # unlike `einsum`, it refuses to stretch the summed axis
    return einsum(["j,j", "j,jk", "ij,j", "ij,jk"][2 * a.ndim + b.ndim - 3], a, b)


def astype(x, dtype):
    x, dtype = np.asarray(x), np.dtype(dtype)
    if x.dtype.kind == "f" and dtype.kind in "iu":
        wide, info = np.nan_to_num(x.astype(float)), np.iinfo(dtype)
        low, high = wide <= info.min, wide >= info.max
        inside = np.where(low | high, 0, wide).astype(dtype)
        return np.where(low, dtype.type(info.min), np.where(high, dtype.type(info.max), inside))[()]
    return x.astype(dtype)[()]


def compute(x):
    return x.copy()


def local(shape, dtype):
    return np.zeros(shape, dtype)


def generate(shape, f):
    items = list(itertools.starmap(f, np.ndindex(*shape)))
    if not items:
        raise ValueError("no item shows the type")
    return np.array(items).reshape(*shape, *np.shape(items[0]))


def map(f, *xs):
    """`f` must give integers. It is called once for each distinct set of operands."""
    return np.vectorize(functools.cache(f), [np.int64])(*xs)


def scan(f, init, x, axis=-1, mode="inclusive", reverse=False):
    if isinstance(x, Line):
        return scanned(f, init, Line(*np.broadcast_arrays(*x)), axis, mode, reverse)
    if f is np.add:
        sum(x, axis)
    step = -1 if reverse else 1
    items = np.moveaxis(x, axis, 0)[::step]
    if init is not None:
        items = np.concatenate([np.full((1, *items.shape[1:]), init, x.dtype), items])
    full = f.accumulate(items, dtype=x.dtype)
    kept = {"inclusive": full[init is not None :], "exclusive": full[:-1], "full": full}[mode]
    return np.moveaxis(kept[::step], 0, axis)


def fold(f, init, x, axis=-1):
    totals = scan(f, init, x, axis, "full")
    if isinstance(x, Line):
        return Line(*[field.take(-1, axis) for field in totals])
    return totals.take(-1, axis)


def _segments(x, offsets):
    if offsets[-1] != x.shape[-1]:
        raise ValueError("the offsets do not fit")
    return np.split(x, offsets[1:-1], -1)


def fold_segments(f, init, x, offsets):
    return np.stack([fold(f, init, part) for part in _segments(x, offsets)], -1)


def scan_segments(f, init, x, offsets, mode="inclusive", reverse=False):
    parts = [scan(f, init, part, -1, mode, reverse) for part in _segments(x, offsets)]
    return np.concatenate(parts, -1)


def permute(f, defaults, index_fn, x):
    if f is np.add:
        sum(np.concatenate([x.ravel(), defaults.ravel()]))
    result = defaults.copy()
    at = index_fn(*np.indices(x.shape))
    at = at if isinstance(at, tuple) else (at,)
    f.at(result, tuple(np.broadcast_to(index, x.shape) for index in at), x)
    return result


def scatter(defaults, indices, values):
    result = defaults.copy()
    result[indices] = values
    return result


class _Neighbourhood:
    """Each read gives that neighbour of every item at once."""

    def __init__(self, x, rules):
        self.x, self.rules = x, rules

    def __getitem__(self, offsets):
        x = self.x
        for axis, (offset, rule) in enumerate(zip(np.atleast_1d(offsets), self.rules, strict=True)):
            widths = [(abs(offset),) * 2 if each == axis else (0, 0) for each in range(x.ndim)]
            options = {"mode": _PADDING[rule]} if rule in _PADDING else {"constant_values": rule}
            if x.size:
                at = np.arange(x.shape[axis]) + abs(offset) + offset
                x = np.pad(x, widths, **options).take(at, axis)
        return x.copy()


def stencil(f, *xs, boundary):
    """`boundary` has a rule for each axis."""
    return f(*[_Neighbourhood(x, boundary) for x in np.broadcast_arrays(*xs)])


#: Run in order, it is one of the orders that it allows.
prange = range
