"""`scan`, in every mode and direction and along every axis."""

import itertools

import numpy as np
import pytest

import fissile as fs
from support.agreement import DTYPES, LENGTHS, agrees, assert_same, sample
from support.monoids import Line, Matrix, compose, each, layouts, lines, matrices, product, scanned

WAYS = list(itertools.product(("inclusive", "exclusive", "full"), (False, True)))
SEED = Line(3, -5)


def test_every_length_agrees_with_a_left_to_right_loop(on):
    seed = Matrix(*np.array([2, 1, 1, 1], np.int32))

    def function(m):
        return (
            (fs.scan(product, seed, m), fs.fold(product, seed, m)),
            (fs.scan(fs.add, 10, m.b), fs.fold(fs.add, 10, m.b)),
        )

    compiled, whole = fs.jit(function, on=on), matrices(1100)
    with np.errstate(over="ignore"):
        steps = itertools.accumulate(map(Matrix, *whole), product, initial=seed)
        totals = np.array(list(steps)).T
    sums = np.array(list(itertools.accumulate(whole.b, initial=np.int32(10))))
    # The interpreter has no blocks or lanes to go wrong, and takes far longer.
    for n in range(1101) if on != "reference" else (*range(40), 1023, 1100):
        (running, total), (running_sum, total_sum) = compiled(Matrix(*[a[:n] for a in whole]))
        assert np.array_equal(running, totals[:, 1 : n + 1]), n
        assert np.array_equal(running_sum, sums[1 : n + 1]), n
        assert (*total, total_sum) == (*totals[:, n], sums[n]), n


@pytest.mark.any_width
def test_every_mode_and_direction(on):
    def function(scan, x):
        unseeded = [scan(compose, None, x, reverse=reverse) for reverse in (False, True)]
        return unseeded + [scan(compose, SEED, x, mode=m, reverse=r) for m, r in WAYS]

    calls = [(lines(n),) for n in (0, 1, 2, 15, 16, 17, 64, 65, 8191, 8192, 8193, 70_001)]
    agrees(on, lambda fs, x: function(fs.scan, x), calls, expected=lambda x: function(scanned, x))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.any_width
def test_every_axis_with_a_seed_for_each_scan(on, axis):
    def function(scan, x, seeds):
        ways = [("inclusive", True), ("exclusive", False), ("full", True)]
        one = scan(compose, SEED, x, axis, "inclusive", axis == 0)
        return [one, *[scan(compose, seeds, x, axis, *way) for way in ways]]

    shapes = [(3, 4, 5), (0, 2, 3), (2, 0, 3), (2, 3, 0), (1, 1, 1), (5, 1, 70), (33, 40, 37)]
    shapes += [(2, 2, 20_000), (20_000, 2, 1)]
    calls = [(lines(s), lines(np.delete(s, axis), seed=5)) for s in shapes]
    agrees(
        on, lambda fs, *a: function(fs.scan, *a), calls, expected=lambda *a: function(scanned, *a)
    )


@pytest.mark.any_width
def test_strided_and_stretched_operands(on):
    def function(scan, x):
        return scan(compose, SEED, x, 0, reverse=True), scan(compose, SEED, x, 1, "exclusive")

    def expected(x):
        return function(scanned, Line(*np.broadcast_arrays(*x)))

    x = lines((37, 70))
    calls = [
        (Line(layouts(x.scale)[0], layouts(x.shift)[1]),),
        (Line(x.scale[:1], x.shift[:, :1]),),
    ]
    agrees(on, lambda fs, x: function(fs.scan, x), calls, expected=expected)


def test_every_type(on):
    dtypes = [*DTYPES, np.dtype(np.float16), np.dtype(np.complex64)]

    def function(fs, xs):
        return [fs.scan(fs.add, None, x, reverse=k % 2) for k, x in enumerate(xs)]

    def expected(xs):
        steps = [np.s_[:: -1 if k % 2 else 1] for k in range(len(xs))]
        return [np.add.accumulate(x[s], dtype=x.dtype)[s] for x, s in zip(xs, steps, strict=True)]

    def inputs(n):  # float16 holds whole numbers only up to 2048
        return [sample(min(n, 200) if t == np.float16 else n, t) for t in dtypes]

    agrees(on, function, [(inputs(n),) for n in (0, 1, 63, 129, 140_001)], expected=expected)


