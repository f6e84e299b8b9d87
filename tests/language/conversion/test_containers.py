"""Dicts, sets, strings and lists as ordinary scripts use them, with run-time keys and lengths."""

import bisect
import dataclasses
import functools
import heapq
import itertools
import operator
import random
import statistics
from collections import defaultdict, deque
from typing import NamedTuple

import numpy as np
import pytest

import fissile as fs
from support.scenarios import error_of, plays_as_python

X = np.array([1.0, -2.0, 3.0])


def factories_that_draw(jit):
    rng = random.Random(1)

    class Arm:
        def __init__(self):
            self.value = rng.random()

    table = defaultdict(lambda: defaultdict(lambda: rng.random()))
    f = jit(lambda: (table[0][1], table[0][1], defaultdict(Arm)["a"].value))
    yield f(), f()
    table.clear()
    yield f(), len(table), rng.random()


def factories_behind_functions(jit):
    rng = random.Random(1)
    table = defaultdict(lambda: rng.random())

    @jit
    def f():
        pair = operator.itemgetter(1, 2)(table)
        return table.__getitem__(0), pair, operator.getitem(table, 3)

    yield f()
    table.clear()
    yield f()


def a_factory_that_changes(jit):
    start = 1.0
    table = defaultdict(lambda: start)
    f = jit(lambda: table[0])
    yield f()
    table.clear()
    start = 2.0
    yield f()
    table.clear()
    table.default_factory = lambda: 5.0
    yield f()
    table.clear()
    table.default_factory = None
    yield error_of(f)


def default_arrays_in_a_loop(jit):
    rng, values = random.Random(2), defaultdict(lambda: np.zeros(2))

    @jit
    def learn():
        state = 0
        for _ in range(4):
            action = rng.randint(0, 1) if rng.random() < 0.7 else int(np.argmax(values[state]))
            values[state][action] += 1 + values[state + action].max()
            state += action
            if state == 2:
                break

    yield learn(), learn(), dict(values)


def displays_with_run_time_keys(jit):
    @jit
    def distances(successors, start):
        found, queue, seen = {start: 0}, deque([start]), {-1}
        while queue:
            node = queue.popleft()
            seen |= {node}
            if (other := int(successors[node])) not in found:
                found[other] = found[node] + 1
                queue.append(other)
        return found, len(seen), {1: "a", start: "b", 2 - 1: "c"}

    yield distances(np.array([1, 2, 0]), 1), distances(np.array([1, 2, 2]), 0)


def strings_of_run_time_length(jit):
    @jit
    def f(counts):
        for count in counts:
            print("*" * count, int(count) * "-", "!" * bool(count > 1))
        return ", ".join(str(count) for count in counts if count), "".join(map(str, counts))

    yield f(np.array([2, 0, -1])), f(np.array([], int))


def lists_of_strings(jit):
    @jit
    def f(x):
        events, kinds = [(0.5, "start")], []
        for item in x:
            heapq.heappush(events, (float(item), "rise" if item > 0 else "fall"))
        while events:
            kinds.append(heapq.heappop(events)[1])
        return kinds

    yield f(X), f(-X), f(X[:0])


def a_sample_of_a_range(jit):
    rng = random.Random(3)
    f = jit(lambda x: rng.sample(range(1, len(x) + 4), 2))
    yield f(X), f(X[:1])


def a_slice_with_a_run_time_step(jit):
    @jit
    def cleared(length, step, count):
        flags = [1] * length
        flags[::step] = [0] * count
        return sum(flags), flags[1]

    yield cleared(7, 3, 3), cleared(4, -2, 2), cleared(2, 1, 2), error_of(cleared, 7, 3, 2)


def a_tree_with_optional_children(jit):
    class Node:
        def __init__(self, value):
            self.value, self.left, self.right = value, None, None

    def inserted(tree, value):
        if tree is None:
            return Node(value)
        if value < tree.value:
            tree.left = inserted(tree.left, value)
        else:
            tree.right = inserted(tree.right, value)
        return tree

    root = Node(0.0)

    @jit
    def f(one, other):
        inserted(inserted(root, one), other)

    yield f(1.0, 2.0), root


@pytest.mark.parametrize(
    "scenario",
    [
        factories_that_draw,
        factories_behind_functions,
        a_factory_that_changes,
        default_arrays_in_a_loop,
        displays_with_run_time_keys,
        strings_of_run_time_length,
        lists_of_strings,
        a_sample_of_a_range,
        a_slice_with_a_run_time_step,
        a_tree_with_optional_children,
    ],
)
def test_containers_act_as_in_python(scenario):
    plays_as_python(scenario)


