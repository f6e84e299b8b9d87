import itertools
import sys

import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import For, While
from fissile.ir.array.walk import postorder
from support.like_python import behaves
from support.traced import agrees_with_python, call, compiled, same, traced

X = np.float32([3, 1, 4, 1, 5])
CALLS = [(X, n) for n in (0, 1, 3, 5)]


def loops_in(function, *args):
    nodes = postorder(traced(function, *args).program.roots)
    return sum(isinstance(node, For | While) for node in nodes)


def collatz(x, n):
    n, steps = n + 1, 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def jumps(x, n):
    total = 0
    for i in range(n):
        if x[i] == 1:
            continue
        if total > 5:
            break
        total += x[i]
    else:
        total = -total
    return total


def search(x, n):
    for i, item in enumerate(x):
        for j in range(i):
            if item + x[j] == n + 2:
                return i, j
    return -1, -1


def endless(x, n):
    k = 0
    while True:
        k += 2
        if k > n:
            return k


def counting(x, n):
    for k in itertools.count(1):
        if k * k > n:
            break
    return k


def short_loop_with_a_run_time_exit(x, n):
    for k, name in enumerate(["a", "bb", "ccc"]):  # noqa: B007
        size = len(name)
        if size > n:
            break
    return k, size


def steps(x, n):
    a = b = c = 0
    for i in range(n, -1, -2):
        a = a * 10 + i
    for i in range(-3, 9, n + 1):
        b = b * 3 + i
    for i, (p, q) in enumerate(zip(reversed(x), x[n:], strict=False), 1):
        c += i * p - q
    return a, b, c


def the_test_runs_as_often_as_in_python(x, n):
    calls = [0]

    def goes_on(k):
        calls[0] += 1
        return k < n

    k = 0
    while (going := goes_on(k)) and k < 4:
        k += 1
    else:
        k += 10
    return calls[0], k, going


def rows(x, n):
    total = np.zeros(len(x), np.float32)
    for row in x[:n, None] * x:
        total += row
    return total


def unpacks(x, n):
    total = 0
    for i, (a, b) in enumerate(x[:n, None] * x[:2]):
        total += i * a - b
    first, second = x[3:]
    return total, first, second, sum(a * b for a, b in x[:n, None] * x[:2])


def swaps(x, n):
    old, new = x.copy(), x * 2
    for _ in range(n):
        new[1:-1] = old[2:] - old[:-2]
        old, new = new, old
    return old, new


def shrinks(x, n):
    while len(x) > n + 1:
        x = x[1:] + x[:-1]
    return x


def best_so_far(x, n):
    best = None
    for i in range(n):
        if best is None or x[i] > best[1]:
            best = i, x[i]
    return -1 if best is None else best[0]


def reductions(x, n):
    return (
        sum(x[i] * x[j] for i in range(n) for j in range(i) if x[j] > 1),
        sum(range(n)),
        max([i * item for i, item in enumerate(x)]),
        min(k - n for k in range(n + 1) if k != 1),
        any(x[i] == 4 for i in range(n)),
        all(x[i] < 5 for i in range(n)),
        any(x[i] == 4 for i in range(99)),
    )


def long_with_a_list(x, n):
    history = []
    for i in range(40):
        history.append(x[0] * i)
    return history[-1]


def long_with_big_integers(x, n):
    total, factorial = x[0] * 0, 1
    for k in range(1, 34):
        factorial *= k
        total += x[1] / factorial
    return total


def long_and_constant(x, n):
    total = 0
    for i in range(100):
        total += i
    return x.sum(axis=total - 4950)


@pytest.mark.parametrize(
    "function",
    [
        collatz,
        jumps,
        search,
        endless,
        counting,
        short_loop_with_a_run_time_exit,
        steps,
        the_test_runs_as_often_as_in_python,
        rows,
        unpacks,
        swaps,
        shrinks,
        best_so_far,
        reductions,
        long_with_a_list,
        long_with_big_integers,
        long_and_constant,
    ],
)
def test_it_agrees_with_python(function):
    agrees_with_python(function, CALLS)


def test_state_takes_its_promoted_type():
    def f(x):
        total = 0
        for i in range(len(x)):
            total += i * x[i]
        return total

    same(call(f, X), np.float32(32))


def relaxed(u, tolerance, start):
    error, count, before = start, 0, None
    while error > tolerance:
        before = u.copy()
        for _ in range(2):
            u[1:-1] = (u[2:] + 2 * u[1:-1] + u[:-2]) / 4
        error, count = np.abs(u - before).max(), count + 1
    return error, count, before


def relaxed_until_a_break(u, tolerance, start):
    count = start
    while True:
        before = u.copy()
        for _ in range(2):
            u[1:-1] = (u[2:] + 2 * u[1:-1] + u[:-2]) / 4
        if np.abs(u - before).max() <= tolerance:
            break
        count += 0.5
    return count, before


