import enum
import itertools
import math
import operator

import numpy as np
import pytest

import fissile as fs
from fissile.ir.types import ELEMENT_TYPES
from fissile.library.elementwise.ufuncs import UFUNCS
from support.like_python import behaves
from support.likeness import exactly
from support.traced import call, compiled, same, traced, value

FLOATS = [-np.inf, -2.5, -1, -0.0, 0.5, 3, np.inf, np.nan]
SAMPLES = {
    "b": [False, True] * 4,
    "i": [-100, -2, -1, 1, 2, 3, 5, 100],
    "u": [1, 1, 2, 3, 5, 7, 100, 200],
    "f": FLOATS,
    "c": [1 + 2j, -1.5j, 0.5, 2 - 1j] * 2,
}
ARRAYS = [np.array(SAMPLES[dtype.kind], dtype) for dtype in ELEMENT_TYPES]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


def agree(ours, theirs, cases):
    made, expected = [], []
    for args in cases:
        try:
            with np.errstate(all="ignore"):
                expected.append(theirs(*args))
        except (TypeError, OverflowError) as error:
            with pytest.raises(TypeError if isinstance(error, TypeError) else OverflowError):
                ours(*args)
        else:
            made.append(ours(*args))
    for got, wanted in zip(value(made), expected, strict=True):
        if wanted.dtype.kind in "fc":
            np.testing.assert_allclose(got, wanted, np.finfo(wanted.dtype).eps * 2, strict=True)
        else:
            same(got, wanted)


@pytest.mark.parametrize("name", [name for name in UFUNCS if hasattr(np, name)])
def test_every_function_on_every_type(name):
    theirs = getattr(np, name)
    cases = [(x,) for x in ARRAYS]
    if theirs.nin == 2:
        others = [abs(y) if name == "power" else y for y in ARRAYS]
        cases = [(x, y[::-1]) for x, y in zip(ARRAYS, others, strict=True)]
        cases += itertools.product(ARRAYS, [True, 2, 1.5, 300])
    agree(getattr(fs, name), theirs, cases)


@pytest.mark.parametrize("name", ["add", "divide", "less"])
def test_every_pair_of_types(name):
    agree(
        getattr(fs, name), getattr(np, name), itertools.product([*ARRAYS, 1j, np.int8(3)], ARRAYS)
    )


def test_erf():
    same(value(fs.erf(np.float32([0.5]))), np.float32([math.erf(0.5)]))
    same(value(fs.erfc(1)), np.float64(math.erfc(1)))


def test_integer_comparisons_are_exact():
    numbers = [-(2**63), -1, 0, 255, 256, 2**63 - 1]
    for x in (np.uint64([0, 2**63 - 1, 2**63, 2**64 - 1]), np.uint8([0, 255]), np.int8([-1, 0])):

        def compare(x, n):
            return [op(*pair) for op in COMPARISONS for pair in ((x, n), (n, x))]

        weak, strong = compiled(compare, x, 0), compiled(compare, x, np.int64(0))
        for n in [*numbers, 2**70, -(2**70)]:
            expected = np.array(compare(x.astype(object), n))
            same(np.array(value(compare(fs.use(x), n))), expected)
            if n in numbers:
                same(np.array(weak(x, n)), expected)
                same(np.array(strong(x, np.int64(n))), expected)


def test_weak_integers_are_range_checked_unless_that_can_be_proved():
    x = np.uint8([1, 2])
    run = compiled(operator.add, x, 0)
    same(run(x, 255), x + 255)
    for n in (-1, 256):
        with pytest.raises(OverflowError, match=f"{n} out of bounds for uint8"):
            run(x, n)
    assert not traced(lambda x, n: x + n % 256, x, 0).program.effects


def test_weak_operands_give_weak_results_as_python_would():
    x = np.float32([1])
    same(call(lambda x, n: (n / 2 + fs.sqrt(n)) * x, x, 4), np.float32([4]))
    assert call(lambda n: ((n > 0) + (n > 1), n**-1), 2) == (2, 0.5)


