"""Each operation of a list whose length only the running program knows."""

import bisect
import collections
import copy
import heapq
import itertools
import math
import random
from typing import NamedTuple

import numpy as np
import pytest

import fissile as fs
from support.sequences import agrees

X = np.array([3, -1, 4, -1, 5, -9, 2, 6, 5, 3, 5])
CALLS = [(X, 2), (X, -3), (X[:3], 0), (X[:1], 7), (X[:0], 1)]
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


class Point(NamedTuple):
    x: int
    y: float


@program
def appends_under_a_condition(x, n):
    kept = []
    for item in x:
        if item > n:
            kept.append(item)
    return kept, len(kept), bool(kept), not kept


@program
def is_a_stack(x, n):
    stack, total = [], 0
    for item in x:
        while stack and stack[-1] <= item:
            total += stack.pop()
        stack.append(item)
    return stack, total


@program
def pops_and_inserts_anywhere(x, n):
    items = x.tolist()
    items.insert(n, 100)
    items.insert(-n, 200)
    return items.pop(n), items.pop(0), items


@program
def pops_what_nothing_reads(x, n):
    items = list(x)
    items.pop()
    items.pop()
    return n


@program
def joins(x, n):
    items = [n, *[1, 2]] + list(x) + [7]
    items += items
    items.extend(range(n))
    items.extend(v * v for v in x if v < 0)
    items += (n, n)
    return items


@program
def repeats(x, n):
    items = [0] * n + n * [1, 2] + list(x) * 2
    items *= n
    return items


@program
def reads_and_writes_at_an_index(x, n):
    counts = [0] * len(x)
    for item in x:
        counts[item % len(x)] += 1
    counts[n] = -1
    return counts, counts[-n]


@program
def writes_a_constant_list_at_an_index(x, n):
    short, long = [0, 0, 0], [0] * 20
    for item in x:
        short[item % 3] += 1
        long[item] += 1
    return short, long, long[n], short[n]


@program
def slices(x, n):
    items = list(x)
    return (
        items[n:],
        items[:n],
        items[::-1],
        items[n::2],
        items[-n::-2],
        items[1:-1],
        items[:: n or 1],
    )


@program
def assigns_to_slices(x, n):
    items = x.tolist()
    items[n : n + 2] = [7, 8, 9]
    del items[:n]
    items[1:1] = items
    items[::2] = items[::2][::-1]
    del items[-1]
    return items


@program
def slices_a_constant_list(x, n):
    return [10, 20, 30, 40][n:], (1, 2, 3)[:n]


@program
def searches(x, n):
    items = x.tolist()
    return n in items, n not in items, items.count(5), items.index(3), items.index(-1, n)


@program
def removes(x, n):
    items = x.tolist()
    items.remove(n)
    items.reverse()
    other = items.copy()
    items.clear()
    return items, other


@program
def searches_a_constant_list(x, n):
    items = [2, n, 7, 0]
    items.remove(n)
    return items, [0, 2, 7].index(n), [n, 2].count(2)


@program
def compares(x, n):
    left, right = x.tolist(), x[:n].tolist()
    return left == right, left != right, left < right, left >= right, right == [3, -1], [n] < [2, 1]


@program
def sorts_stably(x, n):
    pairs = [(item % 3, k) for k, item in enumerate(x)]
    by_first = sorted(pairs, key=lambda pair: pair[0], reverse=n > 0)
    pairs.sort()
    return by_first, pairs, sorted(x, key=abs), sorted([n, 1, -n], reverse=True)


@program
def folds(x, n):
    items = [item * 0.5 for item in x]
    return sum(items, n), any(items), all(items), min(items, default=0.0), max(items, key=abs)


@program
def holds_tuples(x, n):
    points = []
    for k, item in enumerate(x):
        if item > n:
            points.append(Point(k, item / 2))
    total = 0.0
    for k, half in points:
        total += k * half
    return points, total, points[0].y


@program
def holds_none(x, n):
    seen = [None] * 12
    for k, item in enumerate(x):
        if seen[item] is None:
            seen[item] = k
    return seen, [None] * n


@program
def keeps_the_type_of_each_number(x, n):
    distances, sums = [math.inf] * len(x), [0] * 3 * n
    for k, item in enumerate(x.tolist()):
        if item > 0:
            distances[k] = item + 2**60
            sums[k % 3] += item / 2
    return distances, sums, [isinstance(item, int) for item in sums], np.array(sums)


@program
def holds_arrays(x, n):
    state, path = x * 1.0, []
    for _ in range(n + 4):
        state = state / 2 + (path[-1] if path else state)
        path.append(state)
    return path, np.array(path).sum(axis=0), np.stack(path, axis=1)


