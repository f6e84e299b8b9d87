"""`filter`, and sizes that depend on the data."""

import numpy as np
import pytest

import fissile as fs
from support.agreement import DTYPES, LENGTHS, agrees, assert_same, sample
from support.monoids import Line, each, layouts, lines


def test_none_some_or_all_are_kept_in_order(on):
    def function(fs, x, floor):
        return fs.filter(lambda item: item[0] > floor, (x, fs.generate(x.shape, lambda i: i)))

    calls = [(sample(n, np.float32), floor) for n in LENGTHS for floor in (-10, 0, 8, 9)]
    calls += [(np.sort(sample(300_000, np.float32))[::step].copy(), 7) for step in (1, -1)]
    expected = lambda x, floor: (x[x > floor], np.flatnonzero(x > floor))
    agrees(on, function, calls, expected=expected)


def test_every_type(on):
    dtypes = [np.dtype(t) for t in ("?", "i1", "u2", "i4", "u8", "f2", "f8", "c8")]

    def function(fs, xs, whole):
        return [fs.filter(lambda v: v != 0, x) for x in xs], fs.filter(lambda r: r[0], whole)

    def expected(xs, whole):
        return [x[x != 0] for x in xs], [x[whole[0]] for x in whole]

    calls = [
        ([sample(n, t) for t in dtypes], [sample(n, t, 1) for t in DTYPES])
        for n in (0, 1, 63, 65, 200, 140_001)
    ]
    agrees(on, function, calls, expected=expected)


@pytest.mark.any_width
def test_any_rank_and_layout_is_read_in_row_major_order(on):
    def expected(x):
        x = Line(*np.broadcast_arrays(*x))
        return each(lambda a: a[x.scale > x.shift], x)

    x = lines((3, 50, 7))
    calls = [(lines(s),) for s in ((0, 2, 3), (2, 3, 0), (1, 1, 1), (300, 101, 3))]
    calls += [(Line(layouts(x.scale)[0], layouts(x.shift)[1]),), (Line(x.scale[:, :1], x.shift),)]
    function = lambda fs, x: fs.filter(lambda r: r.scale > r.shift, x)
    agrees(on, function, calls, expected=expected)
    assert_same(fs.run(fs.filter(lambda v: v > 0, 2.0), on=on), np.array([2.0]))


@pytest.mark.any_width
def test_a_result_too_large_for_the_caches(on):
    calls = [(sample(1_600_003 if on == "cpu" else 5), floor) for floor in (-9, 8)]
    function = lambda fs, x, floor: fs.filter(lambda v: v > floor, x)
    agrees(on, function, calls, expected=lambda x, floor: x[x > floor])


@pytest.mark.any_width
def test_the_size_is_a_value_like_any_other(on):
    def function(xp, x):
        high, low = x[x > 0], x[x < 0]
        return high.shape[0] + low.size, high[1:] - high[:-1], high[high > 5].sum(), low * high[:1]

    calls = [(np.append(sample(n), 1),) for n in (0, 70, 100_000)]
    agrees(on, function, calls)
    with pytest.raises(ValueError, match=r"shapes \(2,\) and \(3,\)\n  at .*test_filters"):
        fs.jit(lambda x: x[x > 0] + x[x < 0], on=on)(np.array([1, 2, -1, -2, -3]))


@pytest.mark.any_width
def test_loop_state_shrinks_and_grows(on):
    def primes(n):
        def sieve(state):
            k, left = state
            return k + 1, fs.filter(lambda v: (v == left[k]) | (v % left[k] != 0), left)

        start = 0, fs.generate(n - 2, lambda i: i + 2)
        return fs.while_loop(lambda s: s[1][s[0]] ** 2 < n, sieve, start)[1]

    def descendants(depth):
        def children(_, nodes):
            return fs.expand(lambda v: v % 3 + 1, lambda v, k: v * 2 + k, nodes)

        return fs.for_loop(0, depth, children, fs.use([1]))

    compiled = fs.jit(lambda n, depth: (primes(n), descendants(depth)), on=on)
    for n, depth in ((3, 0), (100, 3), (40_000, 14)):
        prime, nodes = np.arange(n) > 1, [1]
        for k in range(2, 200):
            prime[2 * k :: k] = False
        for _ in range(depth):
            nodes = [v * 2 + k for v in nodes for k in range(v % 3 + 1)]
        assert_same(compiled(n, depth), (np.flatnonzero(prime), np.array(nodes)))


@pytest.mark.any_width
def test_a_failure_in_one_block_stops_those_that_wait_for_it(on):
    compiled = fs.jit(lambda table, x: fs.filter(lambda v: table[v], x), on=on)
    table, x = np.array([False, True]), np.arange(400_000) % 2
    for place in (0, 123_456, -1):
        bad = x.copy()
        bad[place] = 2
        with pytest.raises(IndexError, match=r"index 2 .*\n  at .*test_filters\.py"):
            compiled(table, bad)
    assert_same(compiled(table, x), x[1::2])


def test_the_predicate_gives_one_truth():
    with pytest.raises(ValueError, match=r"ambiguous.*\n  at .*test_filters\.py"):
        fs.filter(lambda v: v > np.ones(2), np.ones(3))
