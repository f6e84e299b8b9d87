"""The operators on Python's numbers give Python's values and errors, at every edge."""

import itertools
import math
import operator
import random

import numpy as np
import pytest

import fissile as fs
from support.like_python import behaves

INTS = [0, 1, -1, 2, -7, 63, 64, 2**32, 2**53 + 1, 2**63 - 1, -(2**63), 3037000500]
FLOATS = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -2.5,
    3.0,
    2.0**53,
    2.0**63,
    1e200,
    math.inf,
    -math.inf,
    math.nan,
]
COMPLEX = [0j, 1 + 2j, -3 + 0j]
BOOLS = [False, True]
M64 = 2**64 - 1

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv]
DIVISIONS = [operator.floordiv, operator.mod, divmod]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
BITWISE = [operator.and_, operator.or_, operator.xor]


def pairs(left, right):
    return list(itertools.product(left, right))


def named(function):
    return function.__name__


@pytest.mark.parametrize("op", ARITHMETIC + DIVISIONS + COMPARISONS + BITWISE, ids=named)
def test_operators_on_ints_and_bools(op):
    behaves(lambda a, b: op(a, b), pairs(INTS, INTS) + pairs(BOOLS, [*BOOLS, 5]))


@pytest.mark.parametrize("op", ARITHMETIC + DIVISIONS + COMPARISONS + BITWISE, ids=named)
def test_ints_that_need_the_64th_bit(op):
    def f(a, b, is_large, are_large):
        return op(a & M64 if is_large else a, b & M64 if are_large else b)

    few = [0, 3, -1, -7, 2**63 - 1, -(2**63)]
    behaves(f, [(*x, *y) for x in pairs(few, few) for y in pairs(BOOLS, BOOLS)[1:]])


@pytest.mark.parametrize("op", [operator.lshift, operator.rshift, operator.pow], ids=named)
def test_shifts_and_powers_of_ints(op):
    behaves(
        lambda a, b: op(a, b), pairs(INTS, [0, 1, 2, 3, 22, 23, 62, 63, 64, 65, -1, -2]), ulps=2
    )
    for constant in (0, 1, 2, 5, 63, 64, 70):
        behaves(lambda a, k=constant: op(a, k), [(a,) for a in INTS])
    behaves(lambda k: op(2, k), [(k,) for k in (0, 5, 61, 62, 63, 64, 200, -1)])


@pytest.mark.parametrize("op", [operator.neg, operator.pos, abs, operator.invert], ids=named)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_unary_operators(op):
    behaves(lambda a: op(a), [(a,) for a in INTS + FLOATS + COMPLEX + BOOLS])
    behaves(lambda a: op(a & M64), [(a,) for a in INTS])


@pytest.mark.parametrize("op", ARITHMETIC + DIVISIONS + COMPARISONS, ids=named)
def test_operators_on_floats(op):
    mixed = pairs([0, -7, 2**53 + 1, 2**63 - 1, True], FLOATS)
    calls = pairs(FLOATS, FLOATS) + mixed + [pair[::-1] for pair in mixed]
    behaves(lambda a, b: op(a, b), calls + pairs(COMPLEX, [*COMPLEX, 0, -3, 0.5]))


def test_powers_of_floats_may_be_complex_or_fail():
    behaves(
        lambda a, b: a**b,
        pairs(FLOATS, [0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 2, -3, math.inf, -math.inf, math.nan]),
        ulps=2,
    )
    behaves(lambda a: (a**2, a**0.5), [(a,) for a in FLOATS], ulps=1)
    behaves(lambda a, b: a**b, pairs(COMPLEX, [0, 2, -1, 0.5, 1j]))


def test_a_quotient_of_ints_is_rounded_once():
    draw = random.Random(0)
    sizes = lambda: draw.choice([-1, 1]) * draw.getrandbits(draw.choice([3, 54, 60, 63]))
    behaves(lambda a, b: a / b, [(sizes(), sizes()) for _ in range(60)] + [(3 * (2**53 + 1), 3)])


@pytest.mark.parametrize("constant", [2**53 + 1, 2**63, 10**30, -(10**30), 10**400], ids=range(5))
def test_comparisons_with_large_constants_are_exact(constant):
    f = lambda a: (a < constant, a <= constant, a == constant, constant < a)
    behaves(f, [(a,) for a in [*INTS, *FLOATS, 1e30, -1e30]])


