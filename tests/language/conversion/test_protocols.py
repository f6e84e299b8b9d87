"""The user's special methods run where Python runs them, and the tracer itself runs none."""

import abc
import collections
import dataclasses
import functools
import sys

import numpy as np
import pytest

import fissile as fs
from support.scenarios import error_of, plays_as_python

INPUTS = [np.array(x) for x in ([3.0, -1, 4, 3], [-2.0, -1, 5], [-1.0, -1])]


class DoubledOnWriting(dict):
    def __setitem__(self, key, value):
        super().__setitem__(key, 2 * value)


class DoubledOnReading(list):
    def __getitem__(self, key):
        return 2 * super().__getitem__(key)


@pytest.mark.parametrize(
    "make", [lambda: DoubledOnWriting({0: 1.0}), lambda: DoubledOnReading([1.0])]
)
def test_a_loop_carries_the_items_of_a_subclass_as_they_are_stored(make):
    def counted(x):
        held = make()
        for item in x:
            if item > 0:
                held[0] += 1
        return held[0]

    plays_as_python(lambda jit: map(jit(counted), INPUTS))


def test_a_hook_on_every_attribute_is_applied_once():
    class Doubled:
        def __getattribute__(self, name):
            value = object.__getattribute__(self, name)
            return 2 * value if name == "value" else value

    def counted(held, x):
        for _ in x:
            held.value += 1
        return held.value

    def scenario(jit):
        held = Doubled()
        held.value = 1.0
        return map(functools.partial(jit(counted), held), INPUTS)

    plays_as_python(scenario)


class Filled:
    def __init__(self, value):
        self.value = value

    def __array__(self, dtype=None, copy=None):
        return np.full(2, self.value)


@pytest.mark.parametrize("use", [lambda x, a: x + a, np.add, np.dot])
def test_an_object_is_asked_for_its_array_at_each_call(use):
    def scenario(jit):
        held = Filled(1.0)
        function = jit(lambda x: use(x, held))
        for held.value in (1.0, 2.0):
            yield function(np.ones(2))

    plays_as_python(scenario)


class Near:
    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        print(self.value)
        return abs(self.value - other.value) < 0.5


def test_membership_compares_until_it_finds():
    plays_as_python(lambda jit: map(jit(lambda x: Near(3) in [Near(x[0]), Near(x[1])]), INPUTS))


def test_an_object_with_only_getitem_is_iterable():
    class Doubled:
        def __init__(self, items):
            self.items = items

        def __getitem__(self, at):
            return 2 * self.items[at]

    plays_as_python(lambda jit: map(jit(lambda x: sum(Doubled(x))), INPUTS))


def test_a_later_override_or_registration_is_seen():
    def scenario(jit):
        class Base:
            def scale(self):
                return 1

        class Middle(Base):
            pass

        class Last(Middle):
            def scale(self):
                return super().scale()

        class Kind(abc.ABC):  # noqa: B024
            pass

        held, weight = Last(), functools.singledispatch(lambda value: 10)
        function = jit(lambda x: x + held.scale() + weight("") + 100 * isinstance(held, Kind))
        yield function(INPUTS[0])
        Middle.scale = lambda self: 2
        yield function(INPUTS[0])
        weight.register(str, lambda value: 20)
        yield function(INPUTS[0])
        Kind.register(Last)
        yield function(INPUTS[0])

    plays_as_python(scenario)


def test_the_body_of_a_local_class_runs_at_each_call():
    def scenario(jit):
        scale = [1.0]

        def scaled(x):
            class Local:
                once = scale[0]
                twice = 2 * once
                print("defined")

                def default(self, value=scale[0]):
                    return value

            return x * Local.twice + Local().default()

        function = jit(scaled)
        for scale[0] in (1.0, 2.0):
            yield function(INPUTS[0])

    plays_as_python(scenario)


def test_hooks_that_python_calls_itself_read_the_present_state():
    def scenario(jit):
        scale = [1]

        class Point(collections.namedtuple("Point", "a")):
            def __new__(cls, a):
                return super().__new__(cls, a * scale[0])

            def __class_getitem__(cls, key):
                return scale[0]

        class Count:
            def __index__(self):
                return scale[0]

        def scaled(method):
            factor = scale[0]
            return lambda self: method(self) * factor

        def uses(x):
            class Local:
                @scaled
                def one(self):
                    return 1

            text = "{a}".format_map({"a": x[0]})
            return Point(x[0]).a, Point[0], len([0] * count), x[:count], Local().one(), text

        count, function = Count(), jit(uses)
        for scale[0] in (1, 2):
            yield function(INPUTS[0])

    plays_as_python(scenario)