def test_a_run_time_step_of_one_cannot_resize_a_list():
    def f(length, step):
        flags = [1] * length
        flags[::step] = [0]
        return len(flags)

    with pytest.raises(fs.Unsupported, match="cannot resize a list"):
        fs.jit(f, on="reference")(3, 1)


def _positive(item):
    if item < 0:
        raise StopIteration
    return item


@pytest.mark.parametrize("iterator", [map, filter])
def test_stop_iteration_from_a_mapped_function_is_refused_when_reached(iterator):
    total = fs.jit(lambda x: sum(iterator(_positive, x)), on="reference")
    assert total(abs(X)) == 6
    with pytest.raises(fs.Unsupported, match="raised StopIteration"):
        total(X)


class Sample:
    def __init__(self, at, value):
        self.at, self.value = at, value


def logs_records(x):
    log = []
    for item in x:
        if log and item < 0:
            log[-1]["length"] += 1
        else:
            log.append({"start": item, "length": 1})
    return log


def scales_new_objects(x):
    samples = [Sample(at, item) for at, item in enumerate(x) if item > 0]
    for sample in samples:
        sample.value *= 2
    return samples, min(samples, key=lambda sample: sample.value).at


def ranks_its_counts(x):
    counts = {int(item) % 2: item for item in x}
    return counts, float(sorted(counts.items(), key=lambda pair: -pair[1])[0][1])


def visits_the_nearest(x):
    left, at, order = set(range(len(x))), 0, 0
    while left:
        at = min(left, key=lambda k: abs(x[k] - x[at]))
        left.remove(at)
        order = 10 * order + at
    return order


def unzips(x):
    places, items = zip(*sorted(enumerate(x), key=lambda pair: pair[1]))
    return places[0], sum(items), sum(max(column) for column in zip(*np.outer(x, x)))


def spreads(x):
    return (lambda first, *rest: first + len(rest))(*x), max(0.0, *x[1:])


def sorts_by_its_own_items(x):
    long, short = x.tolist(), [x[0], x[1]]
    long.sort(key=lambda item: item * (len(long) - 1))
    short.sort(key=lambda item: item * (short.count(item) - 0.5))
    return long[0], short[0]


def recovers_from_a_failed_key(x):
    items = x.tolist()
    try:
        items.sort(key=lambda item: items[0])
    except IndexError:
        return len(items), items[0]


@pytest.mark.parametrize(
    "function",
    [
        logs_records,
        scales_new_objects,
        lambda x: {"odd" if item % 2 else "even" for item in x},
        ranks_its_counts,
        visits_the_nearest,
        unzips,
        spreads,
        sorts_by_its_own_items,
        recovers_from_a_failed_key,
    ],
)
def test_idioms_on_items_of_run_time_number(function):
    def scenario(jit):
        jitted = jit(function)
        yield from (jitted(x) for x in (X, -X, np.array([4.0, 1.0, -1.0, 7.0])))

    plays_as_python(scenario)


def assigns_a_range(x):
    x = x.copy()
    x[:] = range(len(x))
    return x


def sorts_records(x):
    records = [{"value": 0.0}]
    for item in x:
        records.append({"value": item})
    records.sort(key=lambda record: abs(record["value"]), reverse=True)
    return records


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (sum(range(1, len(x))[::-1][1:]), range(1, len(x), 2).stop),
        lambda x: (np.sqrt(range(len(x))), np.r_[range(len(x)), 7], x[0] * range(len(x))),
        lambda x: np.outer(x, x)[range(len(x)), range(len(x))],
        assigns_a_range,
        lambda x: [*f"{len(x)}a", "b"],
        lambda x: dict.fromkeys(range(len(x)), 0),
        lambda x: statistics.fmean(abs(item) for item in x),
        lambda x: max(itertools.product(x, repeat=2), key=lambda pair: pair[0] - pair[1]),
        lambda x: sum(a * b - c for a, b, c in itertools.combinations(x, 3)),
        lambda x: max(x[p[0]] - x[p[1]] for p in itertools.permutations(range(len(x)))),
        lambda x: sorted(map(tuple, np.outer(x, x[:2])))[0],
        lambda x: np.array([part.sum() for part in np.split(x, np.flatnonzero(x > 0))]),
        lambda x: np.piecewise(x, [x < 0, x > 3], [abs, lambda part: part - part.max(), 0.5]),
        sorts_records,
    ],
)
def test_run_time_sequences_serve_wherever_pythons_do(function):
    test_idioms_on_items_of_run_time_number(function)