@pytest.mark.parametrize(
    "hashed",
    [
        lambda a, b: (a * b + 12345) & 0x7FFFFFFF,
        lambda a, b: (a * b + 1) % 2**64,
        lambda a, b: (a * b) % 2**64 >> 33,
        lambda a, b: (a * 6364136223846793005 + b) // 65536 % 32768,
        lambda a, b: ((a * b) >> 32) & 0xFFFFFFFF,
        lambda a, b: ((a << 13) ^ (b << 70) ^ ~a) & M64,
        lambda a, b: (a * 0x9E3779B97F4A7C15 - b**5) & M64,
        lambda a, b: (a * 10**30) % (1 << (b & 31)),
        lambda a, b: (a * a) & (abs(b % 1000)),
        lambda a, b: ((a * b) & M64) % 1000,
        lambda a, b: ((a * b) & M64) / 2**64,
        lambda a, b: float((a & M64) ^ ((a & M64) >> 7)),
        lambda a, b: np.uint64((a * b) & M64),
    ],
)
def test_arithmetic_under_a_mask_stays_exact(hashed):
    compiled = fs.jit(hashed, on="reference")
    for a, b in pairs(INTS, [1, -7, 2**53 + 1, -(2**63)]):
        assert compiled(a, b).item() == hashed(a, b), (a, b)


@pytest.mark.parametrize(
    "wide",
    [
        lambda a: (a * a) % 1000003,
        lambda a: (a * a) >> 40,
        lambda a: ((a * a) >> 40) & 0xFFFFFFFF,
        lambda a: (a * a) & -2,
        lambda a: (a * a) % 2**80,
        lambda a: (a << 64) > 0,
        lambda a: float(a * a),
        lambda a: np.ones(3)[a * a % 3],
        lambda a: int(a * 1e30) & 255,
    ],
)
def test_what_needs_more_than_64_bits_is_an_error_at_the_users_line(wide):
    with pytest.raises(OverflowError, match=r"more than 64 bits(.|\n)*test_arithmetic"):
        fs.jit(wide, on="reference")(2**40 + 3)


def test_random_expressions_are_exact_or_overflow():
    draw = random.Random(1)
    leaves = ["a", "b", "c", "(a & 255)", "(b % 7)", "3", "-5", "2**32", "2**63", str(M64), "2**64"]

    def expression(depth):
        if not depth:
            return draw.choice(leaves)
        left, op = (
            expression(depth - 1),
            draw.choice(["+", "-", "*", "//", "%", "&", "&", "|", "^", "<<", ">>"]),
        )
        shift = draw.choice(["1", "31", "63", "(c & 63)"])
        return f"({left} {op} {shift if op in ('<<', '>>') else expression(draw.randrange(depth))})"

    for _ in range(150):
        f = eval(f"lambda a, b, c: {expression(3)} + (a & 0)")
        behaves(f, [tuple(draw.choices(INTS, k=3)) for _ in range(6)], may_overflow=True)


def test_a_check_that_no_element_reaches_raises_nothing():
    assert fs.jit(lambda n, m: fs.generate(n, lambda i: 1 // m), on="reference")(0, 0).size == 0


def test_numpys_scalars_keep_numpys_arithmetic():
    scalars = [np.int64(0), np.uint8(200), np.float32(0), np.float64(2**53), np.True_]
    for op in (operator.add, operator.truediv, operator.floordiv, operator.eq):
        behaves(
            lambda a, b, op=op: (op(a, b), op(b, a)), pairs(scalars, [0, 300, 2**53 + 1, 0.1, True])
        )


def test_numpys_functions_give_numpys_scalars():
    x = np.ones(2, np.float32)
    behaves(
        lambda x, a: (x * np.clip(a, 0, 1), x * np.round(a), 1 / np.abs(a), x * abs(a)), [(x, 0.0)]
    )


def test_numpys_functions_give_pythons_numbers_their_default_types():
    behaves(lambda a, b: (np.add(a, b), np.abs(a)), [(True, True), (2**63 - 1, 1), (1, 0.5)])


def test_a_python_complex_takes_a_float64_for_a_float():
    f = lambda x, z, v: (x * (1j * v), x * (v * 1j), x * (z / v), x * (z + np.float64(1)))
    behaves(f, [(np.ones(2, np.float32), 2j, np.float64(v)) for v in (0, 4)])


def test_fast_math_raises_nothing_from_floats():
    f = lambda a, b: (a / b, math.log(b), (-a) ** 0.5)
    assert str(np.array(fs.jit(f, on="reference", fast_math=True)(1.0, 0.0))) == "[ inf -inf  nan]"
    with pytest.raises(ZeroDivisionError):
        fs.jit(lambda a, b: a // b, on="reference", fast_math=True)(1, 0)


def test_comparisons_of_indices_are_masks():
    made = fs.run(fs.generate(3, lambda i: ~(i < 2)), on="reference")
    assert (made.dtype, made.tolist()) == (bool, [False, False, True])
