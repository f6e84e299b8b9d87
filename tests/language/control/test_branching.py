import contextlib
import dataclasses
import functools
import traceback
from typing import NamedTuple

import numpy as np
import pytest

import fissile as fs
from fissile.language.trace import limits
from support.like_python import behaves
from support.traced import agrees_with_python, call, compiled, same, traced

X = np.arange(1, 5, dtype=np.float32)
NUMBERS = [(n,) for n in (-3, 0, 1, 2, 7)]


def helper(n):
    if n > 1:
        return n * 2
    return -n


class Point(NamedTuple):
    x: float
    y: float


class Base:
    def scaled(self, n):
        return n if n > 0 else 0


class Account(Base):
    __slots__ = ("fees",)

    def __init__(self, n):
        self.__balance, self.fees = (n if n > 0 else 1), 0

    def pay(self, n):
        if n > 1:
            self.__balance -= n
            self.fees = self.fees + 1

    def scaled(self, n):
        return 2 * super().scaled(n) if n < 5 else 3

    @property
    def balance(self):
        return self.__balance if self.__balance else -1

    def __call__(self, n):
        return 5 if n else 6


def elif_chain(n):
    if n < 0:
        y = -1
    elif n == 0:
        y = 0.5
    else:
        y = n
    return y


def expressions(n):
    return (
        n and 5,
        n or 5,
        not n,
        0 < n < 7,
        0 <= n <= 2 != n,
        n in (1, 7),
        n not in range(0, 9, 2),
        (n, 1) == (2, 1),
        1 if n > 0 and (m := n * 3) > 4 and m < 10 else 0,
    )


def helpers(n):
    add = lambda a, b: a + b if a > b else a - b
    return helper(n), functools.partial(add, 1)(n), *map(helper, [n, -n])


def methods(n):
    account = Account(n)
    account.pay(n)
    return account.balance, account.fees, account.scaled(n), account(n)


def nonlocals(n):
    count = 0

    def bump():
        nonlocal count
        count += 2

    if n > 0:
        bump()
    return count


def containers(n):
    table, pair = {"a": 1, "b": [2, 3]}, [0, 0]
    if n > 0:
        table["b"][1] += n
    else:
        table["a"] = n
    pair[n % 2] = 9
    return table["a"], table["b"][1], *pair, (0.5, 1.5, 2.5)[n % 3], [(1, n), (n, 2)][n % 2][0]


def dead_variables_need_no_type(n):
    if n > 0:
        scratch = "text"
        y = len(scratch)
    else:
        scratch = (n, n)
        y = scratch[0]
    return y


def bound_where_it_is_read(n):
    if n > 0:
        y = n * 2
    z = 1
    if n > 1:
        z = y
    return z


def optional(n):
    found = Point(n, 2.0) if n > 0 else None
    if found is None:
        return -1.0
    return found.x * found.y


def comprehension(n):
    return [k if n > k else -k for k in range(3) if k != 1], {k: n and k for k in (1, 2)}[2]


def try_and_with(n):
    y = 0
    with contextlib.nullcontext(3) as three:
        try:
            if n > three:
                return 100
            y = {}["missing"] if three < 0 else 1
        except KeyError:
            y = 2
        else:
            y += 10
        finally:
            y += 1
    try:
        y += {}["missing"]
    except KeyError:
        y += 1000
    return y


def static_recursion(n, depth=3):
    if depth == 0 or n < 1:
        return n
    return static_recursion(n - 1, depth - 1) + 10


def generators_run_as_python(n):
    def pieces():
        for k in range(3):
            yield helper(n + k)

    return list(pieces())


@pytest.mark.parametrize(
    "function",
    [
        elif_chain,
        expressions,
        helpers,
        methods,
        nonlocals,
        containers,
        dead_variables_need_no_type,
        bound_where_it_is_read,
        optional,
        comprehension,
        try_and_with,
        static_recursion,
        generators_run_as_python,
    ],
)
def test_it_agrees_with_python(function):
    agrees_with_python(function, NUMBERS)


def test_an_array_keeps_its_type_and_a_python_number_may_widen():
    same(call(lambda x: x[0] if x[1] > 5 else 0, X), np.float32(0))
    same(call(lambda x: x if x[1] > 0 else x.astype(np.float64), X), X)


def test_a_guarded_read_is_not_made():
    got = call(lambda x: fs.generate(6, lambda i: x[i] if i < len(x) and x[i] > 1 else 0), X)
    same(got, np.float32([0, 2, 3, 4, 0, 0]))