class Registered:
    def __init_subclass__(cls):
        raise AssertionError("it must not run while tracing")


def defines_a_subclass(x):
    class Local(Registered):
        pass


def grows_a_deque_that_it_visits(x):
    items = collections.deque(x)
    for item in items:
        if item > 4:
            items.append(0.0)


def joins_no_lists(x):
    return np.concatenate([[item, item] for item in x if item > 0])


def runs_out_in_a_generator(x):
    positive = iter(x[x > 0])
    return sum(next(positive) for _ in range(2))


def runs_out_in_its_consumer(x):
    positive = iter(x[x > 0])
    for _ in (item for item in x):
        next(positive)


def names_its_error(x):
    try:
        return str(1 // int(x[0] > 0))
    except ZeroDivisionError:
        return sys.exc_info()[0].__name__


@pytest.mark.parametrize(
    "function",
    [
        grows_a_deque_that_it_visits,
        joins_no_lists,
        names_its_error,
        runs_out_in_a_generator,
        runs_out_in_its_consumer,
    ],
)
def test_errors_are_pythons(function):
    plays_as_python(lambda jit: map(functools.partial(error_of, jit(function)), INPUTS))


class Cyclic(int):
    def __add__(self, other):
        return Cyclic((int(self) + other) % 3)


class Tagged(tuple):
    tag = 0


@dataclasses.dataclass(frozen=True)
class Squared:
    value: float
    square = 0.0

    def __post_init__(self):
        object.__setattr__(self, "square", self.value**2)


def counts_in_a_subclass(x):
    count = Cyclic(0)
    for _ in x:
        count = count + 1
    return int(count)


def returns_a_tagged_tuple(x):
    made = Tagged([x[0]])
    made.tag = 1
    return made


def goes_on_after_a_break(x):
    inner = enumerate("ab")
    for (at, _), _ in zip(inner, "cd"):
        if x[at] > 0:
            break
    return len(list(inner))


def drains_at_each_step(x):
    items, total = enumerate("ab"), 0
    for _ in x:
        total += len(list(items))
    return total


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (counts_in_a_subclass, "the variable `count`"),
        (returns_a_tagged_tuple, "would lose its attribute `tag`"),
        (defines_a_subclass, "when a class is defined"),
        (goes_on_after_a_break, "has left this iterator"),
        (drains_at_each_step, "an iterator cannot advance"),
        (lambda x: collections.deque([0], 2) if x[0] else collections.deque([0], 3), "`maxlen`"),
        (lambda x: range(len(x)) == range(4), "cannot be compared"),
    ],
)
def test_what_would_lose_its_meaning_is_refused(function, message):
    with pytest.raises(fs.Unsupported, match=message):
        fs.jit(function, on="reference")(INPUTS[0])


class Noticing:
    def __init__(self):
        self.count = 0

    def _note(self):
        self.count += 1
        return self.count

    def __hash__(self):
        return self._note() * 0

    def __repr__(self):
        return f"shown {self._note()} times"


@pytest.mark.parametrize("use", [lambda x: {x: 1}, lambda x: str([x]), lambda x: print((x,))])
def test_an_effect_of_hash_or_repr_on_a_new_object_is_refused(use):
    def f(x):
        use(made := Noticing())
        return x + made.count

    with pytest.raises(fs.Unsupported, match="Noticing"):
        fs.jit(f, on="reference")(1.0)


def test_an_effect_of_repr_on_an_outside_object_is_seen():
    def scenario(jit):
        show, item = jit(lambda item: (str([item]), item.count)), Noticing()
        yield from (show(item) for _ in range(3))

    plays_as_python(scenario)


def test_a_hash_may_be_cached():
    class Key:
        known = None

        def __hash__(self):
            self.known = self.known or 7
            return self.known

    assert fs.jit(lambda x: {(key := Key()): x}[key] + key.known, on="reference")(1) == 8


def test_an_attribute_that_is_no_field_stays_with_its_item():
    assert (
        fs.jit(lambda x: [Squared(item) for item in x][-1].square, on="reference")(INPUTS[0]) == 9
    )


def test_a_collective_operation_drops_no_attribute():
    with pytest.raises(fs.Unsupported, match="would lose its attribute `square`"):
        fs.jit(lambda x: fs.map(Squared, x).square, on="reference")(INPUTS[0])


