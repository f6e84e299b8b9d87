"""`cond`, `while_loop` and `for_loop`, on whole arrays and for each element."""

import sys

import numpy as np

import fissile as fs
from support.agreement import LENGTHS, agrees, assert_same, sample


def each(function, dtype=np.int64):
    """`function` on each item of its first argument, as a Python number."""
    return lambda x, *rest: np.array([function(item, *rest) for item in x.tolist()], dtype)


def test_nested_branches_for_each_element(on):
    def pick(v):
        odd = lambda: fs.cond(v > 0, lambda: v * 3, lambda: -v)
        return fs.cond(v % 2 == 0, lambda: v / 4, odd)

    calls = [(sample(n, np.int32),) for n in LENGTHS]
    calls += [(np.full(70, v, np.int32),) for v in (2, 3, -3)]
    expected = lambda x: np.where(x % 2 == 0, x / 4, np.where(x > 0, x * 3, -x))
    agrees(on, lambda fs, x: fs.map(pick, x), calls, expected=expected)


def test_a_guarded_read_is_not_made(on):
    def function(fs, x, n):
        return fs.generate(n, lambda i: fs.cond(i < x.shape[0], lambda: x[i], lambda: 0))

    calls = [(sample(m), n) for m in (0, 1, 9, 16) for n in (0, 5, 40)]
    agrees(on, function, calls, expected=lambda x, n: np.pad(x, (0, n))[:n])


def test_a_guarded_read_at_a_wild_index_is_not_made(on):
    def function(fs, at, x):
        return fs.map(lambda k: fs.cond((k >= 0) & (k < x.shape[0]), lambda: x[k], lambda: -1), at)

    at = np.tile([0, 2**62, 2, -(2**63), 3, -1, 2**32], 11)
    expected = each(lambda k, x: x[k] if 0 <= k < len(x) else -1, np.float64)
    agrees(on, function, [(at, sample(3)), (at, sample(0))], expected=expected)


def test_a_guarded_read_is_not_hoisted_though_it_is_invariant(on):
    def function(fs, flags, x, k):
        return fs.map(lambda flag: fs.cond(flag, lambda: x[k] + fs.max(x), lambda: 0.0), flags)

    calls = [(np.zeros(20, bool), sample(0), 5), (sample(20, bool), sample(9), 5)]
    expected = each(lambda flag, x, k: x[k] + x.max() if flag else 0, np.float64)
    agrees(on, function, calls, expected=expected)


def test_only_the_branch_taken_runs_on_arrays(on):
    agrees(
        on,
        lambda fs, p, x, y: fs.cond(p, lambda: x + y, lambda: x[1:] * 2),
        [
            (True, sample(4), sample(4)),
            (False, sample(4), sample(3)),
            (False, sample(0), sample(3)),
        ],
        expected=lambda p, x, y: x + y if p else x[1:] * 2,
    )


def test_a_branch_on_a_reduction(on):
    agrees(
        on,
        lambda fs, x: fs.cond(fs.sum(x) > 0, lambda: (x, 1), lambda: (-x, 0.5)),
        [(np.arange(5.0),), (-np.arange(50.0),)],
        expected=lambda x: (x, 1.0) if x.sum() > 0 else (-x, 0.5),
    )


