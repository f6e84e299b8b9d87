"""Lists inside lists, and lists with two names, are the very lists that Python has."""

from types import SimpleNamespace

import numpy as np
import pytest

import fissile as fs
from support.scenarios import plays_as_python
from support.sequences import agrees

X = np.array([3, 1, 4, 1, 5, 0, 2, 6])
CALLS = [(X, 3), (X[:3], 1), (X[:0], 0)]
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def a_table(x, n):
    table = [[0] * (n + 1) for _ in range(len(x) + 1)]
    for i in range(1, len(x) + 1):
        for j in range(n + 1):
            table[i][j] = table[i - 1][j]
            if x[i - 1] <= j:
                table[i][j] = max(table[i][j], table[i - 1][j - x[i - 1]] + i)
    return table, table[-1][-1], np.array(table).sum()


@program
def a_table_of_constant_size(x, n):
    table = [[0] * 7 for _ in range(7)]
    for item in x:
        table[item][n] += 1
    return table


@program
def a_table_with_three_levels(x, n):
    cube = [[[k] * 2 for _ in range(n)] for k in range(len(x))]
    for k in range(len(x)):
        cube[k][k % n][1] += x[k]
    return cube


@program
def ragged_rows(x, n):
    neighbours = [[] for _ in range(7)]
    for k, item in enumerate(x):
        neighbours[item].append(k)
        neighbours[n].insert(0, item)
    return neighbours, [len(row) for row in neighbours], [v for row in neighbours for v in row]


@program
def one_row_repeated(x, n):
    rows = [[0] * len(x)] * n
    rows[0][0] = 5
    rows[-1].append(7)
    return rows, rows[0] is rows[-1]


@program
def a_row_changed_after_it_was_appended(x, n):
    rows, row = [], []
    for item in x:
        if item > n:
            rows.append(row)
            row = []
        row.append(item)
        if rows:
            rows[0].append(-item)
    rows.append(row)
    row.append(99)
    return rows


@program
def rows_that_change_places(x, n):
    rows = [[item] * item for item in x]
    first = rows[0]
    rows[0], rows[n] = rows[n], rows[0]
    rows.sort(key=len)
    first.append(-1)
    copies = [row[:] for row in rows]
    copies[0].append(-2)
    return rows, copies, np.concatenate(rows)


@program
def a_list_chosen_by_a_branch(x, n):
    low, high = [], []
    for item in x:
        side = low if item < n else high
        side.append(item)
    return low, high


@program
def a_constant_list_chosen_by_a_branch(x, n):
    low, high = [0], [0]
    for item in x:
        side = low if item < n else high
        side[0] += 1
    return low, high


@program
def the_list_that_was_chosen_is_changed(x, n):
    first, second = [1, 2], [3, 4]
    chosen = first if n > 1 else second
    first[0] = 9
    return chosen, chosen is second


@program
def a_chosen_list_changed_through_its_class(x, n):
    first, second = [1], [2]
    list.append(first if n > 1 else second, 5)
    return first, second


@program
def two_rows_that_swap(x, n):
    before, now = [0] * (n + 1), [0] * (n + 1)
    for item in x:
        for j in range(n + 1):
            now[j] = before[j] + before[j - 1] + item
        before, now = now, before
    return before, now


@program
def a_new_row_for_each_step(x, n):
    before = list(range(n + 1))
    for item in x:
        now = [item]
        for j in range(n):
            now.append(min(now[-1], before[j]) + 1)
        before = now
    return before


@program
def a_list_that_is_sometimes_replaced(x, n):
    first = run = []
    for item in x:
        if item < 2:
            run = []
        run.append(item)
    return first, run


@program
def a_list_returned_on_two_paths(x, n):
    def pick(items):
        if n > 1:
            return items
        return [n, n, n]

    items = [1]
    pick(items).append(5)
    return items


@program
def a_list_or_none(x, n):
    found = None
    for item in x:
        if item > n:
            found = [item] * item
    return sum(found) if found else -1


@program
def a_tuple_that_holds_a_list(x, n):
    stack, done = [(0, [n])], []
    while stack:
        depth, path = stack.pop()
        if depth == min(len(x), 2):
            done.append(path)
        else:
            stack += [(depth + 1, [0, *path]), (depth + 1, path + [1])]
    return done