@pytest.mark.parametrize("start", [1, 1.0])
@pytest.mark.parametrize("function", [relaxed, relaxed_until_a_break])
def test_a_loop_that_is_sure_of_its_first_step_gives_pythons_answers(function, start):
    for tolerance in (0.9, 0.01):
        solve = lambda u, tolerance=tolerance: function(u, tolerance, start)
        ours, pythons = np.arange(6.0) ** 2 / 25, np.arange(6.0) ** 2 / 25
        np.testing.assert_equal(fs.jit(solve, on="reference")(ours), solve(pythons))
        np.testing.assert_equal(ours, pythons)


@pytest.mark.parametrize("function", [relaxed, relaxed_until_a_break])
def test_a_loop_that_is_sure_of_its_first_step_holds_the_only_copy_of_it(function):
    nodes = postorder(traced(lambda u: function(u, 0.01, 1.0), np.ones(6)).program.roots)
    assert sum(getattr(node, "op", None) == "absolute" for node in nodes) == 1


def swept(u):
    before = u.copy()
    for _ in range(2):
        u[1:-1] = (u[2:] + 2 * u[1:-1] + u[:-2]) / 4
    return np.abs(u - before).max()


def leaves_one_type(u):
    error, name, total = 1, None, np.zeros(6, int)
    while error > 0.01:
        error, name, total = swept(u), "u", u * 2
    return {name: np.zeros(2, total.dtype)}["u"], error.dtype.itemsize


def writes_to_an_item_of_its_list(u):
    error, rows = 1, []
    while error > 0.01:
        error, rows = swept(u), [u * 2, u * 3]
    rows[0][0] = 7
    return rows


def starts_from_the_largest_integer(u):
    error, best = 1, sys.maxsize
    while error > 0.01:
        error, best = swept(u), min(best + 1, 5)
    return best


@pytest.mark.parametrize(
    "function", [leaves_one_type, writes_to_an_item_of_its_list, starts_from_the_largest_integer]
)
def test_a_loop_that_is_sure_of_its_first_step_keeps_what_that_step_settles(function):
    got = fs.jit(function, on="reference")(np.arange(6.0) ** 2 / 25)
    np.testing.assert_equal(got, function(np.arange(6.0) ** 2 / 25))


def test_a_loop_whose_later_steps_alone_need_a_host_call_gives_pythons_answer():
    def function(u):
        error, count = 1.0, 0
        while error > 0.05:
            before = u.copy()
            for _ in range(2):
                u[1:-1] = (u[2:] + 2 * u[1:-1] + u[:-2]) / 4
            error, count = np.abs(u - before).max(), count + np.poly1d([count + 1, 2]).order
        return count

    start = np.arange(6.0) ** 2 / 5
    assert fs.jit(function, on="reference")(start.copy()) == function(start)


@pytest.mark.parametrize("level", [-2.0, 2.0])
def test_a_loop_does_not_use_an_optional_array_that_it_only_replaces(level):
    def function(x, level, n):
        kept = x if level > 1 else None
        for i in range(n):
            kept = x if level > i else None
        return kept is None

    assert fs.jit(function, on="reference")(np.ones(2), level, 2) == (level < 1)


def test_a_long_loop_becomes_a_run_time_one():
    def repeated(times):
        def f(x):
            total = 0
            for _ in range(times):
                total = total + x
            return total

        return f

    assert [loops_in(repeated(times), X) for times in (8, 33, 10**12)] == [0, 1, 1]
    same(call(repeated(100), X), X * 100)

    def counted_by_hand(x):
        k = 0
        while k < 10**9:
            x, k = x + 1, k + 1
        return x

    def says_where_it_stopped(x):
        for k in range(1000):  # noqa: B007
            x = x / 2
            if x.max() < 1:
                break
        return k

    def nested(x):
        for _ in range(30):
            for _ in range(30):
                for _ in range(30):
                    x = x + 1
        return x

    assert loops_in(counted_by_hand, X) == loops_in(says_where_it_stopped, X) == 1
    assert loops_in(nested, X) == 900


def smoothed(x):
    for _ in range(4):
        x = (np.roll(x, 1) + x) / 2
    return x


def smoothed_in_place(x):
    x, total = x.copy(), 0
    for _ in range(6):
        x[1:] += x[:-1]
        total += x.sum()
    return x, total


def wraps_in_its_first_step(x):
    x = x.astype(np.uint8)
    for _ in range(5):
        x = np.roll(x * 100, 1) / 2
    return x


def stops_early(x):
    for _ in range(9):
        x = np.cumsum(x)
        if x[-1] > 100:
            break
    return x


