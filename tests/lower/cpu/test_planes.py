"""A short first axis whose items share their reads is computed all at once."""

import numpy as np

import fissile as fs


def butterflies(a, b):
    def item(k, i, j):
        return fs.where(k == 0, a[i, j] + b[i, j], a[i, j] - k * b[i, j]), a[i, j] > k

    return fs.generate((3, *a.shape), item)


def test_each_plane_gets_its_own_results(cpu):
    compiled = fs.jit(butterflies, on=cpu)
    for shape in (2, 37), (300, 501), (0, 40):
        a = np.random.default_rng(0).integers(0, 4, shape, np.int32)
        sums, flags = compiled(a, a + 1)
        np.testing.assert_array_equal(sums, [2 * a + 1, -np.ones_like(a), -a - 2])
        np.testing.assert_array_equal(flags, [a > 0, a > 1, a > 2])


def test_it_is_chosen_only_where_the_reads_are_shared():
    def unrolled(function):
        [kernel] = fs.explain(fs.jit(function, on="cpu"), np.ones((40, 40))).kernels
        return kernel.schedule.unrolled

    assert unrolled(lambda a: butterflies(a, a)) == "planes"
    assert unrolled(lambda a: fs.generate((3, 40), lambda k, j: a[k, j])) is None
