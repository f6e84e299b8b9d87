"""`math` and the built-in functions give Python's values, kinds of number and errors."""

import itertools
import math
import random

import numpy as np
import pytest

import fissile as fs
from support.like_python import behaves

FLOATS = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -2.5,
    3.5,
    5e-324,
    710.0,
    -1e4,
    1e308,
    math.inf,
    -math.inf,
    math.nan,
]
INTS = [0, 1, -1, 6, -15, 20, 21, 2**53 + 1, 2**63 - 1, -(2**63)]
SINGLE = [(x,) for x in [*FLOATS, 0, -3, 7, True, np.float32(2.5), np.uint8(4), np.True_, 1j]]

UNARY = """acos acosh asin asinh atan atanh cbrt ceil cos cosh degrees erf erfc exp exp2 expm1 fabs
    floor frexp isfinite isinf isnan log log10 log1p log2 modf radians sin sinh sqrt tan tanh ulp"""
BINARY = "atan2 copysign fmod hypot isclose log nextafter pow remainder"


@pytest.mark.parametrize("name", UNARY.split())
def test_functions_of_one_float(name):
    function = getattr(math, name)
    behaves(lambda x: function(x), SINGLE, ulps=4)


@pytest.mark.parametrize("name", BINARY.split())
def test_functions_of_two_floats(name):
    function = getattr(math, name)
    ulps = 4 * (name in ("atan2", "hypot", "log", "pow"))
    behaves(lambda x, y: function(x, y), itertools.product(FLOATS, FLOATS), ulps=ulps)


def test_ldexp_rounds_once():
    exponents = [0, 3, -1, -1073, -1075, 1023, 1024, 2097, -2098, 2**62, -(2**62), 1.0]
    behaves(lambda x, k: math.ldexp(x, k), itertools.product(FLOATS, exponents))


@pytest.mark.parametrize("function", [math.gcd, math.lcm, math.comb, math.perm])
def test_functions_of_two_ints(function):
    small = [0, 1, -1, 2, 6, 20, 33, 66, 70]
    calls = itertools.product(*[INTS if function in (math.gcd, math.lcm) else small] * 2)
    calls = [pair for pair in calls if function is not math.lcm or -(2**63) not in pair]
    behaves(lambda a, b: function(a, b), [*calls, (4.0, 2), (np.uint8(6), np.int32(4))])


def test_functions_of_one_int():
    behaves(lambda n: math.isqrt(n), [(n,) for n in [*INTS, 2**52 - 1, 3037000499**2 - 1, 2.0]])
    behaves(lambda n: math.isqrt(n & 2**64 - 1), [(n,) for n in INTS])
    behaves(lambda n: math.factorial(n), [(n,) for n in [*INTS[:7], 200]])
    behaves(lambda n: math.factorial(n) % 2**32, [(25,), (200,)])
    methods = lambda n: (n.bit_length(), n.bit_count(), n.numerator, n.denominator, n.conjugate())
    behaves(methods, [(n,) for n in INTS])


def test_methods_exist_where_the_class_has_them():
    scalars = [(x,) for x in [*FLOATS, 3, np.float32(2), np.int32(-5)]]
    behaves(lambda x: x.is_integer(), scalars)
    behaves(lambda x: x.bit_length(), scalars)
    behaves(lambda x: (x.real, x.imag, x.conjugate()), [(2,), (2.5,), (1 + 2j,)])


def test_pow_with_a_modulus():
    moduli = [0, 1, -7, 12, 10**9 + 7, 2**61 - 1]
    calls = itertools.product([0, 5, -(2**62) - 1], [0, 1, 77, -1], moduli)
    behaves(lambda a, k, m: pow(a, k, m), [*calls, (2.0, 2, 3)])
    behaves(lambda k: pow(3, k, mod=17) + pow(2, k), [(5,)])


@pytest.mark.parametrize("function", [int, float, complex, bool, round])
def test_conversions(function):
    more = [(2.0**63,), (-(2.0**63),), (2**53 + 1,), (np.uint64(2**64 - 1),), (np.float64("nan"),)]
    behaves(lambda x: function(x), SINGLE + more)


def test_item_and_numpys_scalar_types():
    behaves(lambda x: x.item() // 2, [(np.uint64(2**64 - 1),), (np.float32(3),)])
    behaves(lambda x: np.uint8(x), [(3.9,), (300,), (-1,), (math.nan,), (math.inf,)])


def test_round_takes_the_exact_value_of_a_float():
    draw = random.Random(0)
    ties = [
        2.675,
        0.125,
        0.375,
        -0.005,
        1.005,
        25.0,
        35.0,
        250.00000000000003,
        1e22,
        4503599627370497.0,
    ]
    drawn = [(draw.randrange(10**6) * 10 + 5) / 10 ** draw.randrange(1, 6) for _ in range(20)]
    calls = itertools.product([*ties, *drawn, *FLOATS], [0, 1, 2, 3, 15, -1, -2, -22])
    behaves(lambda x, k: round(x, k), [*calls, (0.5, 40), (1e5, -40)])
    behaves(lambda x: (round(x, 2), round(x, -1)), [(x,) for x in [*ties, *map(np.float64, ties)]])


def test_round_of_an_int_takes_ties_to_even():
    numbers = [25, 35, -25, 1234, 5 * 10**18, 2**63 - 1, -(2**63), True]
    behaves(
        lambda n, k: round(n, k),
        itertools.product(numbers, [2, -1, -3, -18, -19, -20, -99]),
        may_widen=True,
    )
    behaves(lambda n: round(n, -1), [(n,) for n in numbers])


def test_min_and_max_keep_the_first_of_what_has_no_order():
    rows = [[1, math.nan, 3], [math.nan, 1, 3], [math.nan], [-math.inf, math.nan], []]
    behaves(lambda x: (max(x), min(x)), [(np.array(row, np.float32),) for row in rows])
    behaves(
        lambda x: (max(v for v in x), min(x, default=7)), [(np.array(row, float),) for row in rows]
    )
    behaves(
        lambda a, b: (max(a, b), min(a, b)),
        itertools.product([1, 2**53 + 1, 2.0**53, math.nan], repeat=2),
    )


def test_sum_has_the_type_of_its_steps():
    arrays = [np.full(3, 200, np.uint8), np.ones(3, bool), np.ones(2, np.float32), np.ones(0)]
    behaves(lambda x: (sum(x), math.prod(x), sum(x, 0.5)), [(x,) for x in arrays], may_widen=True)
    behaves(lambda x: sum(x) / len(x), [(x,) for x in arrays])


def test_a_tested_operand_needs_no_check():
    def f(x, n):
        total = math.sqrt(x * x + 1) / (abs(n % 5) + 1) + math.exp(-(x * x))
        if x > 0:
            total += math.log(x) + 1 / x
        return total

    assert "check" not in str(fs.explain(fs.jit(f, on="cpu"), 1.0, 2))
