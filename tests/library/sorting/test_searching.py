import numpy as np
import pytest

import fissile as fs
from support.like_numpy import an_axis, arrays, items, like_numpy
from support.plans import floats, kernels


@pytest.mark.parametrize("name", ["argmin", "argmax"])
def test_the_first_extreme_or_nan_wins(name):
    for rng, x in arrays(56, special=True):
        axis = an_axis(rng, x) if x.ndim and rng.integers(3) else None
        keepdims = bool(rng.integers(2))
        like_numpy(lambda xp, x: getattr(x, name)(axis, keepdims=keepdims), x)
    for neutral in (np.inf, -np.inf, np.int8(127), np.uint8(0), True, False):
        like_numpy(lambda xp, x: getattr(xp, name)(x), np.full(3, neutral))


def test_argmax_is_a_commutative_fold_with_a_neutral_element():
    fold = fs.argmax(np.zeros(2)).node.op
    assert fold.commutative
    assert [node.value for node in fold.neutral] == [-np.inf, 2**63 - 1]


def test_nonzero():
    for _, x in arrays(special=True):
        like_numpy(lambda xp, x: (xp.nonzero(x), xp.where(x > 2), x.nonzero()), x)


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(side):
    for length, (rng, wanted) in enumerate(arrays(42, special=True)):
        table = items(rng, length // 2, wanted.dtype if length % 3 else np.int8, special=True)
        like_numpy(lambda xp, t, v: xp.searchsorted(t, v, side=side), np.sort(table), wanted)
        like_numpy(lambda xp, t, s: t.searchsorted(t, side, sorter=s), table, np.argsort(table))


@pytest.mark.parametrize(
    "search",
    [
        lambda xp, x: xp.searchsorted(x, 0.1),
        lambda xp, x: xp.searchsorted(x, 1, side="middle"),
        lambda xp, x: xp.searchsorted(x[None], 1),
        lambda xp, x: xp.searchsorted(x, 1, sorter=[0]),
    ],
)
def test_scalars_and_mistakes(search):
    like_numpy(search, np.float32([0.1, 0.2]))


def test_the_positions_that_argmin_reads_are_never_stored():
    assert kernels(lambda x: abs(x).argmin(), floats(4, 3)) == ["fold"]
