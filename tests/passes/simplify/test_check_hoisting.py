"""Ordinary index arithmetic, counters and accumulators leave no check and no tag in their loops."""

import itertools
import math

import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import Check, For, Prim, While, build
from fissile.ir.array.walk import substitute
from fissile.ir.types import BOOL
from fissile.passes.simplify.check_hoisting import _expanded
from support.like_python import behaves
from support.plans import floats, nodes

X = floats(64)


def flat_indices(x, n, m):
    total = np.float32(0)
    for i in range(1, n - 1):
        for j in range(-m, m + 1):
            if 0 <= i + j < len(x):
                total += x[(i * m + j) // n % len(x)] * (i / n)
    return total


def nested_counters(x, n, m):
    count = total = 0
    for i in range(n):
        for j in range(i, m):
            if x[j] > x[i]:
                count += 1
                total += i * j
    return count * m, total


def search_with_a_break(x, n, m):
    for k in range(n):
        if x[k * m + 1] > 0.5:
            break
    return k


def bisection(x, n, m):
    low, high = 0, len(x)
    while low < high:
        middle = (low + high) // 2
        if x[middle] < 0.5:
            low = middle + 1
        else:
            high = middle
    return low


def masked_generator(x, n, m):
    for _ in range(n):
        m = (m * 6364136223846793005 + 1) % 2**64
    return m >> 11


@pytest.mark.parametrize(
    "function", [flat_indices, nested_counters, search_with_a_break, bisection, masked_generator]
)
def test_loops_hold_no_check_of_arithmetic(function):
    assert not [check for check in nodes(Check, function, X, 8, 2) if check.free]


def conditional_sum(x):
    total = 0
    for item in x:
        if item > 0.5:
            total += item
    return total


def decaying_sum(x):
    level = 0.0
    for item in x:
        level = 0.9 * level + item
    return level


def least_item(x):
    best = math.inf
    for item in x:
        best = min(best, item * best)
    return best


@pytest.mark.parametrize("function", [conditional_sum, decaying_sum, least_item])
def test_an_accumulator_that_starts_as_a_python_number_is_one_value(function):
    [loop] = nodes(For | While, function, X)
    assert [dtype for dtype, _ in loop.outputs] == [X.dtype]


def sum_from_an_argument(x, start):
    for i in fs.prange(len(x)):
        start += x[i]
    return start


def brightest(x, start):
    top = -1
    for item in x.astype(np.uint8):
        if item > top:
            top = item
    return top


def earliest(x, start):
    best = math.inf
    for item in x.astype(np.int64):
        best = min(best, item)
    return best


def inverse_of_the_largest(x, start):
    top = 0.0
    for item in x:
        top = max(top, item)
    return 1 / top


@pytest.mark.parametrize(
    "function", [sum_from_an_argument, brightest, earliest, inverse_of_the_largest]
)
def test_a_type_that_can_be_told_leaves_a_reduction_parallel(function):
    assert not nodes(For, function, X, 0.5)
    behaves(function, [(np.float32([2, 240, 3])[:n], 0.5) for n in (0, 1, 3)], "cpu")


def test_steps_on_an_array_that_changes_its_type_have_no_branch():
    def f(u, steps):
        for _ in range(steps):
            u = (np.roll(u, 1) + u) / 2
        return u

    [loop] = nodes(For, f, X.astype(np.uint8), 5)
    assert [dtype for dtype, _ in loop.outputs] == [np.float64]


def escape_in_parts(cx, cy):
    x = y = 0.0
    for step in range(100):
        x, y = x**2 - y**2 + cx, 2 * x * y + cy
        if x**2 + y**2 > 4:
            return step
    return -1


def escape(cx, cy):
    z, steps = 0j, 0
    while steps < 100 and abs(z) <= 2:
        z = z**2 + (cx + cy * 1j)
        steps += 1
    return steps


@pytest.mark.parametrize("element", [escape_in_parts, escape])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_constant_start_brings_none_of_pythons_checks(element, dtype):
    found = nodes(Check, lambda x: fs.map(element, x, x), X.astype(dtype))
    assert not [check for check in found if check.free]


@pytest.mark.parametrize("op", ["add_fits", "subtract_fits", "multiply_fits"])
def test_what_stays_is_expanded_exactly(op):
    edges = [0, 1, -1, 2, -3, 2**31, 3037000500, 2**62, -(2**62), 2**63 - 1, -(2**63)]
    for a, b in itertools.product(map(build.const, edges), repeat=2):
        for hidden in ((a,), (b,), (a, b)):
            variables = {value: build.var(value.dtype) for value in hidden}
            test = _expanded(Prim(op, BOOL, tuple(variables.get(x, x) for x in (a, b))))
            [found] = substitute([test], {var.id: value for value, var in variables.items()})
            assert found is build.prim(op, a, b), (a.value, b.value)
