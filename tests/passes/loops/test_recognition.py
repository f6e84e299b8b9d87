"""Each kind of loop becomes the operation that it is, and keeps the bits that Python gives."""

import math

import numpy as np
import pytest

import fissile as fs
from fissile.backends.cpu import targets
from fissile.ir.array import Op, Permute
from fissile.ir.array.walk import postorder
from fissile.passes.loops import recognition
from support.agreement import assert_same
from support.plans import schedules_for

CASES = {}


def becomes(*kinds, serial=()):
    """The operations that the optimised program must hold, and why its serial loops are so."""

    def register(function):
        CASES[function] = set(kinds), list(serial)
        return function

    return register


def arguments(n=45, m=37):
    random = np.random.default_rng(n)
    return [
        random.normal(size=(n, m)),
        random.normal(size=n),
        random.integers(0, min(n, m) or 1, n),
    ]


@becomes("fold")
def counts_and_flags(a, x, k):
    total, count, found = 0, 0, False
    for i in range(len(a)):
        for j in range(a.shape[1]):
            if a[i, j] > 1:
                total += k[i]
                count += 1
                found = True
    return total + np.int64(0), count, found


@becomes("fold")
def first_nearest(a, x, k):
    least, row, column = np.inf, -1, -1
    for i in range(len(a)):
        for j in range(i):
            gap = np.floor(abs(x[i] - x[j]) * 9)
            if k[i] != k[j] and gap < least:
                least, row, column = gap, i, j
    return least, row, column


@becomes("fold")
def last_positive(a, x, k):
    last = -1
    for i in range(len(x)):
        if x[i] > 0:
            last = i
    return last


@becomes("fold")
def sum_into_a_cell(a, x, k):
    out = np.zeros(len(k) + 1, np.int64)
    for i in range(len(k)):
        out[0] += k[i]
    return out


@becomes("permute any")
def histogram(a, x, k):
    counts = np.zeros(len(k), np.int64)
    for i in range(len(k)):
        if x[i] > 0:
            counts[k[i]] += 1
    return counts


@becomes("permute last")
def scatter(a, x, k):
    for i in range(len(k)):
        x[k[i]] = a[i, 0]


@becomes("parallel_for", "fold")
def both_ends_of_each_pair(a, x, k):
    degree = np.zeros(len(x))
    for i in fs.prange(len(x)):
        for j in range(i):
            if x[i] * x[j] > 0:
                degree[i] += 1
                degree[j] += 2
    return degree


@becomes("filter")
def compaction(a, x, k):
    n = 0
    for i in range(len(x)):
        if x[i] > 0:
            a[n, 0], a[n, 1] = x[i], i
            n += 1
    return n


@becomes("scan", "parallel_for")
def repeated_items(a, x, k):
    out, n = np.zeros(a.size), 0
    for i in range(len(k)):
        for _ in range(k[i]):
            out[n] = x[i]
            n += 1
    return out, n


@becomes("parallel_for")
def flat_rows(a, x, k):
    out, width = np.zeros(a.size), a.shape[1]
    for i in range(len(a)):
        for j in range(width):
            out[i * width + j] = a[i, j] + x[i]
    return out


@becomes("parallel_for")
def symmetric(a, x, k):
    d = np.zeros((len(x), len(x)))
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            d[i, j] = d[j, i] = x[i] - x[j]
    return d


@becomes("parallel_for")
def scratch_rows(a, x, k):
    for i in range(len(a)):
        t = np.zeros(a.shape[1])
        for j in range(1, a.shape[1]):
            t[j] = t[j - 1] / 3 + a[i, j]
        for j in range(a.shape[1]):
            a[i, j] = t[-1 - j]


@becomes("parallel_for")
def shared_scratch(a, x, k):
    t = np.ones(a.shape[1] + 1)
    for i in range(len(a)):
        t[0] = x[i]
        for j in range(1, a.shape[1]):
            t[j] = t[j - 1] / 3 + a[i, j]
        for j in range(a.shape[1]):
            a[i, j] = t[a.shape[1] - 1 - j]
    return t


@becomes("parallel_for", "fold")
def rows_and_their_largest_change(a, x, k):
    most = 0.0
    for i in range(len(a)):
        for j in range(1, a.shape[1]):
            new = (a[i, j - 1] + a[i, j]) / 2
            most = max(most, abs(new - a[i, j]))
            a[i, j] = new
    return most


@becomes("generate")
def whole_rows(a, x, k):
    out = np.empty_like(a)
    for i in range(len(a)):
        out[i] = a[i] - a[i].max()
    return out


@becomes("generate")
def product_in_ikj_order(a, x, k):
    c = np.zeros((len(a), len(a)))
    for i in range(len(a)):
        for p in range(a.shape[1]):
            for j in range(len(a)):
                c[i, j] += a[i, p] * a[j, p]
    return c