def test_writes_to_arrays_are_carried():
    def f(x, n):
        y = x.copy()
        tail = y[1:]
        if n > 0:
            y[0] = 9
        elif n < 0:
            tail *= 2
        fs.cond(n == 7, lambda: y.__setitem__(-1, 0), lambda: None)
        return y, tail

    run = compiled(f, X, 0)
    for n, expected in {0: X, 1: [9, 2, 3, 4], -1: [1, 4, 6, 8], 7: [9, 2, 3, 0]}.items():
        y, tail = run(X, n)
        same(y, np.float32(expected))
        same(tail, y[1:])


@dataclasses.dataclass
class TooLarge(Exception):
    limit: int


def checked(x, n):
    assert n != 3, "not three"
    if n < 0:
        raise ValueError(f"{n} is negative, for shape {x.shape} and {x[0]:.2f}")
    elif n > 5:
        raise TooLarge(5)
    return x[n]


def test_raise_and_assert_fire_when_they_are_reached():
    run = compiled(checked, X, 0)
    assert run(X, 1) == 2
    with pytest.raises(ValueError) as caught:
        run(X, -9)
    assert str(caught.value) == "-9 is negative, for shape (4,) and 1.00"
    assert "raise ValueError(f" in "".join(traceback.format_exception_only(caught.value))
    with pytest.raises(AssertionError, match="not three"):
        run(X, 3)
    with pytest.raises(TooLarge) as caught:
        run(X, 6)
    assert caught.value.limit == 5


def test_a_function_may_raise_on_every_path():
    def f(n):
        if n:
            raise KeyError(n)
        raise IndexError

    run = compiled(f, 0)
    with pytest.raises(KeyError, match="4"):
        run(4)
    with pytest.raises(IndexError):
        run(0)


def test_a_variable_without_a_value_is_an_error_when_it_is_read():
    def f(n):
        if n > 0:
            y = n
        return y

    run = compiled(f, 0)
    assert run(2) == 2
    with pytest.raises(UnboundLocalError, match=r"`y`(.|\n)*return y"):
        run(0)


DEPTHS = np.arange(3)


def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


def strings_differ(n):
    mode = "a" if n else "bc"
    return len(mode)


def catches(n):
    try:
        if n > 0:
            raise ValueError
    except ValueError:
        return 1
    return 0


@pytest.mark.parametrize("function", [strings_differ, catches])
def test_strings_and_handlers_follow_the_path_taken(function):
    agrees_with_python(function, [(0,), (1,)])


def v_cycle(u, f):
    u[1:-1] = (u[2:] + u[:-2] + f[1:-1]) / 2
    if len(u) > 3:
        error = v_cycle(np.zeros(len(u) // 2 + 1), (f - u)[::2])
        u[::2] += error
        u[1::2] += (error[1:] + error[:-1]) / 2
    return u


@pytest.mark.parametrize("on", ["reference", "cpu"])
def test_a_recursion_that_sizes_bound_is_traced_for_each_size(on):
    behaves(v_cycle, [(np.arange(n, dtype=float), np.ones(n)) for n in (9, 5, 9)], on)


def halves(x):
    return x[0] if len(x) == 1 else halves(x[::2]) + halves(x[1::2])


def test_a_recursion_that_makes_a_call_for_each_item_is_refused_for_many(monkeypatch):
    monkeypatch.setattr(limits, "_MOST_FOR_ONE_SIZE", 100)
    jitted = fs.jit(halves, on="reference")
    assert jitted(np.ones(3)) == 3
    with pytest.raises(fs.Unsupported, match=r"too many calls(.|\n)*test_branching"):
        jitted(np.ones(10_000))


def advances(n):
    items = iter({1: "a", 2: "b"})
    return (next(items) if n else 0) + next(items)


@pytest.mark.parametrize(
    ("function", "error", "cause"),
    [
        (lambda n: factorial(n + fs.use(DEPTHS)[n]), fs.Unsupported, "recursion"),
        (advances, fs.Unsupported, "iterator"),
    ],
)
def test_what_cannot_be_converted_is_refused(function, error, cause):
    with pytest.raises(error, match=cause) as caught:
        traced(function, 1)
    assert __file__ in str(caught.value)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, option: (x, {"steps": 1}) if option else x,
        lambda x, option: (np.sin if option == 1 else np.abs)(0 * x),
        lambda x, option: x * sum({0: (1.0,), 1: (0.5, 2.0)}[option]),
    ],
)
@pytest.mark.parametrize("options", [(False, True), (0, 1, 0)])
def test_an_argument_may_choose_between_values_that_cannot_be_joined(function, options):
    jitted = fs.jit(function, on="reference")
    for option in options:
        np.testing.assert_equal(jitted(np.ones(2), option), function(np.ones(2), option))
