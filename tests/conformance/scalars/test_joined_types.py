"""A join of types changes no value: each path through branches and loops keeps its own type."""

import math

import numpy as np
import pytest

import fissile as fs
from support.like_python import behaves

STAMPS = np.int64([2**60 + 3, 2**60 + 1])
SINGLES = np.float32([0.1, 0.7, -0.3])
PIXELS = np.uint8([25, 240, 3])


def test_an_untaken_branch_leaves_the_arithmetic_alone(on):
    def f(mask, weigh):
        if weigh:
            mask = mask * 2
        return ~mask

    behaves(f, [(np.array([True, False]), weigh) for weigh in (False, True)], on)


def test_a_search_from_infinity_keeps_every_bit_of_an_integer(on):
    def earliest(stamps):
        best = math.inf
        for t in stamps:
            if t < best:
                best = t
        return best, best + 1

    behaves(earliest, [(STAMPS,), (STAMPS[:0],)], on)


def test_a_search_of_unsigned_items_starts_from_minus_one(on):
    def brightest(pixels):
        top = -1
        for pixel in pixels:
            if pixel > top:
                top = pixel
        return top, top + 100

    behaves(brightest, [(PIXELS,), (PIXELS[:0],)], on)


def test_a_mean_of_no_items_divides_pythons_zero(on):
    def mean(x, least):
        total, count = 0, 0
        for item in x:
            if item > least:
                total += item
                count += 1
        return total / count

    behaves(mean, [(SINGLES, 0.0), (SINGLES, 5.0)], on)


def test_a_python_float_is_rounded_only_when_it_meets_a_float32(on):
    def smooth(x, level):
        for item in x:
            level = level * 1e40 * 1e-40 if item > 0.5 else 0.9 * level + item
        return level

    behaves(smooth, [(SINGLES[:n], 0.1) for n in (0, 1)] + [(SINGLES[1:], 0.1)], on)


def test_the_first_step_of_a_loop_has_the_first_type(on):
    def f(u, steps):
        for _ in range(steps):
            u = (u + u) / 2
        return u

    behaves(f, [(PIXELS, steps) for steps in (0, 1, 3)], on)


def choice_of_numbers(x, c):
    value = 2**53 + 1 if c else 0.5
    return value, value - 2**53, isinstance(value, int), value // 1


def sentinel_too_large_for_any_type(x, c):
    best = 10**30
    for item in x[: 3 * c]:
        best = min(best, int(item))
    return best if best < 10**30 else -1


def bool_of_numpy_or_of_python(x, c):
    found = x[0] > 1 if c else True
    return found + found


def index_that_may_be_a_float(x, c):
    at = 1 if c else math.inf
    return x[at]


def bound_that_may_be_a_float(x, c):
    count, total = 2 if c else 2.5, 0
    for k in range(count):
        total += k
    return total


def scale_of_an_array(x, c):
    scale = 2 if c else 0.5
    y = x * scale
    return y, y.sum(), np.full(2, scale), np.sqrt(scale)


def sum_that_gains_an_axis(x, c):
    total = 0
    for _ in range(2 * c):
        total = total + x
    return total + 100


def writes_reach_the_array_of_their_path(x, c):
    y = x if c else x / 2
    y += 100
    y[0] = 7
    return y[1], len(y), y.max()


def loop_over_either_array(x, c):
    total = 0
    for item in x if c else x / 2:
        total += item
    return total


def stored_as_the_destination(x, c):
    x[0] = 300 if c else 2.9
    x[1:] = np.float32(3.5) if c else True


def attributes_of_either(x, c):
    y = x if c else x > 30
    return y.itemsize, y.shape[0], y.ndim, np.zeros_like(y), y.astype(int) + y


def identity_and_items_of_either(x, c):
    y = x if c else x / 2
    first, _, last = y
    return y is x, 3 in y, first + last, np.concatenate([y, x]), [v * 2 for v in y][1]


def items_of_a_new_array(x, c):
    value = x[1] if c else 300
    return np.array([value, value]) + 100


def class_that_a_pattern_sees(x, c):
    match x[0] if c else 0:
        case int():
            return 1
        case _:
            return 2


def optional_of_two_types(x, c):
    best = None
    for item in x:
        if best is None:
            best = 1000 if c else item
        elif item > best:
            best = item
    return best + 100


