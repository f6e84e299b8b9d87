"""`permute` and `scatter`."""

import numpy as np
import pytest

import fissile as fs
from support.agreement import DTYPES, agrees, assert_same, sample
from support.monoids import Line, each, layouts, lines

#: Items and bins: few, enough for a private copy for each thread, and for a range for each.
SIZES = [(0, 0), (0, 3), (1, 1), (17, 5), (65, 70), (200_003, 1), (200_003, 300), (150_001, 70_001)]


def places(items, bins, seed=0):
    return np.random.default_rng(seed).integers(-bins, max(bins, 1), items)


def combined(ufunc, defaults, at, values):
    result = defaults.copy()
    ufunc.at(result, at, values)
    return result


def assigned(defaults, at, values):
    result = defaults.copy()
    result[at] = values
    return result


def test_no_item_is_lost_however_many_share_a_bin(on):
    def function(fs, bins, at, x):
        def unless_small(i):
            return fs.cond(x[i] > 2, lambda: at[i], lambda: fs.DROP)

        return (
            fs.permute(fs.add, bins, lambda i: at[i], x),
            fs.permute(fs.maximum, bins, unless_small, x),
            fs.permute(lambda a, b: a + b + a * b, bins, lambda i: at[i], 2 * x),
        )

    def expected(bins, at, x):
        return (
            combined(np.add, bins, at, x),
            combined(np.maximum, bins, at[x > 2], x[x > 2]),
            combined(np.multiply, bins + 1, at, 2 * x + 1) - 1,
        )

    calls = [(sample(m, np.int32, 1), places(n, m), sample(n, np.int32)) for n, m in SIZES]
    agrees(on, function, calls, expected=expected)


@pytest.mark.any_width
def test_every_type(on):
    dtypes = [*DTYPES, np.dtype(np.float16), np.dtype(np.complex128)]

    def function(fs, bins, at, xs):
        return [fs.permute(fs.add, b, lambda i: at[i], x) for b, x in zip(bins, xs, strict=True)]

    def expected(bins, at, xs):
        return [combined(np.add, b, at, x) for b, x in zip(bins, xs, strict=True)]

    calls = [
        ([sample(m, t) for t in dtypes], places(n, m), [sample(n, t, 1) for t in dtypes])
        for n, m in ((70, 9), (60_001, 201))
    ]
    agrees(on, function, calls, expected=expected)


