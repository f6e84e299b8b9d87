"""Tables of products, at sizes on both sides of those where they pay."""

import numpy as np
import pytest

import fissile as fs
from fissile.schedule.cpu.contraction import RegisterTiles
from support.plans import schedules


def whole(*shape):
    """Floats whose products and sums are exact."""
    return np.random.default_rng(sum(shape)).integers(-9, 10, shape).astype(np.float64)


def tiles(program, *args):
    return [each for each in schedules(program, *args) if isinstance(each, RegisterTiles)]


def upper(a, b, count):
    out = np.zeros((a.shape[1], b.shape[1]))
    for i in range(count):
        out[i, i + 1 :] = a[:, i] @ b[:, i + 1 :]
    return out


def lower(a, b, count):
    out = np.zeros((a.shape[1], b.shape[1]))
    for i in range(count):
        out[i, : i + 1] = b[:, : i + 1].T @ a[:, i] + out[i - 1, 0]
    return out


@pytest.mark.parametrize("program", [upper, lower])
def test_a_triangle_of_rows_is_one_product(program):
    compiled = fs.jit(program, on="cpu")
    for depth, height, width, count in [(600, 101, 133, 101), (40, 70, 45, 44), (0, 40, 40, 40)]:
        for steps in (count, 3, 0):
            a, b = whole(depth, height), whole(depth, width)
            np.testing.assert_array_equal(compiled(a, b, steps), program(a, b, steps))
    with pytest.raises(IndexError):
        compiled(whole(40, 50), whole(40, 60), 51)
    with pytest.raises(ValueError):
        compiled(whole(4000, 50), whole(40, 60), 50)
    found = tiles(program, a, b, count)
    assert found and all(bool(each.region) == (program is upper) for each in found)


def test_rows_of_an_array_that_the_loop_writes_are_not_tabulated():
    def program(a):
        for i in range(a.shape[1] - 1):
            a[0, i + 1 :] = a[:, i] @ a[:, i + 1 :] % 7

    ours, right = whole(40, 40), whole(40, 40)
    fs.jit(program, on="cpu")(ours)
    program(right)
    np.testing.assert_array_equal(ours, right)


def test_a_symmetric_product_computes_one_triangle():
    def program(a):
        return a.T @ a + a[0]

    compiled = fs.jit(program, on="cpu")
    for shape in [(600, 203), (192, 192), (5, 300), (300, 5)]:
        np.testing.assert_array_equal(compiled(whole(*shape)), program(whole(*shape)))
    assert sorted(bool(each.region) for each in tiles(program, whole(9, 9))) == [False, True]
    assert not any(each.region for each in tiles(lambda a: a @ a, whole(9, 9)))


@pytest.mark.parametrize("triangle", [np.triu, np.tril])
def test_tiles_outside_a_triangle_take_no_steps(triangle):
    def program(a, b):
        return triangle(a @ b, 3)

    a, b = whole(101, 70), whole(70, 133)
    np.testing.assert_array_equal(fs.jit(program, on="cpu")(a, b), program(a, b))
    assert [bool(each.region) for each in tiles(program, a, b)] == [True]
