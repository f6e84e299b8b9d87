"""A sample of NumPy's notation on every back end. tests/library covers each function in depth."""

import numpy as np
import pytest

import fissile as fs
from support.agreement import agrees, assert_same, extremes, pairs, sample

SHAPES = [(1, 1), (1, 9), (9, 1), (5, 17), (67, 33), (3, 20_011)]
EMPTY = [(0, 3), (3, 0)]


def matrices(shapes, dtype=np.float32):
    return [(sample(shape, dtype),) for shape in shapes]


def test_creation(on):
    def made(xp, n, k):
        lines = xp.arange(n), xp.arange(n, k, -3), xp.arange(0, n, 0.7), xp.linspace(k, 1, n)
        return lines, xp.eye(n, 3, k), xp.triu(xp.full((n, 2), k), k), xp.zeros((2, n), xp.int8)

    agrees(on, made, [(0, 0), (1, -2), (9, 1), (1025, -1)])


def test_joins_read_nothing_outside_their_pieces(on):
    def joined(xp, x, y):
        rows, columns = xp.concat([x, y + 1, x]), xp.concat([x.T, y.T], axis=1)
        ends = xp.concat([[7], x.ravel(), [8, 9]])
        return rows, columns, ends, xp.stack([x, -x, x * x], -1), xp.stack([y, y])

    sizes = [(0, 0, 2), (0, 5, 1), (5, 0, 3), (2, 2, 0), (17, 1, 9), (3, 40_001, 5)]
    agrees(on, joined, [(sample((n, k), "i4"), sample((m, k), "i4", 1)) for n, m, k in sizes])


def test_rearrangements(on):
    def moved(xp, x):
        rolls = xp.roll(x, (1, -2), (0, 1)), xp.roll(x, x.shape[0] + 3)
        return rolls, xp.tile(x, (2, 3)), xp.repeat(x, 2, 1), x.T.reshape(-1), xp.diff(x, prepend=0)

    agrees(on, moved, matrices(SHAPES + EMPTY))


def test_sizes_that_depend_on_the_data(on):
    def found(xp, x):
        counts = abs(x[0]).astype(xp.int32) % 3
        return xp.nonzero(x), xp.repeat(x, counts, axis=1), tuple(xp.unique_all(x))

    agrees(on, found, matrices([*SHAPES, (3, 0)]))


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_the_first_extreme_along_each_axis(on, dtype):
    def found(xp, x):
        return x.argmax(), x.argmin(0), x.argmax(1)

    calls = matrices(SHAPES, dtype)
    if dtype == np.float32:
        calls += [(np.where(x == 3, np.nan, x),) for (x,) in calls]
        calls += [(np.full((2, 70), -np.inf, dtype),)]
    agrees(on, found, calls)


def test_the_first_nan_is_the_argmax(on):
    assert fs.run(fs.argmax([1, np.nan, 9, np.nan]), on=on) == 1


def test_running_sums_and_truths(on):
    def totals(xp, x):
        full = xp.cumulative_sum(x, axis=0, include_initial=True)
        return xp.cumsum(x > 0), full, (x > -9).all(1), (x > 8).any(0), xp.count_nonzero(x)

    agrees(on, totals, matrices(SHAPES + EMPTY))


def test_products(on):
    def products(xp, a, b):
        return a @ b, a[0] @ b[0], xp.vecdot(a, a), xp.tensordot(a, b, ([0, 2], [0, 1]))

    sizes = [(1, 1, 1, 1), (2, 3, 0, 2), (2, 0, 3, 2), (3, 17, 9, 33), (1, 70, 130, 50)]
    calls = [(sample((s, n, k), "f4"), sample((s, k, m), "f4", 1)) for s, n, k, m in sizes]
    agrees(on, products, calls)


def test_searches_and_takes(on):
    def found(xp, table, wanted):
        left, right = xp.searchsorted(table, wanted), xp.searchsorted(table, wanted, side="right")
        return left, right, xp.take_along_axis(wanted, wanted.argsort(stable=True), axis=0)

    tables = [np.sort(np.where(x == 9, np.nan, x)) for x in map(sample, (0, 1, 2, 7, 64, 1000))]
    agrees(on, found, [(table, np.append(sample(70, seed=1) / 2, np.nan)) for table in tables])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementwise_functions_on_extreme_values(on, dtype):
    def exact(xp, x, y):
        return xp.nextafter(x, y), xp.clip(x, y, 2), xp.round(x, 1)

    values = pairs(extremes(dtype), extremes(dtype))
    agrees(on, exact, [values])
    agrees(on, lambda xp, x, y: (xp.logaddexp(x, y), xp.logaddexp2(x, y)), [values], ulps=8)


def test_a_variance_is_accurate_on_every_axis(on):
    x = (1000 + np.random.default_rng(0).random((1 << 18, 3))).astype(np.float32)
    spreads = fs.jit(lambda x: (x.var(0), x.T.std(1, ddof=1), x.var()), on=on)(x)
    exact = x.astype(np.float64)
    for got, wanted in zip(spreads, (exact.var(0), exact.std(0, ddof=1), exact.var()), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=2e-6)


def test_the_notation_works_in_a_scalar_function(on):
    def row(x, i):
        ends = fs.concat([x[i, :2], fs.ones(1, x.dtype)])
        return x[i].argmax() + x[i] @ x[0] + ends.sum() + fs.searchsorted(fs.arange(5), i)

    x = sample((9, 4), np.int64)
    wanted = x.argmax(1) + x @ x[0] + x[:, :2].sum(1) + 1 + np.minimum(np.arange(9), 5)
    assert_same(fs.jit(lambda x: fs.generate(x.shape[0], lambda i: row(x, i)), on=on)(x), wanted)


@pytest.mark.slow
def test_positions_past_two_to_the_32_in_argmax():
    peak = lambda n, at: fs.argmax(fs.generate(n, lambda i: (i == at).astype(fs.uint8)))
    assert fs.jit(peak, on="cpu")(2**32 + 100, 2**32 + 7) == 2**32 + 7


@pytest.mark.slow
def test_positions_past_two_to_the_32_in_cumsum():
    def totals(n, at):
        marks = fs.generate(n, lambda i: ((i == 3) | (i == at)).astype(fs.uint8))
        running = fs.cumsum(marks, dtype=fs.uint8)
        return running[:5], running[at - 1 : at + 2], running[-1]

    found = fs.jit(totals, on="cpu")(2**32 + 100, 2**32 + 7)
    assert_same(found, (np.uint8([0, 0, 0, 1, 1]), np.uint8([1, 2, 2]), np.uint8(2)))


def test_an_index_into_an_axis_of_one_is_checked(on):
    column, index = np.ones((2, 1)), np.array([0, -3])
    for bad in (fs.take(column, index, axis=1), fs.backpermute(2, lambda i: (0, i), column)):
        with pytest.raises(IndexError, match="with size 1"):
            fs.run(bad, on=on)


def test_a_shift_by_the_whole_width(on):
    shifted = fs.jit(lambda x, n: (x << n, x >> n, x << 64, x >> 64), on=on)
    assert_same(shifted(np.array([1000, -1000]), 64), (np.array([0, 0]), np.array([0, -1])) * 2)