@program
def the_rows_of_an_array(x, n):
    rows = (x[:, None] * np.arange(2)).tolist()
    for row in rows:
        row.append(n)
    return rows


@pytest.mark.parametrize("function", PROGRAMS)
def test_it_agrees_with_python(function):
    agrees(function, CALLS)


@pytest.mark.any_width
def test_ragged_rows_run_on_every_back_end(on):
    def f(x, n):
        rows = [[] for _ in range(n)]
        for item in x:
            rows[item % n].append(item)
        return rows

    agrees(f, CALLS[:1], on)


def writes_a_row_of_a_comprehension(a):
    rows = [a[i] for i in range(len(a))]
    rows[0][0] = 9


def writes_the_array_under_the_rows(a):
    rows = list(a)
    a[0, 0] = 9
    for row in rows:
        row += 1
    return rows[0].sum(), np.array(rows)


def accumulates_in_new_arrays(a):
    sums = [np.zeros(2) for _ in a]
    first = sums[0]
    for k, row in enumerate(a):
        sums[k // 2] += row + 1
        sums[-1][0] -= 1
    return sums, first


@pytest.mark.parametrize(
    "function",
    [writes_a_row_of_a_comprehension, writes_the_array_under_the_rows, accumulates_in_new_arrays],
)
def test_the_arrays_of_a_comprehension_can_be_written(function):
    agrees(function, [(np.eye(3, 2),)])


def writes_a_row_after_the_list_has_changed(a):
    rows = list(a)
    rows.reverse()
    rows[0][0] = 9


def writes_one_array_that_is_every_item(a):
    same = a[0].copy()
    rows = [same for _ in a]
    rows[0][0] = 9
    return same


def writes_an_array_after_it_was_appended(a):
    state, path = a[0].copy(), []
    for row in a:
        state += row
        path.append(state)
    return path


def writes_it_in_the_next_step(a):
    state, path = a[0].copy(), []
    for row in a:
        state[0] = 1
        state = state + row
        path.append(state)
    return path


@pytest.mark.parametrize(
    "function",
    [
        writes_a_row_after_the_list_has_changed,
        writes_one_array_that_is_every_item,
        writes_an_array_after_it_was_appended,
        writes_it_in_the_next_step,
    ],
)
def test_a_write_to_an_array_in_a_run_time_list_is_refused(function):
    with pytest.raises(fs.Unsupported, match="copy") as caught:
        fs.jit(function, on="reference")(a := np.zeros((2, 2)))
    assert __file__ in str(caught.value)
    assert not a.any()


def test_an_array_is_free_once_numpy_has_copied_the_list():
    def f(a):
        b = np.array([row for row in a]) + np.concatenate([row for row in a])[0]  # noqa: C416
        a[0] = 7
        return b

    agrees(f, [(np.eye(2),)])


def test_a_fold_of_a_list_sees_the_last_state_of_an_array_that_is_in_it_twice():
    def f(a):
        def step():
            a[0] += 1
            return a

        return sum([step() for _ in range(3)])

    agrees(f, [(np.zeros(2),)])


def swaps(x, one, other):
    for item in x:
        last = one
        one, other = other, one
        last.append(item)
    return one, other, last


@pytest.mark.parametrize(
    "results",
    [
        lambda x, one, other: (one, other, one),
        lambda x, one, other: (one, one if x[0] > 0 else other),
        lambda x, one, other: (one if x[0] > 0 else other, one, other),
        lambda x, one, other: (one if x[0] > 0 else None, one),
        lambda x, one, other: (other, one, SimpleNamespace(held=one)),
        lambda x, one, other: (one, other, SimpleNamespace(held=one if x[0] > 0 else other)),
        swaps,
    ],
)
def test_a_list_that_is_returned_twice_is_one_object(results):
    def f(x):
        return results(x, [v for v in x if v > 0], [v for v in x if v < 0])

    def scenario(jit):
        for x in [1.0, -1, 2], [-1.0, 1]:
            given = jit(f)(np.array(x))
            found = [getattr(each, "held", each) for each in given]
            yield [[one is other for one in found] for other in found]
            yield [None if each is None else list(each) for each in found]
            yield [type(each.held) for each in given if hasattr(each, "held")]

    plays_as_python(scenario)
