"""Collective operations inside scalar functions, on the arrays that those close over."""

import numpy as np
import pytest

import fissile as fs
from support.agreement import agrees, assert_same, sample
from support.monoids import Line, compose, lines, scanned

pytestmark = pytest.mark.any_width

SHAPES = [(1, 1), (3, 0), (5, 37), (700, 70), (2, 20_001)]


def rows_agree(on, function, expected, shapes=SHAPES):
    """`function(row, i)` in a scalar function gives what `expected(row, i)` does for each row."""

    def stacked(m):
        found = [expected(row, i) for i, row in enumerate(m)]
        return tuple(np.array(each) for each in zip(*found, strict=True))

    calls = [(sample(shape, np.int64),) for shape in shapes]
    whole = lambda fs, m: fs.generate(m.shape[0], lambda i: function(m[i], i))
    agrees(on, whole, calls, expected=stacked)


def test_scans(on):
    def function(row, i):
        ordered = fs.scan(compose, Line(1, i), Line(row * 2 + 1, row), mode="full", reverse=True)
        table = fs.scan(fs.add, 0, row[:3, None] * row[None, :20], axis=0)
        return ordered.shift, fs.scan(fs.add, i, row[i % 5 :], mode="full").max(), table

    def expected(row, i):
        ordered = scanned(compose, Line(1, i), Line(row * 2 + 1, row), mode="full", reverse=True)
        table = np.outer(row[:3], row[:20]).cumsum(0)
        return ordered.shift, np.cumsum([i, *row[i % 5 :]]).max(), table

    rows_agree(on, function, expected)


def test_filter_and_expand(on):
    def function(row, i):
        kept = fs.filter(lambda v: v > i % 9, row)
        spread = fs.expand(lambda v: v % 3, lambda v, k: v * k + i, kept)
        last = fs.cond(kept.size > 0, lambda: kept[-1], lambda: -1)
        return kept.size, last, fs.imap(lambda at, v: at[0] * v, spread).sum()

    def expected(row, i):
        kept = row[row > i % 9].tolist()
        spread = [v * k + i for v in kept for k in range(v % 3)]
        return len(kept), kept[-1] if kept else -1, sum(k * v for k, v in enumerate(spread))

    rows_agree(on, function, expected)


def test_permute_and_scatter(on):
    def function(row, i):
        bins = fs.generate(19, lambda k: i)
        return fs.permute(fs.add, bins, lambda j: row[j], row), fs.scatter(bins, row // 2, row)

    def expected(row, i):
        sums, last = np.full(19, i), np.full(19, i)
        np.add.at(sums, row, row)
        last[row // 2] = row
        return sums, last

    rows_agree(on, function, expected)


def test_segments_that_differ_for_each_element(on):
    def function(row, i):
        cut = fs.minimum(i, row.size)
        offsets = fs.generate(3, lambda k: fs.where(k == 1, cut, k // 2 * row.size))
        totals = fs.fold_segments(fs.add, i, row, offsets=offsets)
        return totals, fs.scan_segments(fs.add, 0, row, offsets=offsets)

    def expected(row, i):
        parts = row[:i], row[i:]
        return [i + p.sum() for p in parts], np.concatenate([p.cumsum() for p in parts])

    rows_agree(on, function, expected)


def test_a_stencil_in_a_loop_whose_state_is_an_array(on):
    def function(row, i):
        def step(_, now):
            return fs.stencil(lambda n: n[-1] - n[1], now, boundary=0)[1:]

        return (fs.for_loop(0, i % 4, step, row).sum(),)

    def expected(row, i):
        for _ in range(i % 4):
            row = (np.pad(row, 1)[:-2] - np.pad(row, 1)[2:])[1:]
        return (row.sum(),)

    rows_agree(on, function, expected)


def test_a_combining_function_and_a_predicate_may_fold(on):
    def function(fs, x, weights):
        def heavy(v):
            return fs.scan(fs.add, v, weights).max() > 5

        def add(a, b):
            return a + fs.generate(weights.size, lambda k: b * (k == 1)).sum()

        return fs.filter(heavy, x), fs.scan(add, 0, x), fs.permute(add, x[:19], lambda i: x[i], x)

    def expected(x, weights):
        bins = x[:19].copy()
        np.add.at(bins, x, x)
        return x[x + weights.cumsum().max() > 5], x.cumsum(), bins

    calls = [(sample(n, np.int64), np.array([1, 2, -4])) for n in (19, 20_001)]
    agrees(on, function, calls, expected=expected)


def test_what_is_the_same_for_every_element_is_still_right(on):
    def function(fs, x, at):
        return fs.map(lambda k: fs.scan(compose, None, x).shift[k] + x.shift[x.scale > 0][k], at)

    def expected(x, at):
        return scanned(compose, None, x).shift[at] + x.shift[x.scale > 0][at]

    agrees(on, function, [(lines(50), sample(70, np.int8))], expected=expected)


def test_checks_inside_a_branch_run_only_if_it_is_taken(on):
    def function(x, offsets, go):
        def folded():
            return fs.fold_segments(fs.add, 0, x, offsets=offsets).max()

        return fs.map(lambda flag: fs.cond(flag, folded, lambda: -1), go)

    compiled, x, go = fs.jit(function, on=on), np.arange(4), np.arange(70) == 50
    assert_same(compiled(x, np.array([0, 3, 4]), go), np.where(go, 3, -1))
    for bad in (np.array([0, 9, 4]), np.array([], int)):
        assert_same(compiled(x, bad, go & False), np.full(70, -1))
        with pytest.raises(ValueError, match=r"`offsets` .*\n  at .*test_nesting\.py"):
            compiled(x, bad, go)


def test_results_of_unequal_sizes_are_refused(on):
    with pytest.raises(ValueError, match=r"same shape for every element.*\n  at .*test_nesting"):
        fs.jit(lambda x: fs.map(lambda v: x[x > v], x), on=on)(np.arange(3))
