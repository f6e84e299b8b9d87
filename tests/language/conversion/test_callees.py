import math
import random

import numpy as np
import pytest

import fissile as fs
from support.traced import agrees_with_python, call, compiled, same, traced

X = np.float32([3, 1, 4])
TABLE = np.arange(12.0).reshape(4, 3)


def test_built_in_functions():
    def f(x, a, n):
        numbers = int(a), float(n), bool(n), abs(a), round(a), round(a, 1), complex(a, n), len(x)
        extremes = min(a, n), max(n, 2, a), min([a, -a], key=abs), max((n, a), (1, 0.0))
        reduced = sum(x), sum([a, n], 3), min(x), max(x), any(x > n), all([a, n]), divmod(n, 2)
        kinds = isinstance(n, int), isinstance(a, int), isinstance(x, np.ndarray)
        return numbers, extremes, reduced, kinds, np.float32(a), np.int8(n)

    agrees_with_python(f, [(X, a, n) for a, n in ((2.5, 1), (-3.75, 0), (0.5, 7))])


def test_min_and_max_order_nan_as_python_does():
    agrees_with_python(lambda a, b: (min(a, b), max(a, b)), [(1.0, math.nan), (math.nan, 1.0)])


def test_nested_tuples_compare_as_in_python():
    def f(a, b, c):
        left, right = ((a, b), c), ((b, c), a)
        orders = left < right, left <= right, left > right, left >= right, (a,) < (b, c)
        return orders, min(left, right), max((a, (b, c)), (b, (c, a)))

    agrees_with_python(f, [(a, b, c) for a in (0, 1) for b in (0, 1) for c in (0, 1)])


def test_python_numbers_stay_weak():
    same(call(lambda x: x * math.sqrt(x[2]) * float(x[1]) * int(x[1]) * len(x), X), X * 6)


def test_math():
    names = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh"
    names += " tanh asinh atanh erf erfc fabs floor ceil degrees radians isnan isinf isfinite"

    def f(a, n):
        pairs = math.atan2, math.pow, math.fmod, math.copysign, math.hypot, math.log, math.isclose
        return [
            *[getattr(math, name)(a) for name in names.split()],
            *[function(a, n) for function in pairs],
            *[math.acosh(n), math.gcd(n, 12), math.isqrt(n), math.prod([a, n])],
            math.dist((a, 1), (2, math.trunc(n / 4))),
        ]

    run = compiled(f, np.float32(0), 2)
    for args in (np.float32(0.25), 18), (np.float32(0.75), 94906267**2 - 1):
        np.testing.assert_allclose(run(*args), f(*args), rtol=1e-14)
        assert run(*args)[-3] == math.isqrt(args[1])


def test_numpys_constructors():
    def f(x, n):
        empty = np.empty((n, len(x)), x.dtype)
        empty[...] = x
        return (
            *(np.zeros(x.shape), np.ones(n, int), np.full(n, x[0]), np.arange(n), np.eye(n), empty),
            *(np.linspace(0, x[2], n + 2), np.array([x[0], x[1]]), np.asarray(x)),
        )

    agrees_with_python(f, [(X, 0), (X, 3)])


def test_a_global_array_takes_run_time_indices():
    def f(x, n):
        return TABLE[n], TABLE[n, 1], TABLE[:n], TABLE.dot(x), TABLE[1, 2]

    agrees_with_python(f, [(X, 0), (X, 3)])


def assigned_at_run_time(x, n):
    out = np.zeros((2, 3))
    both, row = (out, [out]), out[1]
    out[0, 0] = 7
    for i in range(n):
        row[i] = x[i]
        out[0, 1:] += 1
    return both, row, np.concatenate(both[1])


def assigned_under_a_condition(x, n):
    a, b, c = np.arange(3.0), np.ones(3), np.zeros(3, int)
    if n > 1:
        a[0] = 5
        b.fill(2)
    np.add.at(c, n % 3, 4)
    np.multiply(b, x, out=b)
    return a, b, c


def assigned_after_use(x, n):
    weights = np.ones(3)
    before = x * weights
    weights[0] = 5
    return before, x * weights


def stays_constant(x, n):
    matrix = np.eye(3)
    for i in range(40):
        matrix[i % 3, 0] += 1
    return x.sum(axis=int(np.linalg.det(matrix) < 0))


@pytest.mark.parametrize(
    "function",
    [assigned_at_run_time, assigned_under_a_condition, assigned_after_use, stays_constant],
)
def test_numpy_arrays_made_while_tracing(function):
    agrees_with_python(function, [(X, 0), (X, 3)])


def test_a_numpy_array_is_scratch_space_in_a_scalar_function():
    def one_hot(i):
        row = np.zeros(3, np.int8)
        row[i] = 1
        return row

    same(call(lambda n: fs.generate(n, one_hot), 3), np.eye(3, dtype=np.int8))


def writes_from_a_scalar_function(x):
    out = np.zeros(3)

    def store(i):
        out[i] = 1
        return i

    return fs.generate(3, store)


@pytest.mark.parametrize(
    ("function", "error", "cause"),
    [
        (lambda x: fs.map(lambda a: a * random.random(), x), fs.Unsupported, "on the host"),
        (lambda x: math.sqrt(x), TypeError, "scalar"),
        (writes_from_a_scalar_function, TypeError, "in parallel"),
    ],
)
def test_bad_input(function, error, cause):
    with pytest.raises(error, match=cause) as caught:
        traced(function, X)
    assert __file__ in str(caught.value)


class Settings:
    gain = 2


def amplified(x):
    return x * Settings.gain + TABLE[0]


def test_what_a_function_and_its_helpers_read_is_recorded():
    offset = 1
    guards = traced(lambda x: amplified(x) + offset, X).guards
    names = {guard.name for guard in guards}
    assert names == {
        "<lambda>",
        "amplified",
        "Settings",
        "Settings.gain",
        "TABLE",
        "offset",
        "arg0",
        "np.geterr()",
    }


def test_a_list_that_contains_itself_can_be_passed_to_a_call():
    def scaled(x):
        ring = [1]
        ring.append(ring)
        return x * len(ring)

    assert fs.jit(scaled, on="reference")(np.arange(3)).tolist() == [0, 2, 4]


def test_a_constant_is_rounded_to_a_run_time_number_of_digits():
    def rounded(n):
        return round(2.718, n), round(1234, -n), round(np.float32(2.718), n)

    agrees_with_python(rounded, [(0,), (2,)])


def test_out_takes_an_array_that_is_made_in_the_call():
    def divided(x):
        return np.divide(1, x, out=np.zeros(3), where=x != 0)

    agrees_with_python(divided, [(np.array([2.0, 0, 4]),)])
