"""Operators, promotion and casts, on every element type."""

import math
import operator

import numpy as np
import pytest

import fissile as fs
from support.agreement import DTYPES, FLOATS, INTEGERS, agrees, assert_same, extremes, pairs, sample

COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]
OPERATORS = {
    "b": ["add", "mul", "truediv", "and_", "or_", "xor"],
    "i": [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "and_",
        "or_",
        "xor",
        "lshift",
        "rshift",
    ],
    "f": ["add", "sub", "mul", "truediv", "floordiv", "mod"],
}


def applied(names, *operands):
    return {name: getattr(operator, name)(*operands) for name in names}


def operators(x, y):
    kind = x.dtype.kind.replace("u", "i")
    unary = {"b": ["invert"], "i": ["invert", "neg", "pos"], "f": ["neg", "pos"]}[kind]
    return applied(OPERATORS[kind] + COMPARISONS, x, y) | applied([*unary, "abs"], x)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_operators_on_extreme_values(on, dtype):
    operands = pairs(extremes(dtype), extremes(dtype))
    agrees(on, lambda xp, x, y: operators(x, y), [operands], signed_zeros=True)


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64, np.float32])
def test_the_same_operators_work_on_scalars(on, dtype):
    operands = pairs(extremes(dtype), extremes(dtype))
    agrees(
        on,
        lambda fs, x, y: fs.map(lambda a, b: tuple(operators(a, b).values()), x, y),
        [operands],
        expected=lambda x, y: tuple(operators(x, y).values()),
    )


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_operators_with_a_constant(on, dtype):
    constants = [0, 1, 2, 7, 8, 64, np.iinfo(dtype).max] + [-1, -3] * (dtype.kind == "i")
    names = ["floordiv", "mod", "mul", "lshift", "rshift"]
    function = lambda xp, x: {c: applied(names, x, c) for c in constants}
    agrees(on, function, [(extremes(dtype),)])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_division_by_a_run_time_scalar_never_traps(on, dtype):
    calls = [(x, y) for x in extremes(dtype) for y in np.array([-1, 0, 3], dtype)]
    agrees(on, lambda xp, x, y: (x // y, x % y), calls)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_promotion_with_every_other_type(on, dtype):
    def function(xp, x, *others):
        return {str(y.dtype): (x + y, x < y, x == y, xp.maximum(x, y)) for y in others}

    others = [np.resize(extremes(other), 17 * 27) for other in DTYPES]
    agrees(on, function, [(np.repeat(np.resize(extremes(dtype), 27), 17), *others)])


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int32, np.uint64, np.float32])
def test_python_scalars_are_weak_and_numpy_scalars_are_not(on, dtype):
    def function(xp, x, flag, whole, real, strong):
        scalars = [flag, whole, real, strong, True, 3, 0.1, np.int16(3), np.float64(0.1)]
        return [(x * s, s + x) for s in scalars]

    agrees(on, function, [(sample(9, dtype), True, 100, 0.1, np.float64(0.1))])


def test_comparing_with_a_python_integer_outside_the_type(on):
    function = lambda xp, x, k: (x < k, x == k, x > -1, x < 1000)
    agrees(on, function, [(extremes(np.uint8), k) for k in (-1, 100, 256, 2**40)])


def test_indices_and_extents_are_weak(on):
    def function(fs, x):
        return fs.generate(x.shape, lambda i: (i * x[i], i)), x / x.shape[0]

    expected = lambda x: ((np.arange(5, dtype=x.dtype) * x, np.arange(5)), x / 5)
    agrees(on, function, [(sample(5, np.float32),)], expected=expected)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64])
def test_integer_powers_wrap(on, dtype):
    operands = pairs(extremes(dtype), np.array([0, 1, 2, 3, 5, 63, 127], dtype))
    agrees(on, lambda xp, x, y: (x**y, x**0, x**2, x**3, 2**y), [operands])


def saturated(x, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    whole = [0 if math.isnan(v) else int(min(max(v, low), high)) for v in x.tolist()]
    return np.array(whole, dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_casts_to_every_type(on, dtype):
    def expected(x):
        saturates = lambda to: dtype.kind == "f" and to.kind in "iu"
        return {str(to): saturated(x, to) if saturates(to) else x.astype(to) for to in DTYPES}

    x = extremes(dtype)
    if dtype.kind == "f":
        limits = [sign * 2.0**bits for bits in (7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1)]
        x = np.concatenate([x, np.array(limits, dtype), np.nextafter(np.array(limits, dtype), 0)])
    function = lambda fs, x: {str(to): x.astype(to) for to in DTYPES}
    agrees(on, function, [(x,)], expected=expected)


def test_wide_integers_round_once_to_doubles(on):
    x = np.random.default_rng(0).integers(-(2**63), 2**63, 640) >> np.arange(640) % 64
    np.testing.assert_array_equal(fs.run(fs.astype(x, fs.float64), on=on), x.astype(np.float64))


def test_a_pair_of_casts_still_rounds(on):
    def function(xp, x, k):
        return x.astype(np.float32).astype(np.float64), k.astype(np.int8).astype(np.int64)

    agrees(on, function, [(extremes(np.float64), extremes(np.int64))])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats_are_neither_contracted_nor_reassociated(on, dtype):
    def function(xp, x, y, z):
        return x * y + z, (x + 1e8) - 1e8, x / 3, (x * 0.1) * 0.3, x + 0, x * 0, x - x, 0 - x

    rough = np.random.default_rng(0).normal(size=(3, 1000)).astype(dtype)
    agrees(on, function, [tuple(rough), (extremes(dtype),) * 3], signed_zeros=True)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint64, *FLOATS], ids=str)
def test_where_minimum_and_maximum(on, dtype):
    def function(xp, x, y):
        chosen = xp.where(x < y, x, y), xp.where(x, y, 1), xp.where(x == y, 1, 2.5)
        return *chosen, xp.minimum(x, y), xp.maximum(x, y)

    agrees(on, function, [pairs(extremes(dtype), extremes(dtype))])


def test_constants_units_and_their_scalars(on):
    three = fs.unit(fs.constant(3, np.int16))
    results = fs.run(
        (three, fs.unit(fs.the(three) * 2), fs.use(np.ones(2, np.int8)) + three), on=on
    )
    assert_same(results, (np.int16(3), np.int16(6), np.array([4, 4], np.int16)))
