"""A list changes in place and grows by doubling, whatever is read before and used after."""

import collections
import heapq

import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import Filter, For, While
from fissile.ir.array.walk import postorder
from support.traced import traced

X = np.random.default_rng(0).integers(0, 1000, 4000)


def stack(x):
    items, total = [], 0
    for v in x:
        top = items[-1] if items else x[0]
        if v % 4:
            items.append(v)
        elif items:
            total += items.pop()
        total += top
    return total


def queue_of_pairs(x):
    items, total = collections.deque([(0, 0.5)]), 0
    for v in x.tolist():
        last, weight = items[-1]
        if v % 3:
            items.append((v, weight))
        elif len(items) > 1:
            items.popleft()
        total += last
    return total


def table(x):
    rows, total = [[0] * len(x) for _ in range(len(x) // 1000)], 0
    for k, v in enumerate(x.tolist()):
        old = rows[v % len(rows)][k // 2]
        if v % 3:
            rows[k % len(rows)][k] = 3 * v
        total += 2 * old
    return total


def heap(x):
    items, total = [], 0
    for k, v in enumerate(x):
        heapq.heappush(items, (v, k))
    while items:
        total ^= heapq.heappop(items)[1] * len(items)
    return total


@pytest.mark.parametrize("function", [stack, queue_of_pairs, table, heap])
def test_no_step_copies_the_list(function):
    jitted, before = fs.jit(function, on="cpu"), fs.stats()
    with fs.profile() as profile:
        assert jitted(X) == function(X)
    assert not profile.copies
    assert (fs.stats() - before).launches < 100


@pytest.mark.parametrize(
    ("function", "filters"),
    [
        (lambda x: [v * 0.5 for v in x], 0),
        (lambda x: [v * 0.5 for v in x if v > 3], 1),
        (lambda x: [[u - v for u in x] for v in x], 0),
    ],
)
def test_a_comprehension_of_independent_elements_is_no_loop(function, filters):
    nodes = postorder(traced(function, X).program.roots)
    assert not any(isinstance(node, For | While) for node in nodes)
    assert sum(isinstance(node, Filter) for node in nodes) == filters


def test_a_size_that_overflows_is_a_memory_error():
    with pytest.raises(MemoryError):
        fs.jit(lambda n: ([1, 2, 3, 4] * n)[-1], on="reference")(2**62)
