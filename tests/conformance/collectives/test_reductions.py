"""`fold`, and the reductions written with it."""

import functools
import itertools
import math
from operator import add

import numpy as np
import pytest

import fissile as fs
from support.agreement import DTYPES, FLOATS, LENGTHS, agrees, assert_same, extremes, sample


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_sum_min_and_max_of_every_type(on, dtype):
    calls = [(sample(n, dtype, seed=n),) for n in LENGTHS[1:]]
    if dtype.kind != "f":
        calls.append((np.tile(extremes(dtype), 9),))
    agrees(on, lambda xp, x: (xp.sum(x), xp.min(x), xp.max(x)), calls)


def test_each_axis_of_a_matrix(on):
    def function(xp, x):
        return [(xp.sum(x, axis=axis), x.max(axis=axis)) for axis in (0, 1, None)]

    shapes = [*itertools.product([1, 2, 17, 70], repeat=2), (3, 70_001), (70_001, 3), (515, 513)]
    agrees(on, function, [(sample(shape, np.float32),) for shape in shapes])


def test_sums_of_empty_shapes(on):
    function = lambda xp, x: [xp.sum(x, axis=axis) for axis in (0, 1, None)]
    agrees(on, function, [(sample(shape),) for shape in [(0, 1), (3, 0), (0, 0), (0, 40)]])


def test_the_maximum_of_no_rows_is_empty(on):
    agrees(on, lambda xp, x: xp.max(x, axis=1), [(sample((0, 3)),), (sample((2, 3)),)])


@pytest.mark.parametrize("axis", [0, 2, -1, (0, 2), (1, 2, 3), ()], ids=str)
def test_axes_of_a_rank_four_array(on, axis):
    function = lambda xp, x: (xp.sum(x, axis=axis), xp.min(x, axis=axis, keepdims=True))
    shapes = [(1, 1, 1, 1), (2, 3, 4, 5), (3, 1, 18, 35)]
    agrees(on, function, [(sample(shape, np.int32),) for shape in shapes])