@pytest.mark.parametrize(
    "function",
    [
        lambda n, x: 0.5 if n == "auto" else n,
        lambda n, x: (x[0] if x[0] > 0 else 0) != "auto",
        lambda n, x: n != (),
        lambda n, x: n + [1],
        lambda n, x: [1, 2] * (n / 2),
        lambda n, x: "ab" * (n if x[0] > 0 else np.int8(1)),
        lambda n, x: getattr(n, "ndim", 7),
        lambda n, x: (x[n > 1 :], sum(range(n > 1, 3))),
    ],
)
def test_a_number_meets_other_classes_as_in_python(function):
    def scenario(jit):
        jitted = jit(function)
        yield from (error_of(jitted, 2, x) for x in INPUTS)

    plays_as_python(scenario)


def _positive(x):
    return [item for item in x if item > 0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: abs(_positive(x)),
        lambda x: pow(_positive(x), 2),
        lambda x: divmod(_positive(x), 2),
        lambda x: len(x) + _positive(x),
        lambda x: len(x) < _positive(x),
        lambda x: pow(_positive(x), x[1]),
        lambda x: [1, 2] * np.array(len(x)),
        lambda x: np.array(len(x)) * (1, 2),
        lambda x: _positive(x) * np.array(len(x)),
        lambda x: np.float32(complex(x[0], 1)),
    ],
)
def test_only_numpys_operands_take_a_list_for_an_array(function):
    plays_as_python(lambda jit: [error_of(jit(function), np.array([3.0, 2, -1]))])


def test_flat_assignment_refuses_items_that_it_would_overwrite():
    def shift(x, row):
        x[0].flat[1:] = x[row, :-1]

    jitted, x = fs.jit(shift, on="reference"), np.arange(6).reshape(2, 3)
    jitted(x, 1)
    assert x[0].tolist() == [0, 3, 4]
    with pytest.raises(fs.Unsupported, match="copy"):
        jitted(x, 0)


class Scaled:
    def __init__(self, items):
        self.items = items

    def __rmul__(self, factor):
        return type(self)(factor * self.items)


class Listed(Scaled):
    def __len__(self):
        return 2

    def __getitem__(self, at):
        return (self.items[0], self.items[1])[at]


class Preferred(Listed):
    __array_priority__ = 1


class Hooked(Scaled):
    def __array_ufunc__(self, ufunc, method, factor, own):
        return Hooked(ufunc(factor, own.items) + 1)


class Pair(collections.namedtuple("Pair", "x v")):
    __slots__ = ()

    def __rmul__(self, factor):
        return Pair(factor * self.x, factor * self.v)


@pytest.mark.parametrize("make", [Scaled, Listed, Preferred, Hooked, lambda x: Pair(x[0], x[1])])
def test_numpys_scalar_on_the_left_treats_an_object_as_numpy_does(make):
    def scenario(jit):
        f = jit(lambda x, items: (x[0] * make(items), np.float64(2) * make(items)))
        yield f(INPUTS[0], np.float32([1, 2]))

    plays_as_python(scenario)


def test_a_sequence_that_the_function_has_made_is_an_array_to_numpy():
    f = lambda x: (np.array(Listed(x)), x[:2] + Listed(x), np.dot(Listed(x), x[:2]))
    plays_as_python(lambda jit: [jit(f)(INPUTS[0])])


def test_a_subclass_comes_first_only_with_a_reflected_method_of_its_own():
    base = type("Base", (), {"__add__": lambda *_: 1, "__radd__": lambda *_: 2})
    plain, own = type("Plain", (base,), {}), type("Own", (base,), {"__radd__": lambda *_: 3})
    plays_as_python(lambda jit: [jit(lambda: (base() + plain(), base() + own()))()])


def test_an_iterator_of_run_time_items_is_consumed_by_a_built_in():
    class Items:
        def __init__(self, x):
            self.x, self.at = x, 0

        def __iter__(self):
            return self

        def __next__(self):
            self.at += 1
            if self.at > 2:
                raise StopIteration
            return self.x[self.at - 1]

    f = lambda x: (-1 in Items(x), tuple(Items(x)))
    plays_as_python(lambda jit: [jit(f)(x) for x in INPUTS])


class Batches:
    def __init__(self):
        self.count = 0

    def __iter__(self):
        return self

    def __next__(self):
        self.count += 1
        if self.count % 4 == 0:
            raise StopIteration
        return self.count


@pytest.mark.parametrize(
    "consume",
    [
        lambda batches, x: (sum(batches), max(batches), len(list(batches))),
        lambda batches, x: sum([a * b for a, b in zip(batches, x[:2])], 0.0),
        lambda batches, x: (6 in batches, next(batches, -1), next(batches, -1)),
    ],
)
def test_a_built_in_consumes_an_iterator_whose_end_is_a_run_time_one(consume):
    def scenario(jit):
        f, batches = jit(consume), Batches()
        for x in INPUTS:
            yield f(batches, x), batches

    plays_as_python(scenario)