@program
def holds_arrays_of_different_lengths(x, n):
    parts = [x[:k] * k for k in range(len(x))]
    parts.insert(n, x + 1)
    return parts, np.concatenate(parts), [len(part) for part in parts], np.hstack(parts)


@program
def grows_while_it_is_visited(x, n):
    queue = [n + 20]
    for item in queue:
        if item > 1:
            queue.append(item // 2)
    for k, item in enumerate(queue):
        if item % 2:
            del queue[k]
    return queue


@program
def is_unpacked(x, n):
    first, second = x[:n].tolist()
    return first - second


@program
def is_unpacked_with_a_star(x, n):
    first, *rest, last = x.tolist()
    rest.append(first - last)
    return rest


@program
def is_changed_under_a_product(x, n):
    items, total = x.tolist(), 0
    for a, b in itertools.product(items, x):
        items[-1] = x[-1] = 0
        total += a * b
    return total


@program
def is_given_to_functions_on_the_host(x, n):
    items = x[:3].tolist()
    random.Random(1).shuffle(items)
    return items, len(set(items)), math.fsum(item / 2 for item in items)


@program
def is_an_operand(x, n):
    items = [item for item in x if item]
    return (
        x + items,
        np.arange(1) - items,
        np.dot(items, items),
        x[[k for k in range(len(x)) if k > n]],
    )


@program
def tells_its_class(x, n):
    items = x.tolist()
    return (
        isinstance(items, list),
        type(tuple(items)) is tuple,
        items is items,
        items is copy.copy(items),
    )


@program
def is_a_deque(x, n):
    window, sums = collections.deque(maxlen=abs(n)), []
    both = collections.deque([1])
    for item in x:
        window.append(item)
        sums.append(sum(window))
        if item > 0:
            both.appendleft(item)
        else:
            both.append(both.popleft())
    both.rotate(n)
    return sums, both, window, both.pop()


@program
def is_a_heap(x, n):
    heap, out = [], []
    for k, item in enumerate(x):
        heapq.heappush(heap, (item, k))
        if k % 3 == 2:
            out.append(heapq.heappop(heap))
    other = x.tolist()
    heapq.heapify(other)
    pushed = heapq.heappushpop(other, n)
    return heap, out, other, pushed, heapq.nlargest(n, other), heapq.heapreplace(other, n)


@program
def is_kept_sorted(x, n):
    tails, ordered = [], []
    for item in x:
        at = bisect.bisect_left(tails, item)
        if at == len(tails):
            tails.append(item)
        else:
            tails[at] = item
        bisect.insort(ordered, item)
    return tails, ordered, bisect.bisect([0, 2, 2, 5], n)


@pytest.mark.parametrize("function", PROGRAMS)
def test_it_agrees_with_python(function):
    agrees(function, CALLS)


@pytest.mark.any_width
def test_a_stack_runs_on_every_back_end(on):
    agrees(is_a_stack, CALLS[:2], on)


def test_a_list_of_run_time_length_is_returned_as_an_array():
    found = fs.jit(appends_under_a_condition, on="reference")(X, 4)[0]
    np.testing.assert_array_equal(found, X[X > 4], strict=True)


def test_a_list_of_constant_length_is_returned_as_a_list():
    def squares(n):
        found = []
        for k in range(100):
            found.append(n * k)
        assert len(found) == 100
        return found

    assert fs.jit(squares, on="reference")(3) == squares(3)


def test_a_long_loop_is_unrolled_if_its_items_cannot_be_stored():
    def named(x):
        found = []
        for k in range(40):
            found.append({"step": k, "value": x[0] * k})
        return found[-1]["value"]

    agrees(named, [(X,)])


def test_fissiles_own_functions_take_a_list():
    def f(x):
        parts = [x[:k] for k in range(len(x))]
        return fs.concat(parts), fs.stack([part.sum() for part in parts])

    joined, sums = fs.jit(f, on="reference")(X[:4])
    assert (joined.tolist(), sums.tolist()) == ([3, 3, -1, 3, -1, 4], [0, 3, 2, 6])


def holds_dicts(x):
    return fs.map(lambda n: len([{"value": k} for k in range(n)]), x)


class Particle:
    pass


def sorts_nan(x):
    return sorted([item * np.nan for item in x])


def changes_a_list_in_parallel(x):
    items = x.tolist()
    return fs.map(lambda item: items.pop(), x)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (holds_dicts, "cannot hold a dict"),
        (sorts_nan, "NaN"),
        (changes_a_list_in_parallel, "parallel"),
    ],
)
def test_what_cannot_be_exact_is_refused(function, cause):
    with pytest.raises(fs.Unsupported, match=cause) as caught:
        fs.jit(function, on="reference")(X)
    assert __file__ in str(caught.value)
