import numpy as np
import pytest

from support.like_numpy import arrays, extents, items, like_numpy
from support.plans import floats, kernels
from support.traced import call, same


def test_matmul_of_vectors_matrices_and_stacks():
    for rng, a in arrays(56, ranks=(1, 2, 3, 4)):
        batch = [rng.choice([1, extent]) for extent in a.shape[:-2]]
        shapes = [
            a.shape[-1:],
            (a.shape[-1], 3),
            (*batch, a.shape[-1], 2),
            (2, *a.shape[::-1][:1], 1),
        ]
        b = items(rng, shapes[rng.integers(4)], a.dtype if rng.integers(3) else np.int8)
        like_numpy(lambda xp, a, b: a @ b, a, b)
        like_numpy(lambda xp, a: np.matmul(b.T if b.ndim < 3 else b.mT, a.T), a)


def test_vecdot_conjugates_and_broadcasts():
    for rng, a in arrays(ranks=(1, 2, 3)):
        b = items(rng, a.shape[rng.integers(a.ndim) :], a.dtype)
        axis = -1 - int(rng.integers(b.ndim))
        like_numpy(lambda xp, a, b: xp.vecdot(a, b, axis=axis), a, b)


def test_tensordot():
    for rng, a in arrays():
        count = int(rng.integers(a.ndim + 1))
        b = items(rng, a.shape[a.ndim - count :] + extents(rng, rng.integers(2)), a.dtype)
        like_numpy(lambda xp, a, b: xp.tensordot(a, b, axes=count), a, b)
        left = rng.permutation(a.ndim)[:count].tolist()
        right = [a.ndim - 1 - axis for axis in left]
        like_numpy(lambda xp, a: xp.tensordot(a, a.T, (left, right)), a)


@pytest.mark.parametrize(
    "product",
    [
        lambda xp, x: x @ x,
        lambda xp, x: x @ x[:1],
        lambda xp, x: x @ 2,
        lambda xp, x: xp.vecdot(x, x[:, :1]),
        lambda xp, x: xp.tensordot(x, x, 1),
        lambda xp, x: xp.tensordot(x, x, ([0], [0, 1])),
        lambda xp, x: xp.matmul(x, x.T, out=xp.zeros((2, 2))),
        lambda xp, x: x.copy().__imatmul__(xp.eye(3, k=1, dtype=x.dtype)),
    ],
)
def test_options_and_mistakes(product):
    like_numpy(product, np.arange(6).reshape(2, 3))


def test_float16_is_summed_in_a_wider_type():
    same(call(lambda x: x @ x, np.ones(3000, np.float16)), np.float16(3000))


def test_a_product_and_what_follows_it_are_one_kernel():
    layer = lambda x, w, bias: np.maximum(x @ w.T + bias, 0)
    assert kernels(layer, floats(4, 3), floats(5, 3), floats(5)) == ["generate"]