@becomes("generate")
def product_of_rectangles(a, x, k):
    c = np.ones((len(a), a.shape[1]))
    for i in range(len(a)):
        for j in range(a.shape[1]):
            for p in range(len(a)):
                c[i, j] += x[i] * x[p] * a[p, j]
    return c


@becomes("generate")
def fields_of_a_record(a, x, k):
    out = np.ones((len(x), 3))
    for i in range(len(x)):
        for j in range(k[i]):
            if a[i, j] > 0:
                out[i, 0] += a[i, j]
                out[i, 2] -= out[i, 1] * x[i]
    return out


@becomes("permute none")
def shift(a, x, k):
    for i in range(len(x) - 1, 19, -1):
        x[i] = x[i - 20] / 3


@becomes("parallel_for", serial=["anti"])
def shortest_paths(a, x, k):
    n = min(a.shape)
    for p in range(n):
        for i in range(n):
            for j in range(n):
                a[i, j] = min(a[i, j], a[i, p] + a[p, j])


@becomes("parallel_for", serial=["anti", "recurrence"])
def elimination(a, x, k):
    n = min(a.shape)
    for c in range(n):
        p = c
        for i in range(c + 1, n):
            if abs(a[i, c]) > abs(a[p, c]):
                p = i
        for j in range(n):
            a[c, j], a[p, j] = a[p, j], a[c, j]
        for i in range(c + 1, n):
            a[i, c] /= a[c, c]
            for j in range(c + 1, n):
                a[i, j] -= a[i, c] * a[c, j]


@becomes("generate", serial=["rounding"])
def ordered_sum(a, x, k):
    total = 0.0
    for i in range(len(x)):
        total += math.sqrt(abs(x[i])) / (2 + x[i] * x[i])
    return total


@becomes(serial=["flow"])
def recurrence(a, x, k):
    for i in fs.prange(1, len(x)):
        x[i] += x[i - 1] / 3


def kinds_in(explained):
    ops = [node for node in postorder(explained._strategy.program.roots) if isinstance(node, Op)]
    return {f"permute {op.collisions}" if isinstance(op, Permute) else op.noun for op in ops}


@pytest.mark.parametrize("loops", CASES)
def test_it_becomes_the_operation_that_it_is(loops):
    kinds, serial = CASES[loops]
    explained = fs.explain(fs.jit(loops, on="cpu"), *arguments())
    assert kinds <= kinds_in(explained)
    assert [loop.kind for loop in explained.serial] == serial