def stops_early_and_counts(x):
    for k in range(9):  # noqa: B007
        x = np.cumsum(x)
        if x[-1] > 100:
            break
    return x, k


def fuses_when_unrolled(x):
    root = x
    for _ in range(8):
        root = (root + x / root) / 2
    return root


def counts_for_an_axis(x):
    axis = -5
    for _ in range(5):
        x, axis = np.cumsum(x), axis + 1
    return x.sum(axis=axis)


def reads_its_index_afterwards(x):
    for k in range(4):  # noqa: B007
        x = np.cumsum(x)
    return x.sum(axis=k - 3)


def shrinks_from_a_constant_length(x):
    row = np.stack([x[0], x[1], x[2], x[3], x[4], x[0]])
    for _ in range(4):
        row = row[1:] - row[:-1]
    return [*row]


@pytest.mark.parametrize(
    ("function", "loops"),
    [
        (smoothed, 1),
        (smoothed_in_place, 1),
        (wraps_in_its_first_step, 1),
        (stops_early, 1),
        (stops_early_and_counts, 1),
        (fuses_when_unrolled, 0),
        (counts_for_an_axis, 0),
        (reads_its_index_afterwards, 0),
        (shrinks_from_a_constant_length, 0),
    ],
)
def test_a_few_time_steps_are_a_run_time_loop_where_nothing_can_tell(function, loops):
    assert loops_in(function, X) == loops
    agrees_with_python(function, [(X,)])


def test_a_loop_that_would_unroll_too_far_is_refused_at_once():
    def f(x):
        steps = {0: x}
        for _ in range(10**7):
            x = steps[len(steps)] = x + 1

    with pytest.raises(
        fs.Unsupported, match=r"20,000 steps.*run-time loop.*size of a dict"
    ) as caught:
        traced(f, X)
    assert "range(10**7)" in str(caught.value)


def test_a_plain_test_stays_at_the_head_of_its_loop():
    def f(x):
        steps = 0
        while x * x < 50 and steps < 9:
            x, steps = x * 2, steps + 1
        return steps

    (loop,) = [n for n in postorder(traced(f, 1.0).program.roots) if isinstance(n, While)]
    assert loop.test.results[0] not in loop.test.params
    agrees_with_python(f, [(0.0,), (1.0,), (8.0,)])


def test_a_tile_is_carried():
    def histogram(x, k):
        counts = fs.local(3, np.int32)
        for item in x:
            if item > k:
                counts[int(item) % 3] += 1
        return counts

    got = call(lambda x: fs.generate(2, lambda k: histogram(x, k)), X)
    same(got, np.int32([[1, 3, 1], [1, 1, 1]]))


def test_errors_come_from_the_step_that_reaches_them():
    def f(x, n):
        for i in range(n):
            assert x[i] != 4, f"step {i}"
            last = x[i]
        return last

    run = compiled(f, X, 0)
    assert run(X, 2) == 1
    with pytest.raises(AssertionError, match="step 2"):
        run(X, 5)
    with pytest.raises(UnboundLocalError, match="last"):
        run(X, 0)
    with pytest.raises(ValueError, match="2 values to unpack, not 1"):
        call(unpacks, X[:4], 0)
    with pytest.raises(ValueError, match="empty sequence|is empty"):
        call(lambda x, n: max(x[i] for i in range(n)), X, 0)
    with pytest.raises(ValueError, match="must not be zero"):
        call(lambda x, n: sum(i for i in range(0, 3, n)), X, 0)


def changes_rank(x):
    total = x
    for _ in x:
        total = total[None]
    return total


@pytest.mark.parametrize(
    ("function", "error", "cause"),
    [
        (changes_rank, TypeError, "`total`.*rank"),
        (lambda x: range(x.sum()), TypeError, "integer"),
    ],
)
def test_what_cannot_be_converted_is_refused(function, error, cause):
    with pytest.raises(error, match=cause) as caught:
        traced(function, X)
    assert __file__ in str(caught.value)


def deletes_what_it_has_read(x, n):
    weights, total = x * 2, 0.0
    for _ in range(n):
        total = float(weights.sum())
        del weights
    return total


def deletes_unless_it_has_no_steps(x, n):
    weights = x * 2
    for _ in range(n):
        del weights
    return weights  # noqa: F821


def leaves_a_counted_generator_at_once(x, n):
    def items():
        for k in range(n):
            yield x[k]

    for count, item in enumerate(items(), 3):
        return count + int(item)
    return -1


@pytest.mark.parametrize(
    "function",
    [deletes_what_it_has_read, deletes_unless_it_has_no_steps, leaves_a_counted_generator_at_once],
)
def test_a_variable_that_each_step_unbinds_has_its_value_until_then(function):
    behaves(function, CALLS)
