import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import For, Generate, Map, Permute
from fissile.ir.array.walk import postorder
from support.agreement import assert_same, sample
from support.plans import nodes
from support.traced import traced


def tiled_product(a, b):
    def block(i, j):
        tile = fs.local((4, 4), a.dtype)

        def step(k, state):
            tile[...] += a[4 * i : 4 * i + 4, k, None] * b[k, 4 * j : 4 * j + 4]
            return state

        fs.for_loop(0, a.shape[1], step, ())
        return tile

    return fs.generate((a.shape[0] // 4, b.shape[1] // 4), block)


def test_a_register_tiled_matrix_product(on):
    a, b = sample((12, 7), np.float32), sample((7, 20), np.float32)
    blocks = fs.jit(tiled_product, on=on)(a, b)
    assert_same(blocks.transpose(0, 2, 1, 3).reshape(12, 20), a @ b)


def test_the_tiled_product_makes_no_array_in_its_kernel():
    args = sample((12, 7), np.float32), sample((7, 20), np.float32)
    assert not [n for n in nodes(Generate | Map | Permute, tiled_product, *args) if n.free]
    (loop,) = nodes(For, tiled_product, *args)
    assert [item.rank for item in loop.init] == [0] * 16


def test_only_written_items_become_loop_state():
    def f(x):
        def element(item):
            tile = fs.local(8)
            fs.for_loop(0, x.shape[0], lambda k, _: tile[2:4].__iadd__(item) is None or (), ())
            return tile[2] + tile[3]

        return fs.map(element, x)

    (loop,) = [n for n in postorder(traced(f, sample(3)).program.roots) if isinstance(n, For)]
    assert len(loop.init) == 2


def scratch(tile, n):
    tile[0] = n
    tile[n % 3, n % 2] = 7
    row = tile[n % 3]
    row[1:] += tile[0, :-1]
    tile.T[3] -= 1
    tile *= 2
    saved = tile.copy()
    tile[1:] = tile[:-1]
    saved[n % 2, -1] += tile[-1 - n % 3, 1]
    return tile + saved


def test_views_and_run_time_indices(on):
    got = fs.run(fs.generate(19, lambda n: scratch(fs.local((3, 4), np.int32), n)), on=on)
    assert_same(got, np.stack([scratch(np.zeros((3, 4), np.int32), n) for n in range(19)]))


def test_run_time_slices_and_masks(on):
    def element(n, tile):
        tile[:n] = 3
        tile[tile == 0] = n
        return tile.sum()

    got = fs.run(fs.generate(6, lambda n: element(n, fs.local(4))), on=on)
    assert_same(got, np.array([element(n, np.zeros(4)) for n in range(6)]))


@pytest.mark.parametrize("use", [lambda t, i: t[i], lambda t, i: t.at[i].set(1)[0]])
def test_run_time_indices_are_checked(on, use):
    with pytest.raises(IndexError, match=r"index 4 .* size 4\n  at .*test_local"):
        fs.run(fs.generate(5, lambda i: use(fs.local(4), i)), on=on)


def test_mistakes():
    with pytest.raises(fs.Unsupported, match="1024"):
        fs.generate(1, lambda i: fs.local((33, 32)))
    with pytest.raises(TypeError, match="constant"):
        fs.generate(3, lambda i: fs.local(i))
    with pytest.raises(TypeError, match="inside a scalar function"):
        fs.local(3)
