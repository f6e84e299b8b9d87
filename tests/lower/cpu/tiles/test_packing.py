import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import Bounded, For
from fissile.schedule.cpu.packing import Packed
from support.plans import nodes, schedules


def whole(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).integers(0, 10, shape).astype(dtype)


def closest(points, centres):
    return ((points[:, None] - centres) ** 2).sum(axis=-1).min(axis=1, initial=10**6)


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.float64])
def test_points_are_packed_once_for_all_centres(dtype, cpu):
    assert isinstance(
        schedules(closest, whole(50, 20, dtype=dtype), whole(5, 20, dtype=dtype))[0], Packed
    )
    compiled = fs.jit(closest, on=cpu)
    for n, k, d in [(1, 5, 20), (0, 5, 20), (40, 0, 20), (40, 5, 0), (67, 3, 17), (99, 7, 300)]:
        points, centres = whole(n, d, dtype=dtype), whole(k, d, dtype=dtype) + 1
        np.testing.assert_array_equal(compiled(points, centres), closest(points, centres))


def by_tiles(a, b):
    def tile(i, j):
        total = fs.local((2, 3), a.dtype)
        for k in range(a.shape[1]):
            for row in range(2):
                for column in range(3):
                    total[row, column] += a[2 * i + row, k] * b[k, 3 * j + column]
        return total

    return fs.generate((len(a) // 2, b.shape[1] // 3), tile).swapaxes(1, 2)


def test_a_register_tile_is_summed_once_from_packed_strips():
    arguments = whole(20, 30), whole(30, 60)
    assert isinstance(schedules(by_tiles, *arguments)[0], Packed)
    [loop] = nodes(For, by_tiles, *arguments)
    assert len(loop.results) == 6
    assert len(nodes(Bounded, by_tiles, *arguments)) <= 2 + 3 + 1


def test_a_register_tile_at_any_size(cpu):
    compiled = fs.jit(by_tiles, on=cpu)
    for m, k, n in [(2, 5, 3), (20, 0, 60), (14, 33, 111), (8, 9000, 51)]:
        a, b = whole(m, k), whole(k, n)
        np.testing.assert_array_equal(compiled(a, b).reshape(m, n), a @ b)
    with pytest.raises(IndexError, match="index 29 is out of bounds for axis 0 with size 29"):
        compiled(whole(20, 30), whole(29, 60))
    assert compiled(whole(0, 30), whole(29, 60)).size == 0
