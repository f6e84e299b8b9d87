import numpy as np

import fissile as fs
from support.like_numpy import REAL_TYPES, an_axis, arrays, like_numpy
from support.traced import call, same


def test_every_type_and_axis():
    for rng, x in arrays(56, special=True):
        axis = an_axis(rng, x) if x.ndim and rng.integers(4) else None
        like_numpy(lambda xp, x: (xp.sort(x, axis), x.argsort(axis, kind="stable")), x)


def test_descending_is_stable():
    for rng, x in arrays(ranks=(1, 2, 3), dtypes=REAL_TYPES):
        axis = an_axis(rng, x)
        order = np.argsort(-x.astype(float), axis, stable=True)
        same(call(lambda x: fs.argsort(x, axis=axis, descending=True), x), order)
        descending = np.take_along_axis(x, order, axis)
        same(call(lambda x: fs.sort(x, axis=axis, descending=True), x), descending)


def test_the_method_sorts_in_place():
    def in_place(xp, x):
        x = x + 1
        assert x[:, 1].sort() is None
        return x

    like_numpy(in_place, np.array([[3, 9], [2, 8], [1, 7]]))