def test_powers():
    x = fs.use(np.float32(FLOATS))
    assert [(x**y).node.op for y in (2, 0.5, -1, 3)] == ["multiply", "sqrt", "divide", "power"]
    agree(lambda x, y: fs.use(x) ** y, operator.pow, [(x, 0.5) for x in ARRAYS[1:]])
    integers = np.array([2, -1])
    for negative in (
        lambda: fs.use(integers) ** -1,
        lambda: call(operator.pow, integers, -1),
        lambda: call(operator.pow, 2, integers),
        lambda: value(2 ** fs.use(integers)[1]),
    ):
        with pytest.raises(ValueError, match="negative integer powers"):
            negative()


def test_numpy_hands_its_operators_and_ufuncs_over():
    x = np.float32([1, 2])
    same(value(x * fs.use(x)), x * x)
    same(value(fs.map(lambda e: np.float64(2) * np.sqrt(e), x)), np.float64(2) * np.sqrt(x))
    same(np.subtract.reduceat(fs.use(x), [0]), np.float32([-1]))
    with pytest.raises(fs.Unsupported, match=r"subtract\.reduceat"):
        fs.map(lambda e: np.subtract.reduceat(x * e, [0])[0], x)
    x += fs.use(x)
    same(x, np.float32([2, 4]))


def test_where_and_astype():
    x = np.float32([np.nan, -1e9, 2.7])
    same(value(fs.where(x > 0, x, 0)), np.where(x > 0, x, 0))
    same(np.array(value(fs.where([1, 0], (1, [2, 3]), (4, 5)))), np.array([[1, 4], [2, 5]]))
    same(value(fs.use(x).astype(fs.int8)), np.int8([0, -128, 2]))
    with pytest.raises(fs.Unsupported, match="not supported"):
        fs.astype(x, str)


@pytest.mark.parametrize("on", ["reference", "cpu"])
def test_complex_powers_and_signs_of_zeros_and_infinities(on):
    def powers(z, w):
        fixed = z**-1, z**0.5, z**3, z**4, z**2.5, np.power(z, -1), np.power(z, 0.5)
        return *fixed, z[:, None] ** w, np.sign(z), np.reciprocal(z), z[:, None].mean(1)

    parts = 0.0, 1.5, -2.0, np.inf, -np.inf, np.nan
    z = np.array([complex(*pair) for pair in itertools.product(parts, parts)])
    w = np.concatenate([z, np.arange(-4, 6)])
    with np.errstate(all="ignore"):
        expected = powers(z, w)
    for ours, theirs in zip(fs.jit(powers, on=on)(z, w), expected, strict=True):
        np.testing.assert_allclose(ours.view(float), theirs.view(float), atol=1e-12)


class Level(enum.IntEnum):
    HIGH = 200


class Metres(float):
    pass


@pytest.mark.parametrize("number", [Level.HIGH, Metres(0.1)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: x + k,
        lambda x, k: k * x[0],
        lambda x, k: np.where(x > 100, x, k),
        lambda x, k: np.clip(x, k, None),
        lambda x, k: np.select([x > 100], [x], k),
        lambda x, k: np.r_[x, k],
        lambda x, k: x * (k * len(x) // 8),
    ],
)
def test_a_subclass_of_a_python_number_is_not_weak(function, dtype, number):
    behaves(function, [(np.array([100, 101], dtype), number)])


def test_a_sum_from_a_subclass_of_a_python_number_is_refused():
    with pytest.raises(fs.Unsupported, match="same structure"):
        fs.jit(lambda x: sum(x, Metres(1)), on="reference")(np.ones(2, np.float32))


def test_an_exponent_that_is_left_out_may_be_negative():
    def powers(k):
        return np.power(2, k, where=k >= 0, out=np.zeros_like(k))

    behaves(powers, [(np.array([3, -1, 0]),)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_root_of_a_scalar_is_a_power_and_that_of_an_array_is_not(on, dtype):
    exactly(lambda x: (x[0] ** 0.5, x[1] ** 0.5, x**0.5), np.array([-np.inf, -0.0], dtype), on=on)


@pytest.mark.parametrize("exponent", [2, 3])
def test_booleans_squared_by_an_argument_are_bytes(exponent):
    exactly(lambda x, k: x**k, np.array([True, False]), exponent)