@pytest.mark.parametrize("on", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("loops", CASES)
def test_the_bits_are_those_of_the_loop(on, loops):
    compiled = fs.jit(loops, on=on)
    for shape in (45, 37), (3, 2), (0, 2):
        ours, theirs = arguments(*shape), arguments(*shape)
        assert_same((compiled(*ours), ours), (loops(*theirs), theirs), signed_zeros=True)


def test_a_serial_loop_is_reported_with_both_lines():
    def smooth(x):
        for i in range(1, len(x)):
            left = np.sqrt(x[i - 1])
            x[i] = left + 1

    [loop] = (explained := fs.explain(fs.jit(smooth, on="cpu"), np.ones(9))).serial
    assert loop.line.text().startswith("for i")
    assert [line.text() for line in loop.lines] == ["x[i] = left + 1", "left = np.sqrt(x[i - 1])"]
    assert loop.reason in str(explained)


@pytest.mark.parametrize(("steps", "fast_math"), [(range, True), (fs.prange, False)])
def test_floats_are_summed_in_parallel_only_if_that_is_allowed(steps, fast_math):
    def total(x):
        s = 0.0
        for i in steps(len(x)):
            s += x[i]
        return s

    explained = fs.explain(fs.jit(total, on="cpu", fast_math=fast_math), np.ones(9))
    assert ([kernel.kind for kernel in explained.kernels], explained.serial) == (["fold"], [])


def test_extremes_keep_the_first_zero_and_pass_over_nans(on):
    def least(x, start):
        for i in range(len(x)):
            start = min(start, x[i])
        return start

    compiled, x = fs.jit(least, on=on), np.array([1, np.nan, 0.0, *[-0.0] * 90])
    for items, start in (x, 5.0), (x[::-1].copy(), 5.0), (x, -0.0), (x, np.nan):
        assert_same(compiled(items, np.float64(start)), least(items, start), signed_zeros=True)


def test_a_step_that_does_not_win_checks_no_index(on):
    def label(x, labels):
        best, found = -np.inf, labels[0]
        for i in range(len(x)):
            if x[i] > best:
                best, found = x[i], labels[i]
        return found

    assert fs.jit(label, on=on)(np.array([1.0, 9, *[2] * 50]), np.array([7, 8])) == 8


def test_a_failed_test_runs_the_loop_in_turn(on):
    def lagged(x, lag, count):
        for i in range(count):
            x[i + lag] += x[i]
            x[i] = 0

    compiled = fs.jit(lagged, on=on)
    for lag in 50, 3, -3, 0:
        ours, theirs = np.arange(100), np.arange(100)
        compiled(ours, lag, 50)
        lagged(theirs, lag, 50)
        assert_same(ours, theirs)


def test_sparse_rows_are_one_launch(gpu):
    def product(starts, columns, values, x):
        y = np.zeros(len(starts) - 1)
        for i in range(len(y)):
            for k in range(starts[i], starts[i + 1]):
                y[i] += values[k] * x[columns[k]]
        return y

    args = np.arange(0, 1500, 3), np.arange(1500) % 7, np.ones(1500), np.arange(7.0)
    compiled, before = fs.jit(product, on=gpu), fs.stats()
    assert_same(compiled(*args), product(*args))
    assert (fs.stats() - before).launches <= 2


def test_elimination_is_a_few_launches_for_each_row(gpu):
    ours, theirs = arguments(70, 70), arguments(70, 70)
    compiled, before = fs.jit(elimination, on=gpu), fs.stats()
    compiled(*ours)
    elimination(*theirs)
    assert_same(ours, theirs)
    assert (fs.stats() - before).launches <= 4 * 70


def test_an_error_in_a_step_is_raised_though_nothing_needs_its_items():
    def f(x, n):
        unused = np.zeros(len(x))
        for i in range(len(x)):
            unused[i] = 1.0 / (int(x[i]) - n)
        return n

    compiled = fs.jit(f, on="cpu")
    assert compiled(np.arange(99.0), 99) == 99
    with pytest.raises(ZeroDivisionError):
        compiled(np.arange(99.0), 98)


def test_a_loop_is_parallel_if_its_raise_is_ruled_out_beforehand():
    def f(x, is_strict):
        for i in range(len(x)):
            if is_strict and x[i] < 0:
                raise ValueError(f"item {i}")
            x[i] += 1

    compiled, x = fs.jit(f, on="cpu"), 50 - np.arange(99)
    compiled(x, np.False_)
    assert_same(x, 51 - np.arange(99))
    with pytest.raises(ValueError, match="item 52"):
        compiled(x, np.True_)


def test_a_host_call_is_made_once_for_each_step_in_order(capsys):
    def f(a):
        for _ in range(a.shape[1]):
            print("column")
        for i in range(len(a)):
            a[i, 0] = math.sqrt(abs(a[i, 1])) / 3
            if i % 100 == 0:
                print(i, a[i, 0])

    f(np.arange(900.0).reshape(300, 3))
    wanted = capsys.readouterr().out
    fs.jit(f, on="cpu")(np.arange(900.0).reshape(300, 3))
    assert capsys.readouterr().out == wanted


def test_a_stencil_written_as_a_nest_gets_lanes_without_wide_gathers():
    def smooth(u, v):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                v[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]

    found = schedules_for(targets.named("avx2"), smooth, np.ones((9, 9)), np.ones((9, 9)))
    assert found and all(schedule.lanes for schedule in found)


def shifts_a_slab(a):
    for _ in range(33):
        a[1:-1, 1:-1, 1:-1] = a[2:, 2:, 1:-1]


def shifts_each_item(a):
    for _ in range(len(a)):
        for j in range(a.shape[1] - 1):
            a[0, j, 0] = a[0, j + 1, 0]


@pytest.mark.parametrize("function", [shifts_a_slab, shifts_each_item])
def test_a_loop_is_not_sunk_if_its_next_step_reads_what_other_items_write_on_the_cpu(function):
    ours, theirs = (np.arange(16 * 16 * 3).reshape(16, 16, 3) for _ in range(2))
    fs.jit(function, on="cpu")(ours)
    function(theirs)
    assert_same(ours, theirs)


def test_a_serial_loop_of_short_sums_is_one_launch(gpu):
    def substitution(lower, x):
        for i in range(len(x)):
            x[i] = (x[i] - lower[i, :i] @ x[:i]) / lower[i, i]

    compiled, launches = fs.jit(substitution, on=gpu), []
    for n in (0, 40, 140):
        lower, ours, theirs = np.tri(n), np.arange(float(n)), np.arange(float(n))
        before = fs.stats()
        with fs.profile():  # under which small kernels do not merge
            compiled(lower, ours)
        launches.append((fs.stats() - before).launches)
        substitution(lower, theirs)
        assert_same(ours, theirs)
    assert launches[1] <= 3 and launches[2] >= 140


def test_each_loop_of_a_deep_nest_is_examined_once(monkeypatch):
    def nested(x, n, depth):
        return fs.for_loop(0, n, lambda _, y: nested(y, n, depth - 1), x) if depth else x[::-1] + 1

    seen, examine = [], recognition._Recogniser._loop
    monkeypatch.setattr(recognition._Recogniser, "_loop", lambda *a: seen.append(1) or examine(*a))
    schedules_for(targets.default(), lambda x, n: nested(x, n, 9), np.ones(3), 1)
    assert len(seen) == 9
