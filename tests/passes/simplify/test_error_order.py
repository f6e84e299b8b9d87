"""Errors come in Python's order, and a loop with one kind of error does not pay for that."""

import math

import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import Bounded, Generate, Lambda
from support.like_python import behaves
from support.plans import kernels, nodes

X = np.arange(4.0)


def then_a_division(x, i, k):
    item = x[i]
    return item + 1 // k


def then_a_sure_error(x, i, k):
    item = x[i]
    return item + 1 // 0


def then_a_raise(x, i, k):
    item = x[i]
    if k == 0:
        raise KeyError("k")
    return item


def then_a_mismatch(x, i, k):
    item = x[i]
    return item + x[: 2 + 2 * k] + x


def then_an_unbound_name(x, i, k):
    item = x[i]
    if k:
        other = 1
    return item + other


def in_a_write(x, i, k):
    x[i] = 1
    return 1 // k


def in_a_list(x, i, k):
    item = list(range(len(x)))[i]
    return item + 1 // k


def in_a_branch(x, i, k):
    item = x[i] if i > 1 else 0.0
    return item + 1 // k


def in_an_earlier_loop(x, i, k):
    total = 0.0
    for j in range(i + 1):
        total += x[j]
    return total + 1 // k


def in_the_same_step(x, i, k):
    total = 0.0
    for j in range(i + 1):
        total = total / 2 + x[j] + 1 // (j - len(x) - 9 * k)
    return total


def in_a_gather(x, i, k):
    return x[np.arange(i)], 1 // k


def in_a_gather_before_a_mismatch(x, i, k):
    return x[np.arange(i)], x[: 2 + 2 * k] + x


def in_a_scatter(x, i, k):
    x[np.arange(i)] = 2
    return 1 // k


def after_a_division(x, i, k):
    share = 1 // k
    return x[i] + share


def unbound_after_a_loop(x, i, k):
    for j in range(k):
        last = x[j]
    return last + 1 // k


def unbound_in_a_closure(x, i, k):
    for j in range(k):
        last = x[j]
    return (lambda: last)() + 1 // k


def a_division_in_a_loop_then_a_mismatch(x, i, k):
    total = 0
    for j in range(i):
        total += 1 // (j - 5)
    return total + x[: 2 + 2 * k] + x


def error_of(function, *args):
    with pytest.raises((ArithmeticError, LookupError, NameError, ValueError)) as caught:
        function(X.copy(), *args)
    return caught.type


@pytest.mark.parametrize("on", ["reference", "cpu"])
@pytest.mark.parametrize(
    "function",
    [
        then_a_division,
        then_a_sure_error,
        then_a_raise,
        then_a_mismatch,
        then_an_unbound_name,
        in_a_write,
        in_a_list,
        in_a_branch,
        in_an_earlier_loop,
        in_the_same_step,
        in_a_gather,
        in_a_gather_before_a_mismatch,
        in_a_scatter,
        after_a_division,
        unbound_after_a_loop,
        unbound_in_a_closure,
        a_division_in_a_loop_then_a_mismatch,
    ],
)
def test_the_first_of_two_errors_is_raised(function, on):
    assert error_of(fs.jit(function, on=on), 9, 0) is error_of(function, 9, 0)
    behaves(function, [(X, 3, 1)], on)


@pytest.mark.parametrize("on", ["reference", "cpu"])
def test_the_later_error_is_raised_if_the_index_is_good(on):
    behaves(in_an_earlier_loop, [(X, 3, 0), (X, 9, 1)], on)


@pytest.mark.parametrize("on", ["reference", "cpu"])
def test_a_bad_array_of_indices_stops_a_later_print(on, capsys):
    def shown(x, i):
        picked = x[np.arange(i)]
        print("picked")
        return picked

    assert error_of(fs.jit(shown, on=on), 9) is IndexError
    assert not capsys.readouterr().out


def indices_as_effects(function, *args):
    functions = nodes(Lambda, function, *args)
    return [x for each in functions for x in each.effects if isinstance(x, Bounded)]


def test_a_check_of_the_arguments_leaves_an_earlier_loop_alone():
    def mean(x, at, k):
        total = 0
        for j in range(len(at)):
            total += x[at[j]]
        return total + 1 // k

    assert not indices_as_effects(mean, np.arange(9), np.arange(9), 2)


def test_a_loop_with_two_kinds_of_error_is_still_a_kernel():
    def roots(x, out):
        for j in range(len(x)):
            out[j] = math.sqrt(x[j])

    def moduli(x, out):
        for j in range(len(x)):
            out[j] = abs(x[j])

    assert kernels(roots, X, X.copy()) == kernels(moduli, X, X.copy()) != []


def test_a_gather_fuses_across_a_check_of_shapes():
    def sparse_product(starts, columns, values, x):
        y = np.empty(len(starts) - 1)
        for i in range(len(y)):
            row = slice(starts[i], starts[i + 1])
            y[i] = values[row] @ x[columns[row]]
        return y

    made = nodes(Generate, sparse_product, np.arange(5), np.arange(4), X, X)
    assert made and not any(op.free for op in made)


def before_a_check_of_items(x, at, d):
    picked = x[at]
    return np.choose(d - 1, [picked, 2 * picked])


def before_a_power(x, at, d):
    return x[at] + 2 ** (d - 1)


def after_a_power(x, at, d):
    weights = 2 ** (d - 1)
    return x[at] + weights


def after_flat_positions(x, at, d):
    flat = np.ravel_multi_index((d - 1, d), (3, 3))
    return x[at] + flat


@pytest.mark.parametrize("on", ["reference", "cpu"])
@pytest.mark.parametrize(
    "function", [before_a_check_of_items, before_a_power, after_a_power, after_flat_positions]
)
def test_a_gather_and_a_check_of_items_fail_in_order(function, on):
    for at, d in [([9, 1], [1, 0]), ([1, 9], [0, 1])]:
        args = np.array(at), np.array(d)
        assert error_of(fs.jit(function, on=on), *args) is error_of(function, *args)


@pytest.mark.parametrize("on", ["reference", "cpu"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, d: (2 ** (d - 1))[0],
        lambda x, d: np.unravel_index(d - 1, (2, 2))[0][0],
        lambda x, d: np.ravel_multi_index((d - 1, d), (3, 3))[0],
        lambda x, d: np.vectorize(math.log)(d)[0],
        lambda x, d: np.apply_along_axis(lambda row: math.log(row[0]), 1, d[:, None])[0],
        lambda x, d: [len([math.log(d[j]) for j in range(2 * int(x[i]))]) for i in range(2)],
    ],
)
def test_an_item_that_no_result_needs_raises_its_value_error(function, on):
    assert error_of(fs.jit(function, on=on), np.array([1, 0])) is ValueError