def test_a_long_tuple_of_run_time_length_is_refused_as_a_key():
    with pytest.raises(fs.Unsupported, match="cannot be hashed"):
        fs.jit(lambda x: {tuple(x.tolist()): 1}, on="reference")(X)


@dataclasses.dataclass(order=True)
class Event:
    time: float
    number: int


@dataclasses.dataclass
class Labelled(Event):
    label: int


def earliest(x):
    best = Event(9.0, -1)
    for k, item in enumerate(x):
        best = min(best, Event(item, k))
    return [best]


def inserts(x):
    bisect.insort(queue := [Event(0.0, 1), Event(1.5, 2)], Event(x[0], 0))
    return queue


def pushes(x):
    heapq.heapify(queue := [Event(x[0], 1), Event(x[1], 0)])
    heapq.heappush(queue, Event(0.0, 2))
    return queue


@pytest.mark.parametrize(
    "function",
    [
        earliest,
        inserts,
        pushes,
        lambda x: sorted([Event(x[0], 1), Event(x[1], 0), Event(1.0, 5)]),
        lambda x: sorted([Labelled(x[0], 0, 2), Labelled(x[0], 0, 1)]),
    ],
)
def test_dataclasses_with_an_order_are_compared_at_run_time(function):
    numbers = lambda x: " ".join([f"{dataclasses.astuple(each)[1:]}" for each in function(x)])
    plays_as_python(
        lambda jit: [jit(numbers)(np.array(x)) for x in ([1.0, -1], [-2.0, 3], [2.0, 2])]
    )


@functools.total_ordering
class Job:
    """Its `==` is identity, so each of two with one priority is greater than the other."""

    def __init__(self, priority, number):
        self.priority, self.number = priority, number

    def __lt__(self, other):
        return self.priority < other.priority


def test_comparisons_that_total_ordering_derives_are_pythons():
    def compared(x):
        one, other = Job(x[0], 0), Job(x[1], 1)
        return one > other, one <= other, one >= other, max(one, other).number

    rows = [1.0, 2], [2.0, 1], [2.0, 2], [2.0, np.nan]
    plays_as_python(lambda jit: [jit(compared)(np.array(row)) for row in rows])


@dataclasses.dataclass(frozen=True)
class Span:
    low: float
    high: float

    def __lt__(self, other):
        return self.high < other.low

    def __le__(self, other):
        return self.low <= other.high


def test_lists_of_run_time_length_compare_their_items_with_the_same_operator():
    def compared(x):
        wide, narrow = [Span(v, v + 2) for v in x], [Span(v + 1, v + 1) for v in x]
        return wide < narrow, wide <= narrow, wide > narrow, wide >= narrow

    plays_as_python(lambda jit: [jit(compared)(np.arange(float(n))) for n in (0, 3)])


class Route(NamedTuple):
    """Its `>` and its `!=` are still the tuple's."""

    node: float
    cost: float

    def __lt__(self, other):
        return self.cost < other.cost

    def __eq__(self, other):
        return self.cost == other.cost

    __hash__ = tuple.__hash__


@pytest.mark.parametrize(
    "function",
    [
        lambda x: Route(x[0], x[1]) > Route(x[1], x[0]),
        lambda x: Route(x[0], 1.0) != Route(x[1], 1.0),
        lambda x: max(Route(x[0], x[1]), Route(x[1], x[0])).node,
        lambda x: max([Route(v, -v) for v in x]).node,
        lambda x: min(x[0], x[1], key=lambda v: Route(v, -v)),
        lambda x: [Route(v, 1.0) for v in x] == [Route(-v, 1.0) for v in x],
    ],
)
def test_a_named_tuple_keeps_the_comparisons_that_it_does_not_define(function):
    plays_as_python(lambda jit: [jit(function)(np.array(x)) for x in ([1.0, 2], [2.0, 1])])


def test_min_and_max_call_their_key_once_for_each_argument_in_order():
    def cost(value):
        print(value)
        return value * value

    extremes = lambda x: (min(x[0], x[1], x[2], key=cost), max(x[0], x[1], x[2], key=cost))
    plays_as_python(lambda jit: [jit(extremes)(np.array([2.0, -1, 3]))])
