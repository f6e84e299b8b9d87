"""Programs on which the fuzzer has found a bug, as its shrinker printed them."""

import numpy as np

from fuzz.cases import Case
from fuzz.checking import check
from fuzz.runner import Runner


def test_signed_and_unsigned_casts_of_one_value_stay_apart(on):
    def f(xp, x):
        signed, unsigned = xp.astype(x, np.int8), xp.astype(x, np.uint8)
        return (xp.astype(signed, np.int32) * 1000 + xp.astype(unsigned, np.int32),)

    check(f, on, {"x": "data((n,), 'i4')"}, [(70, 0, 0, "small")])


def test_a_scan_whose_items_cannot_run_in_lanes(on):
    def f(xp, x, offsets):
        return (xp.scan(xp.add, 0, xp.fold_segments(xp.add, 3, x, offsets), 0, "full", True),)

    check(f, on, {"x": "data((n,), 'f4')", "offsets": "offsets(n)"}, [(70, 0, 0, "small")])


def test_a_loop_after_a_long_fold_of_each_item(on):
    def f(xp, x, starts):
        def step(least, start):
            last = 3
            for _ in range(start, 0, 2):
                last = least
            return start + last

        return (xp.map(step, xp.min(x, axis=0), starts),)

    recipes = {"x": "data((n, m), 'i8')", "starts": "data((m,), 'i4')"}
    check(f, on, recipes, [(3, 3, 0, "small"), (600, 3, 0, "small")])


def test_an_unused_loop_beside_a_loop_of_writes(on):
    def f(xp, x, steps):
        for i in range(x.shape[0], 0, -1):
            for j in range(i + 1, x.shape[1] - 1):
                x[i + 1, -1] = x[i, j] // 2
        unused = x
        for _ in range(steps):
            unused = xp.roll(unused, (1, -1), (0, 1)) + xp.roll(x, (0, -1), (0, 1))
        return (x,)

    check(f, on, {"x": "data((m, k), 'f8')", "steps": "3"}, [(2, 2, 2, "small")])


def test_a_strided_fold_that_needs_one_down_columns(on):
    def f(xp, x, y):
        return (xp.max(y + xp.sum(x, axis=0, keepdims=True), axis=0),)

    recipes = {"x": "data((n, m), 'u1')", "y": "data((k, m), 'u1', 'strided')"}
    check(f, on, recipes, [(3, 3, 1, "small"), (70, 90, 40, "small")])


def test_two_lanes_far_apart_read_nothing_past_the_second(tmp_path):
    source = "def f(xp, x, y):\n    return (xp.sum(x[..., None, :] + y.T, axis=-1),)\n"
    recipes = {"x": "data((k, n, m), 'f4')", "y": "data((m, m), 'i8')"}
    with Runner(tmp_path, hurried=True) as run:  # the optimiser would shorten the read
        verdict = run(Case(source, recipes, [(31, 4, 15, "small")], "cpu-sse2"))
    assert verdict.kind == "passed", verdict.details


def test_a_loop_with_a_check_under_a_new_axis(on):
    def f(xp, x, table):
        def walk(b):
            c = 0
            for k in range(b % 5):
                b, c = int(table[k % len(table)] % 9), b
            return b + c

        return (xp.astype(xp.map(walk, x), np.int64)[None, :] + 1,)

    check(f, on, {"x": "data((n,), 'i4')", "table": "data((m,), 'i4')"}, [(70, 9, 2, "small")])


def test_a_checked_fold_is_computed_ahead(on):
    def f(xp, a, b, v, d):
        for i in range(len(a)):
            for j in xp.prange(d, len(a)):
                x8 = b[i, j] + a[i, j]
                for k in range(len(a)):
                    x8 += a[j, k] + 2 * k
                v[j] = a[i].min()
        return (k,)

    check(
        f,
        on,
        {"a": "data((n, m), 'i4')", "b": "data((n, m), 'i4')", "v": "data((n,), 'i4')", "d": "k"},
        [(3, 9, 2, "small")],
    )


def test_a_checked_loop_comes_before_its_followers(on):
    def f(xp, a, b, v, w):
        for i in range(len(a)):
            w[i] -= v
            for j in range(len(a)):
                w[j] = j
            for j in range(len(a) - 1):
                b[i, j] += w[i]

    check(
        f,
        on,
        {
            "a": "data((n, m), 'i4')",
            "b": "data((n, m), 'i4')",
            "v": "data((n,), 'i4')",
            "w": "data((2 * n + 9,), 'i4')",
        },
        [(3, 3, 0, "small")],
    )


def test_a_checked_inner_loop_is_computed_ahead(on):
    def f(xp, a, b, w):
        c = b
        for _ in range(0, len(a), 2):
            for j in xp.prange(len(a) - 1, -1, -1):
                w[0] += w[j]
                for k in range(0, len(a) - 1, 2):
                    w[j] -= c[j, (k + 1) % max(len(a), 1)] + k
        return (c,)

    check(
        f,
        on,
        {"a": "data((n, m), 'i4')", "b": "data((n, m), 'i4')", "w": "data((2 * n + 9,), 'i4')"},
        [(3, 2, 2, "small")],
    )


def test_the_derivative_of_a_loop_that_cuts_its_state_short(on):
    def f(xp, x1, s5, x10):
        v3 = x1
        v7 = v3
        for _ in range(s5):
            v8 = v7[:3]
            v7 = xp.astype(v8[: len(v7)], np.float64)
        v11 = xp.stack([v7, x10, v7 + 1], axis=-1)
        return (v11,)

    check(
        f,
        on,
        {"x1": "data((n,), 'f8')", "s5": "(n + k) % 4", "x10": "data((3,), 'f8')"},
        [(5, 3, 6, "small")],
        derivatives=True,
    )


def test_a_step_sees_its_own_write_where_only_the_read_cannot_wrap(on):
    def f(xp, a, v, w, d):
        for i in range(-2, len(a) - 2):
            w[i] = max(w[i], v[i] + 2 * i)
            total = a[i + d, -1]
            for _ in range(i):
                total += w[i] + 2 * i
            w[i] = total
        return (d,)

    recipes = {"a": "data((n, m), 'i8')", "v": "data((n,), 'i8')", "w": "data((2 * n + 9,), 'i8')"}
    check(f, on, recipes | {"d": "k"}, [(6, 3, 1, "small")])


def test_a_long_chain_of_remainders_compiles(cpu):
    """LLVM's time doubled with each step, as it carried the ranges of the quotients along."""

    def f(xp, x):
        def g(a, b):
            c, d, v = 0, 3, xp.local(4, np.int64)
            if (b if a != 2 else c) % 3 == 0:
                return int(v[(d if a <= c < c else 1) % 4])
            for _ in range(24):
                v[c % 4] = (int(v[a % 4]) * 2 % 11) % 7
                b += (a + b) % 13
            return b + v[1] + v[a % 4]

        wide = xp.astype(x, np.int64)
        return (xp.map(g, wide % 11 - 2, wide % 7 - 2),)

    check(f, cpu, {"x": "data((n, k,), 'u4', 'strided')"}, [(3, 25, 9, "small")])