@pytest.mark.any_width
def test_records_combine_as_a_whole(on):
    def least(new, old):
        ahead = (new.scale < old.scale) | ((new.scale == old.scale) & (new.shift < old.shift))
        return fs.where(ahead, new, old)

    def expected(bins, at, x):
        keys = [r.scale * 100 + r.shift + 50 for r in (bins, x)]
        best = combined(np.minimum, keys[0], at, keys[1])
        return Line(best // 100, best % 100 - 50)

    calls = [(lines(m, 3), places(n, m), lines(n)) for n, m in SIZES]
    function = lambda fs, bins, at, x: fs.permute(least, bins, lambda i: at[i], x)
    agrees(on, function, calls, expected=expected)


@pytest.mark.any_width
def test_targets_of_any_rank(on):
    def function(fs, grid, at, x):
        return (
            fs.permute(fs.add, grid, lambda i, j: (at[i], j), x),
            fs.permute(fs.add, grid, lambda i, j: (at[i], j // 3), x),
            fs.permute(fs.add, grid[0], lambda i, j: (i + j) % x.shape[1], x),
            fs.permute(fs.add, grid, lambda: (0, 0), 5),
        )

    def expected(grid, at, x):
        i, j = np.indices(x.shape)
        return (
            combined(np.add, grid, (at[i], j), x),
            combined(np.add, grid, (at[i], j // 3), x),
            combined(np.add, grid[0], (i + j) % x.shape[1], x),
            combined(np.add, grid, (0, 0), 5),
        )

    sizes = [(0, 1, 1), (9, 4, 1), (50, 7, 37), (9000, 5, 19), (3, 2, 40_000), (2000, 1000, 67)]
    calls = [(sample((m, k)), places(n, m), sample((n, k), seed=1)) for n, m, k in sizes]
    calls.append((layouts(calls[2][0])[0], calls[2][1], layouts(calls[2][2])[1]))
    agrees(on, function, calls, expected=expected)


def test_the_last_whole_record_wins(on):
    def function(fs, bins, at, x, once):
        first = each(lambda a: a[: once.shape[0]], x)
        return fs.scatter(bins, at, x), fs.scatter(bins, once, first, unique=True)

    def expected(bins, at, x, once):
        return (
            each(lambda b, v: assigned(b, at, v), bins, x),
            each(lambda b, v: assigned(b, once, v[: len(once)]), bins, x),
        )

    calls = [
        (
            Line(sample(m, np.int8), sample(m)),
            places(n, m),
            Line(sample(n, np.int8), np.arange(n, dtype=float)),
            np.random.default_rng(0).permutation(m)[:n],
        )
        for n, m in SIZES
    ]
    agrees(on, function, calls, expected=expected)


@pytest.mark.any_width
def test_scatter_writes_rows_broadcasts_and_drops(on):
    def function(fs, grid, rows, columns, x):
        some = fs.where(rows > 0, rows, fs.DROP)
        return (
            fs.scatter(grid, rows, x),
            fs.scatter(grid, (rows[:, None], columns), 7),
            fs.scatter(grid, some, x[:, :1]),
        )

    def expected(grid, rows, columns, x):
        return (
            assigned(grid, rows, x),
            assigned(grid, (rows[:, None], columns), 7),
            assigned(grid, rows[rows > 0], x[rows > 0, :1]),
        )

    sizes = [(0, 2, 3), (1, 1, 1), (40, 6, 35), (3000, 2000, 41), (5, 2, 40_000)]
    calls = [
        (sample((m, k)), places(n, m), places(4, k), sample((n, k), seed=1)) for n, m, k in sizes
    ]
    agrees(on, function, calls, expected=expected)


@pytest.mark.any_width
def test_the_function_reads_the_array_as_it_was(on):
    def function(fs, x, steps):
        def step(_, now):
            turned = fs.permute(fs.add, now, lambda i: now[i] % now.shape[0], now)
            return fs.scatter(turned, fs.generate(now.shape, lambda i: -1 - i), turned, unique=True)

        return fs.for_loop(0, steps, step, x + 1)

    def expected(x, steps):
        now = x + 1
        for _ in range(steps):
            now = combined(np.add, now, now % len(now), now)[::-1]
        return now

    agrees(on, function, [(places(n, n), 3) for n in (1, 70, 100_001)], expected=expected)


@pytest.mark.any_width
def test_only_indices_that_are_used_are_checked(on):
    def counts(bins, at, used):
        index = lambda i: fs.cond(used[i], lambda: at[i], lambda: fs.DROP)
        return fs.permute(fs.add, bins, index, fs.generate(at.shape, lambda i: 1))

    counted, written = fs.jit(counts, on=on), fs.jit(lambda b, at: fs.scatter(b, at, 1), on=on)
    for n, m in ((9, 4), (200_000, 4), (200_000, 70_000)):
        bins, at = np.zeros(m, int), places(n, m)
        at[n // 2] = -m - 1
        assert_same(counted(bins, at, at >= 0), np.bincount(at[at >= 0], minlength=m))
        for call, args in ((counted, (at < m,)), (written, ())):
            with pytest.raises(IndexError, match=rf"index {-m - 1} .* {m}\n  at .*test_permutes"):
                call(bins, at, *args)
        assert not bins.any()
    assert_same(counted(bins[:0], at, at > m), bins[:0])


@pytest.mark.parametrize(
    ("build", "error", "cause"),
    [
        (lambda x: fs.permute(fs.add, 0, lambda i: i, x), ValueError, "at least one axis"),
        (lambda x: fs.permute(fs.add, x, lambda i: (i, i), x), IndexError, "gave 2 indices"),
        (lambda x: fs.permute(fs.add, x, lambda i: i / 2, x), IndexError, "integer"),
        (lambda x: fs.permute(fs.add, x, lambda i: None, x), IndexError, "integer, not None"),
        (lambda x: fs.permute(fs.add, (x, x), lambda i: i, x), TypeError, "structure"),
        (lambda x: fs.scatter(x, x, 1), IndexError, "integers, not float64"),
        (lambda x: fs.scatter(x, ([0], [0]), 1), IndexError, "2 indices"),
        (lambda x: fs.scatter(x, [0, 1], x), ValueError, r"\(4,\) to shape \(2,\)"),
    ],
)
def test_bad_input(build, error, cause):
    with pytest.raises(error, match=rf"{cause}.*\n  at .*test_permutes\.py"):
        build(np.ones(4))
