"""`generate`, `map`, `imap`, `backpermute` and `gather`, and reads inside scalar functions."""

import numpy as np
import pytest

import fissile as fs
from support.agreement import LENGTHS, agrees, assert_same, sample


def digits(*indices):
    return sum(index * 100**place for place, index in enumerate(indices)) + 7


@pytest.mark.parametrize("rank", range(5))
def test_generate_passes_each_index(on, rank):
    shapes = [(1, 1, 1, 1), (2, 0, 3, 1), (0, 2, 1, 1), (3, 4, 5, 19), (35, 3, 1, 2)]
    agrees(
        on,
        lambda fs, *shape: fs.generate(shape, digits),
        [shape[:rank] for shape in shapes],
        expected=lambda *shape: np.int64(digits(*np.indices(shape))),
    )


def test_imap_passes_the_index_first(on):
    agrees(
        on,
        lambda fs, x, y: fs.imap(lambda at, a, b: digits(*at) * a + b, x, y),
        [(sample((4, 21)), sample(21)), (sample((4, 1)), sample(21))],
        expected=lambda x, y: digits(*np.indices((4, 21))) * x + y,
    )


def test_indices_are_64_bits_wide(on):
    far = lambda fs, n: fs.generate(40, lambda i: ((n + i) * 3 // 7, (n + i) % 1000, i * n))
    i = np.arange(40)
    expected = lambda n: ((n + i) * 3 // 7, (n + i) % 1000, i * n)
    agrees(on, far, [(2**31 - 20,), (2**32 - 20,), (-(2**40),), (2**57 - 20,)], expected=expected)


def test_backpermute(on):
    def function(fs, x):
        n, m = x.shape
        return (
            fs.backpermute((m, n), lambda i, j: (j, i), x),
            fs.backpermute(x.shape, lambda i, j: (-1 - i, (j + 3) % m), x),
            fs.backpermute((n,), lambda i: (i, i % m), x),
        )

    def expected(x):
        rows = np.arange(len(x))
        return x.T, np.roll(x[::-1], -3, axis=1), x[rows, rows % x.shape[1]]

    shapes = [(0, 2), (1, 1), (5, 37), (37, 5), (400, 333)]
    agrees(on, function, [(sample(shape, np.float32),) for shape in shapes], expected=expected)


@pytest.mark.parametrize(
    ("dtype", "index"),
    [
        ("bool", "int64"),
        ("uint8", "uint8"),
        ("int16", "int8"),
        ("float32", "int32"),
        ("float64", "uint64"),
    ],
)
def test_gather_at_every_length(on, dtype, index):
    calls = [(sample(10, dtype), sample(n, index, 1)) for n in LENGTHS]
    calls.append((sample(0, dtype), sample(0, index)))
    agrees(on, lambda fs, x, at: fs.gather(x, at), calls, expected=np.take)


def test_gather_along_each_axis(on):
    agrees(
        on,
        lambda fs, x, at: [fs.gather(x + 1, at, axis=axis) for axis in (0, 1, -1)],
        [(sample((10, 11, 12)), sample(shape, np.int32)) for shape in [(2, 19), (0, 1)]],
        expected=lambda x, at: [np.take(x + 1, at, axis) for axis in (0, 1, -1)],
    )


def test_a_scalar_function_reads_the_arrays_that_it_closes_over(on):
    def function(fs, table, x, scale):
        doubled = table * 2
        return fs.map(lambda k: doubled[k] * scale + table[table[k]] + table[-1], x)

    agrees(
        on,
        function,
        [(sample(10, np.int64), sample(n, np.int32, 1), 3) for n in (0, 1, 37, 100_001)],
        expected=lambda table, x, scale: table[x] * 2 * scale + table[table[x]] + table[-1],
    )


def test_a_scalar_function_reduces_rows_and_slices(on):
    def function(fs, x, v):
        return fs.generate(
            x.shape[0], lambda i: (fs.sum(x[i] * v), fs.sum(v[:i]), fs.max(x[i, :3]))
        )

    def expected(x, v):
        return x @ v, np.array([v[:i].sum() for i in range(len(x))], v.dtype), x[:, :3].max(axis=1)

    calls = [(sample((n, m)), sample(m, seed=1)) for n, m in [(0, 3), (1, 1), (37, 21), (300, 500)]]
    agrees(on, function, calls, expected=expected)


def test_folds_nest_with_a_length_for_each_element(on):
    def function(fs, counts):
        inner = lambda k: fs.sum(fs.generate(k, lambda j: j * k))
        return fs.map(lambda n: fs.sum(fs.generate(n, inner)), counts)

    def expected(counts):
        return np.array([sum(j * k for k in range(n) for j in range(k)) for n in counts.tolist()])

    agrees(on, function, [(np.abs(sample(n, np.int64)),) for n in (1, 70)], expected=expected)


def test_an_array_from_a_scalar_function_becomes_trailing_axes(on):
    agrees(
        on,
        lambda fs, x, v: fs.map(lambda a: v * a, x),
        [(sample(shape), sample(m)) for shape, m in [((2, 9), 5), ((0, 1), 2), ((1, 1), 0)]],
        expected=np.multiply.outer,
    )


def test_compute_changes_no_value(on):
    x = sample((3, 21))
    stored = fs.compute(fs.use(x) * 2)
    results = fs.run((stored, stored[::-1] + stored, fs.compute(fs.sum(stored))), on=on)
    assert_same(results, (x * 2, (x[::-1] + x) * 2, x.sum() * 2))