def test_reductions_of_a_zero_dimensional_array(on):
    agrees(on, lambda xp, x: (xp.sum(x), xp.max(x)), [(np.array(3, np.int8),)])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_extremes_see_nans_and_one_signed_data(on, dtype):
    calls = [(np.array([1, np.nan, 2], dtype),), (np.full(5, -np.inf, dtype),)]
    calls += [(sign * np.arange(3, n, dtype=dtype),) for sign in (1, -1) for n in (4, 12, 99)]
    for n in (9, 100, 200_001):
        calls += [
            (np.where(np.arange(n) == k, np.nan, sample(n, dtype)),) for k in (0, n // 2, n - 1)
        ]
    agrees(on, lambda xp, x: (xp.max(x), xp.min(x)), calls)


def test_float_sums_are_accurate_on_every_axis(on):
    x = np.full((1_000_000, 2), 1 / 255, np.float32)
    sums = fs.jit(lambda x, y, z: (fs.sum(x, axis=0), fs.sum(y, axis=1), fs.sum(z)), on=on)
    for result in sums(x, x.T.copy(), x[:, 0].copy()):
        assert result.dtype == np.float32
        np.testing.assert_allclose(result, 1e6 * float(x[0, 0]), rtol=1e-6)


def test_a_dot_product_is_accurate_and_repeatable(on):
    x, y = np.random.default_rng(0).random((2, 1_000_003))
    dot = fs.jit(lambda x, y: fs.sum(x * y), on=on)
    shifted = np.concatenate([[0], x])[1:]
    assert dot(x, y) == dot(x, y) == dot(shifted, y)
    assert dot(x, y) == pytest.approx(math.fsum(x * y), rel=2e-15)


def test_a_fold_of_a_generated_constant(on):
    result = fs.run(fs.fold(add, 0, fs.generate(10, lambda i: 3.3)), on=on)
    assert_same(result, np.float64(33.0), ulps=2)


@pytest.mark.parametrize("commutative", [False, True])
def test_the_seed_counts_once(on, commutative):
    agrees(
        on,
        lambda fs, x, seed: [fs.fold(add, seed, x, axis, commutative) for axis in (0, 1, None)],
        [(sample(shape, np.int64), 10) for shape in [(0, 2), (1, 2), (33, 65), (2, 150_001)]],
        expected=lambda x, seed: [x.sum(axis) + seed for axis in (0, 1, None)],
    )


def test_the_accumulator_takes_the_common_type(on):
    agrees(
        on,
        lambda fs, x: [fs.fold(add, seed, x) for seed in (0, 0.5, np.int32(1), None)],
        [(np.full(100, 100, np.uint8),)],
        expected=lambda x: [np.uint8(16), np.float64(10_000.5), np.int32(10_001), np.uint8(16)],
    )


def product(p, q):
    """The product of two 2 by 2 matrices, each a tuple in row-major order."""
    (a, b, c, d), (e, f, g, h) = p, q
    return a * e + b * g, a * f + b * h, c * e + d * g, c * f + d * h


def matrices(shape):
    """Matrices of determinant 1, so that no product of them wraps to zero."""
    b, c = sample(shape, np.int64, 1), sample(shape, np.int64, 2)
    return 1 + b * c, b, c, np.ones(shape, np.int64)


def test_operands_keep_their_order_at_every_length(on):
    fields, seed = matrices(100_003), (1, 2, 3, 7)
    wrapped = lambda p, q: tuple((v + 2**63) % 2**64 - 2**63 for v in product(p, q))
    prefixes = list(itertools.accumulate(zip(*[f.tolist() for f in fields]), wrapped, initial=seed))
    fold = fs.jit(lambda x: fs.fold(product, seed, x), on=on)
    for n in [*range(1101), 100_003]:
        assert fold(tuple(field[:n] for field in fields)) == prefixes[n], n


@pytest.mark.parametrize("axis", [0, 1, None])
def test_operands_keep_their_order_along_any_axis(on, axis):
    def expected(*fields):
        lines = [f.reshape(-1, 1) if axis is None else np.moveaxis(f, axis, 0) for f in fields]
        result = functools.reduce(product, zip(*lines))
        return tuple(field[0] for field in result) if axis is None else result

    calls = [matrices(shape) for shape in [(1, 1), (3, 70), (70, 3), (37, 41)]]
    calls.append([np.asfortranarray(field) for field in calls[-1]])
    agrees(on, lambda fs, *x: fs.fold(product, None, x, axis=axis), calls, expected=expected)


def first_largest(a, b):
    later = (b[0] > a[0]) | ((b[0] != b[0]) & (a[0] == a[0]))
    return fs.where(later, b[0], a[0]), fs.where(later, b[1], a[1])


def test_a_fold_of_records_finds_the_first_largest(on):
    agrees(
        on,
        lambda fs, x: fs.fold(first_largest, None, fs.imap(lambda at, v: (v, at[0]), x)),
        [(np.array([1, np.nan, 9, np.nan], np.float32),)]
        + [(sample(n, np.float32, n),) for n in LENGTHS[1:]],
        expected=lambda x: (x.max(), x.argmax()),
    )


def test_reductions_feed_maps_and_other_reductions(on):
    def function(xp, x):
        shifted = x - xp.max(x, axis=1, keepdims=True)
        return shifted * xp.sum(shifted, axis=1)[:, None], xp.max(xp.sum(x, axis=0)) - xp.min(x)

    agrees(on, function, [(sample(shape),) for shape in [(1, 1), (5, 3), (19, 130), (600, 300)]])


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_folds_over_broadcast_operands(on, dtype):
    def function(xp, a, b):
        return xp.sum(a[:, :, None] * b, axis=1), xp.min(a[:, :, None] + b, axis=1)

    sizes = [(1, 1, 1), (3, 5, 2), (17, 33, 65), (70, 80, 90)]
    agrees(on, function, [(sample((n, k), dtype), sample((k, m), dtype, 1)) for n, k, m in sizes])


@pytest.mark.parametrize("shape", [(100_003,), (70, 50), (3, 9001)])
def test_positions_of_extremes_when_all_items_tie_with_the_worst_value(on, shape):
    def positions(x):
        return [fs.argmin(x), fs.argmin(x, axis=0), fs.argmax(-x, axis=-1)]

    if on == "reference":
        shape = tuple(min(extent, 50) for extent in shape)
    x, compiled = np.full(shape, np.inf, np.float32), fs.jit(positions, on=on)
    for place, value in [(0, np.inf), (-7, 1), (-9, 1), (-2, np.nan), (-3, np.nan)]:
        x.flat[place] = value
        for found, axis in zip(compiled(x), (None, 0, -1)):
            np.testing.assert_array_equal(found, np.argmin(x, axis=axis))
