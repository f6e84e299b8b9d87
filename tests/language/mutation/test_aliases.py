"""A variable that a run-time branch or loop binds still names the array that it was given."""

import numpy as np
import pytest

import fissile as fs
from support.programs.random_aliases import random_function
from support.traced import agrees_with_python, call, compiled, same, traced

X = np.arange(4.0)


def written_through_the_alias(a, b, n):
    chosen = a if n > 1 else b
    chosen[0] = 9
    return chosen


def written_directly(a, b, n):
    chosen = a if n > 1 else b * 2
    a += 1
    return chosen


def two_choices(a, b, n):
    first, second = (a if n > 1 else b), (a if n % 2 else b[1:].copy())
    first *= 3
    return second


def chosen_in_each_step(a, b, n):
    for i in range(n):
        target = a if i % 2 else b
        target[i] += 5
    return n


def chosen_in_a_branch(a, b, n):
    kept = b.copy()
    if n:
        kept = a if n > 1 else b
        kept += 1
    return kept


def written_and_then_dropped(a, b, n):
    for _ in range(n):
        a[0] += 1
        a = a * 2
    a[1] = 7
    return a


def remembered_while_it_changes(a, b, n):
    best = b
    for i in range(n):
        a += 1
        if i == 1:
            best = a
    return best


def swapped_in_nested_loops(a, b, n):
    for i in range(n):
        for _ in range(i + 1):
            b[1:] = a[:-1] + 1
            a, b = b, a
        if i == 1:
            a, b = b, a
    return a


def bound_to_one_new_array(a, b, n):
    for _ in range(n):
        a = b = a + b
    a[0] = 9
    return b


def written_through_both_names(a, b, n):
    first, second = (a if n else b), (a if n > 1 else a * 2)
    second[0], first[1], a[2] = 7, 8, 9
    return first, second


def a_view_of_a_view(a, b, n):
    part = a.reshape(2, 2).T
    for _ in range(n):
        part = part[::-1]
        part[0] += 1
    return part


def made_by_numpy(a, b, n):
    first, second = np.zeros(2), np.ones(2)
    chosen = first if n else second
    chosen += a[:2]
    return first, second


@pytest.mark.parametrize(
    "function",
    [
        bound_to_one_new_array,
        written_through_both_names,
        a_view_of_a_view,
        made_by_numpy,
        written_through_the_alias,
        written_directly,
        two_choices,
        chosen_in_each_step,
        chosen_in_a_branch,
        written_and_then_dropped,
        remembered_while_it_changes,
        swapped_in_nested_loops,
    ],
)
def test_it_agrees_with_numpy(function):
    def whole(x, n):
        a, b = x + 1, x * 10
        return function(a, b, n), a, b

    agrees_with_python(whole, [(X, n) for n in range(5)])


def test_an_argument_that_cannot_be_reached_is_not_written():
    def f(x):
        for _ in range(100):
            x = x * 2
        x /= 3
        return x

    assert not traced(f, X).program.written


@pytest.mark.parametrize("views", [False, True])
@pytest.mark.parametrize("seed", range(20, 32))
def test_random_programs_agree_with_numpy(seed, views, tmp_path):
    function, source = random_function(seed, tmp_path, views)
    print(source)
    agrees_with_python(function, [(np.arange(1, 4), n) for n in range(8)])


def test_a_view_of_an_argument_writes_through(on):
    def clear_largest(table):
        best = table[0]
        for row in table:
            if row.sum() > best.sum():
                best = row
        best[:] = 0

    ours, theirs = np.float32([[1, 2], [7, 1], [3, 3]]), np.float32([[1, 2], [0, 0], [3, 3]])
    fs.jit(clear_largest, on=on)(ours)
    same(ours, theirs)


def test_a_tile_keeps_its_identity():
    def counts(k):
        even, odd = fs.local(2, int), fs.local(2, int)
        chosen = odd if k % 2 else even
        chosen[1] = 5
        return even[1] + 10 * odd[1]

    same(call(lambda n: fs.generate(n, counts), 3), np.array([5, 50, 5]))


def two_views_of_a_new_array(x, n):
    low = high = x * 1
    if n:
        new = x * 2
        low, high = new[:3], new[1:]
    low[1] = 9
    return high


def test_an_array_stays_itself_beside_one_of_another_type():
    def f(x, n):
        whole = x.astype(int)
        chosen = whole if n else x * 2
        chosen[0] = 9
        return whole

    run = compiled(f, X, 0)
    for n in (0, 1):
        same(run(X, n), f(X, n))


def test_what_cannot_be_followed_is_refused_where_it_matters():
    run = compiled(two_views_of_a_new_array, X, 0)
    same(run(X, 0), two_views_of_a_new_array(X, 0))
    with pytest.raises(fs.Unsupported, match="copy") as caught:
        run(X, 1)
    assert __file__ in str(caught.value)
