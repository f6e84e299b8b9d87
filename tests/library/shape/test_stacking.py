"""The shorthands that join, split, turn and copy arrays, and those that give positions."""

import numpy as np
import pytest

import fissile as fs
from support.agreement import assert_same, sample
from support.likeness import like_numpy, refuses

SHAPES = [(), (0,), (3,), (2, 3), (2, 1, 4), (2, 0, 2)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_any_rank(shape):
    def shorthands(a, b):
        joined = [f([a, b, a]) for f in (np.hstack, np.vstack, np.dstack, np.column_stack)]
        raised = [np.atleast_1d(a), np.atleast_2d(a, b), np.atleast_3d(a)]
        flat = [np.append(a, b), np.append(a, 1.5), np.ravel(a), np.ravel(a, "F"), np.copy(a)]
        return joined, raised, flat, np.flatnonzero(a), np.argwhere(b)

    like_numpy(shorthands, (sample(shape, np.float32), sample(shape, np.int32) % 2))


def test_splits():
    def parts(a, k):
        even = np.split(a, 3, axis=1), np.hsplit(a, 2), np.vsplit(a, [1]), np.hsplit(a[0], 2)
        return *even, np.array_split(a, 4, -1), np.split(a, [k, 4, -1, 9], 1), np.array_split(a, 5)

    like_numpy(parts, (sample((2, 6)), 1), (sample((3, 12)), 5))


def test_turns():
    def turned(a):
        turns = [np.rot90(a, k, axes) for k in range(-1, 4) for axes in ((0, 1), (2, 0))]
        return np.fliplr(a), np.flipud(a), np.swapaxes(a, 0, -1), a.swapaxes(1, 1), turns

    like_numpy(turned, (sample((2, 3, 4)),))


def test_views_write_through_and_copies_do_not():
    def writes(a, b):
        np.rot90(a)[0] = 1
        np.split(a, 2)[1][:, 0] = 2
        np.atleast_3d(a)[0, 1] = 3
        np.ravel(a)[5] = 4
        np.copy(a)[:] = 5
        np.copyto(b, a[:1], where=b > 0)
        np.copyto(b[:1], 7)
        return a

    like_numpy(writes, (sample((4, 3)), sample(3, np.float32)))


def test_measures():
    def measures(a):
        return np.ndim(a), np.shape(a), np.size(a), np.size(a, -1)

    assert fs.jit(measures, on="reference")(sample((2, 5))) == (2, (2, 5), 10, 5)


def test_indices():
    def grids(xp, n):
        return xp.indices((2, n)), xp.indices((n, 2, 3), np.int8, sparse=True), xp.indices(())

    assert_same(fs.jit(lambda n: grids(fs, n), on="reference")(4), grids(np, 4))


@pytest.mark.parametrize("order", "CF")
def test_flat_positions(order):
    def converted(k, n):
        at = np.unravel_index(k, (2, n, 4), order)
        loose = np.ravel_multi_index((k - 3, k), (n, 4), ("wrap", "clip"), order)
        first = np.unravel_index(k[0, 0], (n, 9), order)
        return at, np.ravel_multi_index(at, (2, n, 4), order=order), loose, first

    like_numpy(converted, (np.arange(24, dtype=np.int32).reshape(4, 6), 3))


def test_mistakes():
    x = np.arange(5)
    refuses(ValueError, "5 items do not split", lambda x: np.split(x, 2)[1], x)
    refuses(ValueError, "must be positive", lambda x: np.array_split(x, 0), x)
    refuses(ValueError, "index 4 is out of bounds", lambda x: np.unravel_index(x, (2, 2)), x)
    refuses(ValueError, "index 4 is out", lambda x: np.ravel_multi_index((x, x), (4, 9)), x)
    refuses(TypeError, "cannot cast", lambda x: np.copyto(x, x / 2), x)
    with pytest.raises(fs.Unsupported, match="number of parts"):
        fs.jit(lambda x: np.split(x, x[1]), on="reference")(x)
