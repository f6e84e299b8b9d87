import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import Reshape
from support.like_numpy import an_axis, arrays, extents, items, like_numpy, some_axes
from support.traced import call, same, value


def test_reshape():
    for rng, x in arrays():
        shape = tuple(rng.permutation([*x.shape, 1]).tolist())
        like_numpy(lambda xp, x: (xp.reshape(x, shape), x.reshape(x.shape[::-1], order="F")), x)
        like_numpy(lambda xp, x: (x.ravel(), x.flatten("F"), x.reshape(1, -1, 1)), x)
        like_numpy(lambda xp, x: x.reshape(*x.shape[:1], -1), x)
        like_numpy(lambda xp, x: x.reshape(-1, 2), x)
        like_numpy(lambda xp, x: x.reshape(()), x)


@pytest.mark.parametrize(
    "shape", [(2, 3), (-1, 2), (3, -1), (-1, -1), (4, -1), (0, -1), (4, 2), (2**63 - 3, 2**63 - 2)]
)
def test_the_extents_of_a_reshape_may_be_arguments(shape):
    like_numpy(lambda xp, x, *shape: x.reshape(shape), np.arange(6), *shape)


def test_a_new_axis_of_one_is_an_index_map_and_shared_extents_cancel():
    def forms(x, cube):
        rows = cube.reshape(cube.shape[0], cube.shape[1], -1)
        return isinstance(x.reshape(-1, 1).node, Reshape), rows.node is cube.node

    assert call(forms, np.zeros(3), np.zeros((2, 2, 2))) == (False, True)


def test_orders_of_axes():
    for rng, x in arrays(ranks=(1, 2, 3, 4)):
        order, a, b = tuple(rng.permutation(x.ndim).tolist()), an_axis(rng, x), an_axis(rng, x)
        axes = some_axes(rng, x)
        like_numpy(lambda xp, x: (xp.permute_dims(x, order), x.transpose(*order), x.transpose()), x)
        like_numpy(lambda xp, x: (xp.moveaxis(x, a, b), x.swapaxes(a, b), xp.flip(x, axes)), x)
        like_numpy(lambda xp, x: xp.moveaxis(x, order[:2], order[::-1][:2]), x)
        like_numpy(lambda xp, x: (x.mT, xp.matrix_transpose(x)), x)


def test_axes_of_one_come_and_go():
    for rng, x in arrays():
        axes = some_axes(rng, x) or ()
        like_numpy(lambda xp, x: (xp.expand_dims(x, axis=-1), xp.expand_dims(x, axes)), x)
        like_numpy(lambda xp, x: xp.squeeze(x, axis=axes), x)
        same(value(fs.squeeze(x)), x.squeeze())


def test_a_squeeze_whose_rank_depends_on_the_data_is_numpys():
    column = lambda x: x.sum(1, keepdims=True).squeeze()
    same(call(column, np.ones((2, 3))), np.array([3.0, 3.0]))
    assert call(column, np.ones((1, 3))).shape == ()


def test_a_squeeze_takes_another_rank_at_the_next_call():
    squeezed = fs.jit(lambda x: np.squeeze(x), on="cpu")
    for shape in ((1, 3), (1, 3), (), (1,), (2, 1, 1)):
        assert squeezed(np.ones(shape)).shape == np.ones(shape).squeeze().shape


def test_an_axis_of_one_item_has_no_stride_in_a_broadcast_view(on):
    function = lambda x, y: np.broadcast_to(y, x.shape)
    compiled = fs.jit(function, on=on)
    for width in (1, 3):
        x, y = np.ones((5, width)), np.arange(width)
        assert compiled(x, y).strides == function(x, y).strides


def test_broadcasting():
    for rng, x in arrays():
        y = items(rng, extents(rng, rng.integers(3)), np.int8)
        like_numpy(lambda xp, x, y: xp.broadcast_arrays(x, y, 1), x, y)
        like_numpy(lambda xp, x, y: xp.broadcast_to(y, x.shape), x, y)
        like_numpy(lambda xp, x: xp.broadcast_to(x, (2, *x.shape)), x)


def test_unstack_needs_a_known_extent():
    x = np.arange(6)
    like_numpy(lambda xp, x: xp.unstack(x.reshape(-1, 3), axis=1), x)
    with pytest.raises(fs.Unsupported, match="depends on the data"):
        call(lambda x: fs.unstack(x[x > 2]), x)
    assert fs.jit(fs.unstack, on="reference")(x) == tuple(x)


@pytest.mark.parametrize(
    "view",
    [
        lambda xp, x: x.reshape(-1),
        lambda xp, x: x.reshape(3, 2, copy=True),
        lambda xp, x: x[1:].ravel(),
        lambda xp, x: x[:, 0].reshape(-1, 1),
        lambda xp, x: x.T.ravel(),
        lambda xp, x: x.T.reshape(-1, copy=False),
        lambda xp, x: x.flatten(),
        lambda xp, x: x.mT,
        lambda xp, x: xp.flip(x),
        lambda xp, x: xp.expand_dims(x, 1),
        lambda xp, x: x[:1].squeeze(0),
        lambda xp, x: xp.moveaxis(x, 0, 1),
        lambda xp, x: xp.broadcast_to(x, (2, 2, 3)),
        lambda xp, x: xp.roll(x, 0, 0),
        lambda xp, x: xp.tile(x, 1),
        lambda xp, x: xp.repeat(x, 1, 0),
        lambda xp, x: xp.concat([x]),
        lambda xp, x: xp.sort(x, 0),
        lambda xp, x: xp.clip(x, None, None),
    ],
)
@pytest.mark.parametrize("key", [0, ...])
def test_writes_go_through_where_numpys_do(view, key):
    def written(xp, x):
        x = x + 1
        seen = view(xp, x)
        seen[key] = 0
        x[-1, -1] = 50
        return x, seen

    like_numpy(written, np.arange(6).reshape(2, 3))
