import numpy as np
import pytest

from fissile.ir.types import ELEMENT_TYPES
from support.like_numpy import an_axis, arrays, items, like_numpy


def test_concat_of_any_types_and_lengths():
    for rng, x in arrays(ranks=(1, 2, 3)):
        axis, pieces = an_axis(rng, x), [x]
        for _ in range(rng.integers(5)):
            shape = list(x.shape)
            shape[axis] = rng.choice([0, 1, 3, 11])
            pieces.append(items(rng, shape, ELEMENT_TYPES[rng.integers(len(ELEMENT_TYPES))]))
        like_numpy(lambda xp, *pieces: xp.concat(pieces, axis=axis), *pieces)
        like_numpy(lambda xp, *pieces: np.concatenate([*pieces, 1], None), *pieces)


def test_stack():
    for rng, x in arrays():
        axis = int(rng.integers(-x.ndim - 1, x.ndim + 1))
        pieces = [x, *[items(rng, x.shape, np.int8) for _ in range(rng.integers(5))]]
        like_numpy(lambda xp, *pieces: xp.stack(pieces, axis=axis), *pieces)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_an_array_stands_for_its_rows(axis):
    cube = np.arange(24).reshape(2, 3, 4)
    like_numpy(lambda xp, x: (xp.concat(x, axis=axis), xp.stack(x, axis)), cube)


@pytest.mark.parametrize(
    "join",
    [
        lambda xp, x: xp.concatenate([[0], x[0], [7, 8]]),
        lambda xp, x: xp.concatenate([x, x], dtype=xp.float32),
        lambda xp, x: xp.concatenate([x, x * 0.5], dtype=xp.int8),
        lambda xp, x: xp.concatenate([x[1:], x[:1]], out=xp.zeros(x.shape)),
        lambda xp, x: xp.concat([]),
        lambda xp, x: xp.concat([x, x.T]),
        lambda xp, x: xp.concat([x, x[0]]),
        lambda xp, x: xp.concat([x[0, 0], x[0, 0]]),
        lambda xp, x: xp.concat([x, x], axis=2),
        lambda xp, x: xp.stack([x, x[:1]]),
    ],
)
def test_options_and_mistakes(join):
    like_numpy(join, np.arange(6).reshape(2, 3))