def negative_exponent(x, c):
    return 2 ** (3 if c else -1), np.ones(2) * 2 ** (c - 1)


def math_of_either(x, c):
    value = 2**60 + 1 if c else x[0] / 2
    return math.floor(value), int(value), round(value), float(value), abs(-value), divmod(value, 7)


@pytest.mark.parametrize(
    "function",
    [
        choice_of_numbers,
        sentinel_too_large_for_any_type,
        bool_of_numpy_or_of_python,
        index_that_may_be_a_float,
        bound_that_may_be_a_float,
        scale_of_an_array,
        sum_that_gains_an_axis,
        writes_reach_the_array_of_their_path,
        loop_over_either_array,
        stored_as_the_destination,
        attributes_of_either,
        identity_and_items_of_either,
        items_of_a_new_array,
        class_that_a_pattern_sees,
        optional_of_two_types,
        negative_exponent,
        math_of_either,
    ],
)
@pytest.mark.parametrize("on", ["reference", "cpu"])
def test_later_operations_see_the_type_of_their_path(function, on):
    behaves(function, [(PIXELS, c) for c in (False, True)], on, may_widen=True)


def test_a_state_of_integers_stays_so_until_a_step_makes_it_floats(on):
    def track(x, transition, readings):
        for reading in readings:
            x = transition @ x
            if not np.isnan(reading):
                x = x + reading
        return x

    start = np.int64([2**55 + 1, 2]), np.int64([[1, 1], [0, 1]])
    behaves(track, [(*start, np.array(z)) for z in ([np.nan] * 2, [np.nan, 0.5], [])], on)


def added_in_place(a, u):
    a += u
    return a


def multiplied_in_place(a, u):
    a @= np.diag(u)
    return a


USES = {
    "@": lambda a, u: a @ u,
    "@ of a constant": lambda a, u: PIXELS @ u,
    "@=": multiplied_in_place,
    "+=": added_in_place,
    "** of a scalar": lambda a, u: a[2] ** u,
    "dot": lambda a, u: a.dot(u),
    "choose": lambda a, u: (a > 9).choose([u, a]),
    "clip": lambda a, u: a.clip(max=u),
    "matmul": lambda a, u: np.matmul(a, u),
    "outer": lambda a, u: np.add.outer(a, u),
    "reduce": lambda a, u: np.add.reduce(u),
    "reduce of a list": lambda a, u: np.maximum.reduce([a, u]),
    "accumulate": lambda a, u: np.multiply.accumulate(u),
    "reduceat": lambda a, u: np.add.reduceat(u, [0]),
    "out": lambda a, u: np.add(a, u, out=np.zeros(3)),
    "keyword": lambda a, u: np.diff(a, prepend=u),
    "r_": lambda a, u: np.r_[a, u],
    "c_": lambda a, u: np.c_[a, u],
    "vectorize": lambda a, u: np.vectorize(lambda x: x // 2)(u),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_each_operand_has_the_type_of_its_path(use):
    def of_array(a, is_halved):
        return use(a, a / 2 if is_halved else a.copy())

    def of_list(a, is_halved):
        return use(a, [x / 2 if is_halved else x for x in a])

    for function in (of_array, of_list):
        behaves(function, [(PIXELS, False)])


def test_scipy_sees_the_type_of_the_path():
    sparse, special = pytest.importorskip("scipy.sparse"), pytest.importorskip("scipy.special")
    matrix = sparse.csr_array(np.eye(3, dtype=np.float32))

    def f(x, is_wide):
        x = x.astype(np.float64) if is_wide else x
        return matrix @ x, special.erf(0 * x)

    behaves(f, [(SINGLES, False), (SINGLES, True)])


def test_an_update_in_place_may_be_an_array_or_a_number(on):
    def f(x, viscosity):
        x += viscosity * x[::-1] if viscosity > 0 else 0
        return x

    behaves(f, [(SINGLES, 0.5), (SINGLES, 0.0)], on)


def test_a_type_that_depends_on_the_path_is_no_constant():
    with pytest.raises(fs.Unsupported, match=r"one type on all paths(.|\n)*test_joined_types"):
        fs.jit(lambda x: np.zeros(2, (x if x[0] else x / 2).dtype), on="reference")(PIXELS)
