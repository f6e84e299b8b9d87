"""A traced value never shows itself: to `match`, `isinstance`, `is`, a string or an operator."""

import collections.abc
import dataclasses

import numpy as np
import pytest

import fissile as fs
from support.scenarios import plays_as_python

X = np.arange(3.0)


@dataclasses.dataclass(frozen=True)
class Capped:
    value: float

    def __add__(self, other):
        total = self.value + other.value
        return Capped(total if total < 1 else 1.0)

    def __radd__(self, other):
        return self + Capped(other)

    def __bool__(self):
        return bool(self.value > 0)


def patterns(jit):
    @jit
    def f(x):
        match x:
            case np.ndarray():
                return 1
            case True:
                return 2
            case 0 | 5:
                return 3
            case int(n) if n > 9:
                return n
            case (first, *rest):
                return first + len(rest)
            case Capped(value=0.5):
                return 5
        return 6

    yield [f(x) for x in (X, True, False, 5, 12, 7, 2.5, (4, 1, 1), Capped(0.5), Capped(0.25))]


def abstract_classes(jit):
    f = jit(lambda s: (isinstance(s, collections.abc.Iterable), callable(s), type(s) is float))
    yield f(5.0), f(X), f(np.float64(1))


def identity(jit):
    f, other = jit(lambda a, b: a is b), X.copy()
    yield f(X, X), f(X, other), f(X, X[:]), f(other, other)


def strings(jit):
    f = jit(lambda x, k: (f"w{k}", str(x[k]), "{:.1f}".format(x.sum()), repr(x)))  # noqa: UP032
    yield f(X, 1), f(X + 1, 2)


def formatted_keys(jit):
    @jit
    def f(x):
        weights, total = {f"w{i}": float(i) for i in range(50)}, 0.0
        for i in range(50):
            total += x[1] * weights.get(f"w{i}", 0.0)
        return total

    yield f(X)


def a_run_time_key(jit):
    table = {0: 1.5, 2: 4.0}
    f = jit(lambda k: table.get(k, -1.0))
    yield f(0), f(1), f(2)


def operators(jit):
    f = jit(lambda a, b: ((Capped(a) + Capped(b)).value, 1 if Capped(a) else 2))
    yield f(0.5, 0.75), f(-0.5, 0.25)


def operators_under_sum(jit):
    f = jit(lambda a, b: sum([Capped(a), Capped(b)]).value)
    yield f(0.5, 0.75), f(-0.5, 0.25)


@pytest.mark.parametrize(
    "scenario",
    [
        patterns,
        abstract_classes,
        identity,
        strings,
        formatted_keys,
        a_run_time_key,
        operators,
        operators_under_sum,
    ],
)
def test_python_sees_the_real_value(scenario):
    plays_as_python(scenario)


def _larger_is_first(x):
    first, second = x[0], x[1]
    return max(first, second) is first


@pytest.mark.parametrize(
    ("function", "unequal", "equal"),
    [(lambda v: v is np.nan, 1.0, np.nan), (_larger_is_first, np.arange(2.0), -np.arange(2.0))],
)
def test_is_of_numbers_is_false_or_refused(function, unequal, equal):
    jitted = fs.jit(function, on="reference")
    assert not jitted(unequal)
    with pytest.raises(fs.Unsupported, match="one object"):
        jitted(equal)


def test_small_integers_are_one_object_each():
    jitted = fs.jit(lambda n, unset=-1: n is unset, on="reference")
    assert jitted(-1) and not jitted(1000)


def _length(value):
    try:
        return len(value)
    except TypeError:
        return -1


@pytest.mark.parametrize(
    "use",
    [
        lambda maybe, x: _length(maybe),
        lambda maybe, x: 1 if maybe else 0,
        lambda maybe, x: f"{maybe}"[:2],
        lambda maybe, x: print(maybe),
        lambda maybe, x: np.ndim(maybe),
        lambda maybe, x: np.clip(x, maybe, 9.0),
        lambda maybe, x: np.average(x[:1], weights=maybe),
    ],
)
def test_an_optional_array_serves_where_none_does(use):
    def scenario(jit):
        jitted = jit(lambda x: use(x[:1] * 2 if x[0] > 0 else None, x))
        yield from (jitted(np.array([first, 1.0])) for first in (2.0, -2.0, 3.0))

    plays_as_python(scenario)


def test_items_of_several_types_leave_beside_their_positions():
    def f(x):
        return list(enumerate(x if x[1] > 0 else x.astype(np.float32)))

    assert np.array_equal(fs.jit(f, on="reference")(np.arange(3.0)), f(np.arange(3.0)))


def _clears_from(end, x):
    x = x.copy()
    x[end:] = 0
    return x


@pytest.mark.parametrize(
    "use",
    [
        lambda end, x: (x[:end], x[::end], x.tolist()[end:][-1], sum([1, 2, 3][:end])),
        _clears_from,
        lambda end, x: (x.clip(end, 9), np.interp(9, [0, 1], [0, 1], None, end)),
        lambda end, x: ([end] == [None], (1, end) != (1, None), {"at": end} == {"at": None}),
        lambda end, x: {None: 1, "a": 2}.get(None if end is None else "a"),
    ],
)
def test_an_optional_number_serves_where_none_does(use):
    def scenario(jit):
        jitted = jit(lambda x: use(len(x) - 1 if x[0] > 0 else None, x))
        yield from (jitted(np.array([first, 1.0, 4.0])) for first in (2.0, -2.0, 3.0))

    plays_as_python(scenario)