def test_extremes_and_signed_zeros_survive(on):
    def function(fs, x):
        return fs.scan(fs.maximum, None, x), fs.scan(fs.add, None, x * -0.0)

    calls = [(sample(n, np.float32) + 10,) for n in LENGTHS]
    calls.append((np.where(np.arange(99) == 40, np.nan, 1).astype(np.float32),))
    expected = lambda x: (np.maximum.accumulate(x), np.add.accumulate(x * -0.0))
    agrees(on, function, calls, expected=expected, signed_zeros=True)


@pytest.mark.any_width
def test_a_result_too_large_for_the_caches(on):
    x = sample(1_600_003 if on == "cpu" else 5, np.int64)
    calls = [(x[None, 1:],), (x[:-2].reshape(1, -1),), (x[:-3].reshape(2, -1)[:, 1:],)]
    agrees(on, lambda fs, x: fs.scan(fs.add, 0, x), calls, expected=lambda x: x.cumsum(1))


@pytest.mark.any_width
def test_the_function_sees_only_real_operands(on):
    def function(fs, table, x):
        def join(a, b):
            return table[a - 5, b - 5]

        return fs.scan(join, None, x), fs.scan(join, 6, x, 0, "full", True), fs.fold(join, 5, x)

    def expected(_, x):
        full = np.concatenate([x, np.full_like(x[:1], 6)])
        backwards = np.maximum.accumulate(full[::-1])[::-1]
        return np.maximum.accumulate(x, 1), backwards, x.max(1)

    table = np.maximum.outer(np.arange(5, 8), np.arange(5, 8))
    calls = [
        (table, 5 + (sample(s, int) > 7) * (sample(s, int, 1) % 3)) for s in ((3, 5), (2, 20_001))
    ]
    agrees(on, function, calls, expected=expected)


@pytest.mark.any_width
def test_a_failure_in_one_block_stops_those_that_wait_for_it(on):
    compiled = fs.jit(lambda x, at: fs.scan(fs.add, 0, x[at]), on=on)
    x, at = np.arange(3), np.ones(400_000, int)
    for place in (0, 123_456, -1):
        bad = at.copy()
        bad[place] = 7
        with pytest.raises(IndexError, match=r"index 7 .*\n  at .*test_scans\.py"):
            compiled(x, bad)
    assert_same(compiled(x, at), at.cumsum())


@pytest.mark.any_width
def test_only_some_fields_are_needed(on):
    def function(scan, x):
        return scan(compose, SEED, x).shift, scan(compose, SEED, x, 0).scale[-1]

    calls = [(lines(shape),) for shape in ((1, 1), (9, 50), (1, 40_000))]
    agrees(on, lambda fs, x: function(fs.scan, x), calls, expected=lambda x: function(scanned, x))


@pytest.mark.any_width
def test_a_scan_of_loop_state_may_reuse_its_memory(on):
    def function(fs, x, steps):
        return fs.for_loop(0, steps, lambda _, s: fs.scan(compose, SEED, s, mode="full"), x)

    def expected(x, steps):
        for _ in range(steps):
            x = scanned(compose, SEED, x, mode="full")
        return each(np.array, x)

    agrees(on, function, [(lines(n), k) for n in (0, 20_000) for k in (0, 3)], expected=expected)


@pytest.mark.parametrize(
    ("build", "error", "cause"),
    [
        (lambda x: fs.scan(fs.add, 0, x, mode="all"), ValueError, "'inclusive', 'exclusive'"),
        (lambda x: fs.scan(fs.add, None, x, mode="full"), ValueError, "give `init`"),
        (lambda x: fs.scan(fs.add, 0, x, axis=2), np.exceptions.AxisError, "axis 2"),
        (lambda x: fs.scan(fs.add, 0, x, axis=None), TypeError, "integer"),
        (lambda x: fs.scan(fs.add, x[0], x), ValueError, r"\(3,\) to shape \(2,\)"),
        (lambda x: fs.scan(compose, 0, Line(x, x)), TypeError, "structure"),
    ],
)
def test_bad_input(build, error, cause):
    with pytest.raises(error, match=rf"{cause}.*\n  at .*test_scans\.py"):
        build(np.ones((2, 3)))
