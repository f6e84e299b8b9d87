import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import Permute
from fissile.ir.array.walk import postorder
from support.like_numpy import arrays, like_numpy
from support.traced import call, same, traced, value


def test_filled_arrays_of_run_time_shapes():
    for _, x in arrays():
        like_numpy(lambda xp, x: (xp.zeros(x.shape), xp.ones(x.shape, dtype=x.dtype)), x)
        like_numpy(lambda xp, x: (xp.zeros_like(x), xp.ones_like(x, np.int8, shape=3)), x)
        like_numpy(lambda xp, x, v: (xp.full(x.shape, v), xp.full_like(x, v)), x, 2.5)
        like_numpy(lambda xp, x: xp.full((2, *x.shape), x), x)
        same(call(lambda x: fs.empty(x.shape, x.dtype) + fs.empty_like(x), x), np.zeros_like(x))


@pytest.mark.parametrize("n", [-1, 0, 3])
def test_an_extent_may_be_an_argument(n):
    like_numpy(lambda xp, n: xp.zeros((n, 2), xp.int32), n)
    like_numpy(lambda xp, n: xp.eye(n), n)


@pytest.mark.parametrize("fill", [True, 7, 300, -1, 1j, np.float32(2)])
def test_the_fill_value_gives_the_type_or_must_fit_it(fill):
    like_numpy(lambda xp: xp.full(2, fill))
    if not isinstance(fill, complex):
        like_numpy(lambda xp: xp.full(2, fill, xp.uint8))


def test_diagonals_and_triangles():
    for rng, x in arrays(ranks=(1, 2, 2, 3)):
        k = int(rng.integers(-3, 4))
        like_numpy(lambda xp, x, k: (xp.tril(x, k), xp.triu(x, k=k)), x, k)
        like_numpy(lambda xp, x, k: xp.eye(x.shape[0], x.shape[-1], k, x.dtype), x, k)


def test_lists_may_hold_run_time_values():
    x = np.float32([1, 2, 3])
    like_numpy(lambda xp, x: xp.asarray([[x[0], 1], (x[2], x[1])]), x)
    like_numpy(lambda xp, x: xp.asarray([x, x + 1], xp.int16), x)
    like_numpy(lambda xp, x: xp.asarray([x.shape[0], 2]), x)
    like_numpy(lambda xp, x: xp.sum([x, x], axis=0), x)
    like_numpy(lambda xp, x: xp.asarray([x, x[0]]), x)
    like_numpy(lambda xp: xp.asarray([300], xp.uint8))
    like_numpy(lambda xp: xp.asarray([[1], [2, 3]]))


def test_a_literal_keeps_its_extents_under_jit():
    assert call(lambda: [len(row) for row in fs.asarray([[1, 2, 3], [4, 5, 6]])]) == [3, 3]


@pytest.mark.parametrize("copy", [None, True, False])
@pytest.mark.parametrize("dtype", [None, np.float32])
def test_only_a_copy_is_cut_off_from_the_original(copy, dtype):
    def written(xp, x):
        x = x + 1
        xp.asarray(x, dtype, copy=copy)[0] = 9
        return x

    like_numpy(written, np.zeros(2))


def test_a_copy_of_borrowed_data_is_taken_at_once():
    x = np.zeros(2)
    kept, borrowed = fs.asarray(x, copy=True), fs.from_dlpack(x)
    x += 1
    same(value((kept, borrowed)), (x - 1, x))


def test_a_small_array_in_a_scalar_function_is_held_in_scalars():
    def element(item):
        pair = fs.zeros(2)
        pair[1] = item
        return pair.sum()

    function, x = lambda x: fs.map(element, x), np.arange(3.0)
    same(call(function, x), x)
    assert not any(isinstance(n, Permute) for n in postorder(traced(function, x).program.roots))
