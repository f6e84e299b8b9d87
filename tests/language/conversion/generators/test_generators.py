"""Generators with run-time branches and loops, for each way of consuming them."""

import contextlib
import functools
import itertools
import math

import numpy as np
import pytest

import fissile as fs
from support.sequences import agrees, plain

X = np.array([3, -1, 4, -1, 5, -9, 2, 6])
CALLS = [(X, 2), (X, 5), (X[:2], 0), (X[:0], 1)]


def above(x, n):
    for item in x:
        if item > n:
            yield item


def collatz(x, n):
    n += 3
    while n != 1:
        yield n
        n = n // 2 if n % 2 == 0 else 3 * n + 1
    yield 1


def nested(x, n):
    yield n
    for i, item in enumerate(x):
        if item < 0:
            continue
        for j in range(i):
            if j > n:
                break
            yield i * j
        else:
            yield -i
        if item == 5:
            return
    yield 0


def delegating(x, n):
    yield from above(x, n)
    yield from range(n)


def expression(x, n):
    return (item * k for item in x if item > 0 for k in range(n) if k != 1)


def breaks(items, x):
    total = 0
    for item in items:
        if item == 4:
            continue
        total = total * 2 + item
        if total > 40:
            break
    else:
        total = -total
    return total


def returns(items, x):
    for k, item in enumerate(items, 1):
        if item > 4:
            return k, item
    return None


def resumes(items, x):
    first = next(items, -5)
    for item in items:
        if item > 4:
            break
    return first, next(items, 9)


def takes_in_a_loop(items, x):
    return [next(items, 0) + item for item in x if item > 0]


def zips(items, x):
    return list(zip(x, items)), next(items, 77)


@pytest.mark.parametrize("consumer", [breaks, returns, resumes, takes_in_a_loop, zips])
@pytest.mark.parametrize("generator", [collatz, nested, expression])
def test_it_agrees_with_python(generator, consumer):
    agrees(lambda x, n: consumer(generator(x, n), x), CALLS)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: list(delegating(x, n)),
        lambda x, n: (sum(above(x, n), 10), math.prod(above(x, n)), tuple(above(x, n))),
        lambda x, n: (min(above(x, n), default=-1), max(above(x, n), key=lambda v: v % 4)),
        lambda x, n: (any(v > 5 for v in above(x, n)), all(above(x, -2)), 4 in above(x, n)),
        lambda x, n: sorted(nested(x, n)),
        lambda x, n: next(k for k, item in enumerate(x) if item > n),
        lambda x, n: list(zip(above(x, n), collatz(x, n), itertools.count(n))),
        lambda x, n: list(zip(above(x, -2), above(x, n), strict=True)),
        lambda x, n: list(map(lambda a, b: a * b, filter(lambda v: v > n, x), reversed(x))),
        lambda x, n: list(itertools.islice((k * k for k in itertools.count()), 1, n + 5, 2)),
        lambda x, n: list(itertools.chain(above(x, n), x, [n])),
        lambda x, n: list(itertools.chain.from_iterable(range(item) for item in x)),
        lambda x, n: list(itertools.accumulate(x)) + list(itertools.accumulate(x, max, initial=n)),
        lambda x, n: list(itertools.pairwise(itertools.takewhile(lambda v: v != 5, x))),
        lambda x, n: list(itertools.dropwhile(lambda v: v != n, x)),
        lambda x, n: sum(a * b for a, b in itertools.combinations(x, 2)),
        lambda x, n: functools.reduce(lambda a, b: a * 2 - b, above(x, n)),
        lambda x, n: np.fromiter(above(x, 0), float, n),
        lambda x, n: (lambda a, b: a - b)(*(n * k for k in range(2))),
        lambda x, n: dict(zip("ab", (n * k for k in range(2)))),
        lambda x, n: [f() for f in [lambda: k + n for k in range(3)]],
    ],
)
def test_functions_of_iterables_agree_with_python(function):
    agrees(function, CALLS)


def unpacks(x, n):
    first, second = above(x, n + 2)
    return first - second


def reads_its_closure_late(x, n):
    def scaled():
        for item in x:
            yield item * factor

    items = scaled()
    factor = 2
    if n > 2:
        factor = 3
    return list(items)


def is_read_after_it_was_wrapped(x, n):
    factor = 2
    items, others = enumerate(item * factor for item in x), map(lambda item: item + factor, x)  # noqa: C417
    if n > 2:
        factor = 3
    return list(items), list(others)


def writes_between_items(x, n):
    def steps():
        for k in range(len(x)):
            x[k] += n
            yield k

    return [x.sum() for _ in steps()]


def advances_an_iterator(x, n):
    items, total = iter(x), 0
    for item in items:
        if item < 0:
            total += next(items, 100)
    return total


def manages_a_context(x, n):
    @contextlib.contextmanager
    def doubled():
        x[:] *= 2
        yield
        x[:] += 1

    with doubled():
        return x.sum()


def is_closed(x, n):
    items = above(x, 0)
    if n > 2:
        items.close()
    return list(items)


@pytest.mark.parametrize(
    "function",
    [
        unpacks,
        reads_its_closure_late,
        is_read_after_it_was_wrapped,
        writes_between_items,
        advances_an_iterator,
        manages_a_context,
        is_closed,
    ],
)
def test_it_runs_as_late_as_in_python(function):
    agrees(function, CALLS)


@pytest.mark.any_width
def test_it_runs_on_every_back_end(on):
    def f(x, n):
        return sum(a * b for a, b in zip(above(x, n), collatz(x, n)))

    agrees(f, CALLS[:2], on)


class Bag:
    def __init__(self):
        self.items = [1, 2]

    def __iter__(self):
        yield from self.items


class Tickets:
    count = 0

    def __iter__(self):
        return self

    def __next__(self):
        self.count += 1
        if self.count % 3 == 0:
            raise StopIteration
        return self.count


@pytest.mark.parametrize("make", [Bag, Tickets, lambda: iter(range(9))])
@pytest.mark.parametrize(
    "function",
    [
        lambda items, x: [item + 1 for item in items],
        lambda items, x: [0, *items],
        lambda items, x: list(zip(x, items)),
    ],
)
def test_an_iterable_from_outside_is_visited_at_each_call(function, make):
    ours, theirs, jitted = make(), make(), fs.jit(function, on="reference")
    for _ in range(3):
        assert plain(jitted(ours, X[:3])) == plain(function(theirs, X[:3]))
        for each in (ours, theirs):
            getattr(each, "items", [0])[0] += 1


def test_it_runs_in_a_scalar_function():
    steps = fs.jit(lambda x: fs.map(lambda n: sum(1 for _ in collatz(x, n)), x), on="reference")
    assert steps(np.arange(5)).tolist() == [len(list(collatz(None, n))) for n in range(5)]


def test_python_cannot_take_a_run_time_number_of_items():
    with pytest.raises(fs.Unsupported, match="another item") as caught:
        fs.jit(lambda x: (*above(x, 0),), on="reference")(X)
    assert __file__ in str(caught.value)