def test_each_element_leaves_its_loop_in_its_own_time(on):
    def steps(n):
        step = lambda s: (fs.cond(s[0] % 2 == 0, lambda: s[0] // 2, lambda: 3 * s[0] + 1), s[1] + 1)
        return fs.while_loop(lambda s: s[0] > 1, step, (n, 0))[1]

    def plain(n):
        return 0 if n <= 1 else 1 + plain(3 * n + 1 if n % 2 else n // 2)

    calls = [(np.arange(n),) for n in (0, 1, 2, 17, 65, 1000)]
    agrees(on, lambda fs, x: fs.map(steps, x), calls, expected=each(plain))


def test_mandelbrot(on):
    def step(x, y, a, b):
        return x * x - y * y + a, 2 * x * y + b

    def escape(a, b):
        test = lambda s: (s[0] * s[0] + s[1] * s[1] <= 4) & (s[2] < 100)
        return fs.while_loop(test, lambda s: (*step(s[0], s[1], a, b), s[2] + 1), (0, 0, 0))[2]

    def expected(a, b):
        x = y = np.zeros_like(a + b)
        count, inside = np.zeros(x.shape, np.int64), True
        for _ in range(100):
            inside &= x * x + y * y <= 4
            count += inside
            x, y = step(x, y, a, b)
        return count

    grid = lambda n, m: (
        np.linspace(-2, 1, m, dtype="f4"),
        np.linspace(-1, 1, n, dtype="f4")[:, None],
    )
    calls = [grid(64, 64), grid(3, 131), grid(200, 7)]
    agrees(on, lambda fs, a, b: fs.map(escape, a, b), calls, expected=expected)


def test_an_element_that_has_left_its_loop_reads_nothing_more(on):
    def function(fs, starts, links):
        follow = lambda s: (links[s[0]], s[1] + 1)
        return fs.map(lambda k: fs.while_loop(lambda s: s[0] < 1000, follow, (k, 0))[1], starts)

    links = np.array([*range(1, 40), 2**50])
    calls = [(np.arange(40), links), (np.full(3, 1000), links[:0])]
    agrees(on, function, calls, expected=each(lambda k, links: max(len(links) - k, 0)))


def test_for_loops_with_bounds_for_each_element(on):
    def function(fs, x):
        def inner(i, total):
            return fs.for_loop(0, i, lambda j, t: (t * 3 + j) % 1009, total) + i

        return fs.map(lambda v: fs.for_loop(-v, v + 1, inner, 1), x)

    def plain(v):
        total = 1
        for i in range(-v, v + 1):
            for j in range(i):
                total = (total * 3 + j) % 1009
            total += i
        return total

    agrees(on, function, [(sample(n, np.int64),) for n in (0, 1, 100)], expected=each(plain))


def test_the_fields_of_a_state_change_together(on):
    def plain(n, a, b):
        for _ in range(n):
            a, b = b, a + b
        return a, b

    function = lambda fs, n, a, b: fs.for_loop(0, n, lambda i, s: (s[1], s[0] + s[1]), (a, b))
    for a, b in [(0, 1), (sample(37), sample(37, seed=1))]:
        agrees(on, function, [(n, a, b) for n in (-1, 0, 1, 2, 7)], expected=plain)


def test_a_loop_of_stencils(on):
    def function(fs, x, steps):
        relax = lambda i, y: fs.stencil(lambda n: (n[-1, 0] + n[0, 1]) / 2, y, boundary="wrap") + i
        return fs.for_loop(0, steps, relax, x)

    def plain(x, steps):
        for i in range(steps):
            x = (np.roll(x, 1, 0) + np.roll(x, -1, 1)) / 2 + i
        return x

    calls = [(sample(shape, np.float32), n) for shape in [(3, 5), (300, 301)] for n in (0, 1, 2, 5)]
    agrees(on, function, calls, expected=plain)


def test_the_extents_of_a_state_may_change(on):
    def function(fs, x):
        return fs.while_loop(lambda y: y.shape[0] > 2, lambda y: y[1:][::2] - y[:-1][::2], x)

    def plain(x):
        return plain(x[1:][::2] - x[:-1][::2]) if len(x) > 2 else x

    agrees(on, function, [(sample(n),) for n in (0, 2, 3, 100, 4097)], expected=plain)


def test_a_loop_until_an_array_converges(on):
    x = np.arange(50.0)
    test = lambda s: fs.max(s[0]) > 1
    result = fs.while_loop(test, lambda s: (s[0] / 2, s[1] + 1), (fs.use(x), 0))
    assert_same(fs.run(result, on=on), (x / 64, np.int64(6)))


def test_a_loop_that_never_runs_checks_nothing(on):
    agrees(
        on,
        lambda fs, x, n: fs.for_loop(0, n, lambda i, total: total + x[i] * x[2], 0),
        [(sample(0), 0), (sample(9), 9), (sample(2), -sys.maxsize)],
        expected=lambda x, n: np.float64(sum(x[i] * x[2] for i in range(n))),
    )


def test_a_branch_keeps_the_arrays_that_it_is_the_last_to_read(on):
    def function(xp, x, n):
        sums = xp.cumsum(x)
        if n == 1:
            return sums[::-1] * 2
        if n > 1:
            sums = x * 3 if n == 2 else sums
        return sums

    agrees(on, function, [(np.arange(99), n) for n in (1, 0, 3, 2, 1)])
