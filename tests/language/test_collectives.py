from typing import NamedTuple

import numpy as np
import pytest

import fissile as fs
from support.traced import call, compiled, same, value

M = np.arange(12, dtype=np.float32).reshape(3, 4)


class Pair(NamedTuple):
    low: object
    high: object


def test_indices_are_weak():
    same(value(fs.imap(lambda at, x: at[1] * x, M)), np.arange(4, dtype=np.float32) * M)
    same(value(fs.generate((2, 3), lambda i, j: i + j)), np.add.outer(range(2), range(3)))
    same(call(lambda x, s: fs.map(fs.multiply, x, s), M, 2.0), M * 2)


def test_records_go_in_and_come_out():
    got = value(fs.map(lambda p: {"span": p.high - p.low, "p": p}, Pair(M[0], M)))
    same(got["span"], M - M[0])
    same(got["p"].low, np.broadcast_to(M[0], M.shape))


def test_returned_arrays_become_trailing_axes():
    def f(m, width):
        return fs.generate(m.shape[0], lambda i: (m[i] * 2, m[i].sum(), m[0, i : i + width]))

    run = compiled(f, M, 2)
    doubled, sums, windows = run(M, 2)
    same(doubled, M * 2)
    same(sums, M.sum(1))
    same(windows, np.lib.stride_tricks.sliding_window_view(M[0], 2))
    assert run(M[:0], 2)[0].shape == (0, 4)
    with pytest.raises(ValueError, match=r"same shape for every element, not \(3,\) and \(2,\)"):
        run(M, 3)


def test_fold_keeps_order_and_uses_its_seed_once():
    def compose(f, g):
        return f[0] * g[0], f[1] * g[0] + g[1]

    assert value(fs.fold(compose, (2, 1), ([3, 5], [1, 2]))) == (30, 22)
    same(value(fs.fold(fs.add, 10, M, axis=0)), M.sum(0) + 10)
    same(value(fs.fold(fs.add, M[:, 0], M)), M.sum(1) + M[:, 0])
    assert value(fs.fold(lambda a, b: b, None, M.T, axis=None)) == 11
    assert value(fs.fold(fs.add, 1, fs.unit(2), axis=None)) == 3


def test_an_accumulator_takes_the_promoted_type():
    small = np.array([200, 100], np.uint8)
    assert fs.fold(fs.add, 0, M).dtype == np.float32
    assert fs.fold(fs.add, 0, small).dtype == np.uint8
    same(value(fs.fold(fs.add, np.int32(0), small)), np.int32(300))
    same(value(fs.fold(fs.hypot, 0, np.array([3, 4]))), np.float64(5))


def test_a_fold_without_a_seed_needs_items_only_if_it_has_results():
    run = compiled(lambda x: fs.fold(fs.add, None, x), M)
    assert run(M[:0, :0]).shape == (0,)
    with pytest.raises(ValueError, match="without a seed"):
        run(M[:, :0])


def test_reads_by_computed_index():
    indices = np.array([[-1, 0], [2, 2]], np.int8)
    same(value(fs.gather(M, indices, axis=1)), M.take(indices, 1))
    same(value(fs.gather(Pair(M, -M), [])).high, M[:0])
    same(value(fs.compute(fs.backpermute((4, 3), lambda i, j: (j, i), M))), M.T)
    with pytest.raises(IndexError, match="out of bounds for axis 0 with size 3"):
        value(fs.gather(M, np.array([2**64 - 1], np.uint64)))


@pytest.mark.parametrize(
    ("build", "error", "cause"),
    [
        (lambda: fs.generate(-1, abs), ValueError, "negative"),
        (lambda: call(lambda n: fs.generate(n, abs), -1), ValueError, "negative, but it is -1"),
        (lambda: fs.generate(2.0, abs), TypeError, "integer"),
        (lambda: fs.generate(2, lambda i: None), TypeError, "returned None"),
        (lambda: fs.generate(2, lambda i: "a"), TypeError, "str"),
        (lambda: fs.map(M, abs), TypeError, "expected an array"),
        (lambda: fs.map(3, M), TypeError, "expected a function"),
        (lambda: fs.fold(fs.add, 0, M, axis=2), np.exceptions.AxisError, "axis 2"),
        (lambda: fs.fold(fs.add, 0, (M, M)), TypeError, "structure"),
        (lambda: fs.fold(lambda a, b: (a, b), 0, M), TypeError, "structure"),
        (lambda: fs.fold(lambda a, b: a + M, 0, M), TypeError, "scalars"),
        (lambda: fs.fold(fs.add, M[0], M), ValueError, r"\(4,\) to shape \(3,\)"),
        (lambda: fs.backpermute(2, lambda i: i, M), IndexError, "2 axes"),
        (lambda: fs.gather(M, M), IndexError, "integers"),
        (lambda: fs.the(M), TypeError, "scalar"),
        (lambda: fs.constant(256, fs.uint8), OverflowError, "256"),
    ],
)
def test_bad_input(build, error, cause):
    with pytest.raises(error, match=cause) as caught:
        build()
    assert __file__ in str(caught.value)
