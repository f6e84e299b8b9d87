"""The user's special methods run where Python runs them, and the tracer itself runs none."""

import abc
import bisect
import collections
import dataclasses
import enum
import functools
import itertools
import math
import operator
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


class Ranked:
    """All that it does depends on `sign`."""

    sign = 1

    def __init__(self, value):
        self.value = value

    def __lt__(self, other):
        return self.value * self.sign < other.value * self.sign

    def __eq__(self, other):
        return self.sign == 0

    def __mul__(self, other):
        return self.value * self.sign * other

    __rmul__ = __mul__

    def __radd__(self, other):
        return other + self.value * self.sign

    def __index__(self):
        return self.sign % 2

    __hash__ = None


class Settings(collections.abc.Mapping):
    def __len__(self):
        return 1

    def __iter__(self):
        return iter(["rate"])

    def __getitem__(self, key):
        return {"rate": 0.5}[key] * Ranked.sign


class Readings:
    def __len__(self):
        return 2

    def __getitem__(self, at):
        return (2.0, 3.0 * Ranked.sign)[at]

    def __iter__(self):
        return iter((self[0], self[1]))


def follows_the_sign(function, *args):
    compiled = fs.jit(function, on="reference")
    for Ranked.sign in (1, -1, 0, 1):
        np.testing.assert_equal(compiled(np.ones(2), *args), function(np.ones(2), *args))


@pytest.mark.parametrize(
    "use",
    [
        lambda s, t, a, b: (s, a) < (t, b),
        lambda s, t, a, b: [s, (a,)] == [t, (b,)],
        lambda s, t, a, b: (s, a) in [(t, b)],
        lambda s, t, a, b: min((s, a), (t, b))[1].value,
        lambda s, t, a, b: bisect.bisect([(s, a)], (t, b)),
    ],
)
def test_objects_break_the_ties_of_tuples_as_they_would_now(use):
    follows_the_sign(lambda x, a, b: use(float(x[0]), float(x[1]), a, b), Ranked(1), Ranked(2))


@pytest.mark.parametrize(
    "use",
    [
        lambda a, b: sorted([a, b])[0].value,
        lambda a, b: min(0, 1, key=lambda at: (a, b)[at]),
        lambda a, b: max(zip([1, 1], [a, b]))[1].value,
        lambda a, b: sum(map([a, b].__getitem__, [0, 1])),
        lambda a, b: bisect.bisect([a], b, key=lambda each: each),
        lambda a, b: len(list(itertools.groupby([0, 1], lambda at: (a, b)[at]))),
    ],
)
def test_built_ins_order_objects_as_they_would_now(use):
    follows_the_sign(lambda x, a, b: use(a, b), Ranked(1), Ranked(2))


def test_a_function_that_is_stored_under_the_name_key_stays_itself():
    assert fs.jit(lambda x: dict(key=error_of)["key"] is error_of, on="reference")(1.0)  # noqa: C408


def test_tuples_compare_no_objects_after_a_difference():
    class Loud:
        def __eq__(self, other):
            print("compared")
            return True

        __hash__ = None

    plays_as_python(lambda jit: map(jit(lambda x: (x[0], Loud()) == (3, Loud())), INPUTS))


@pytest.mark.parametrize(
    "use",
    [
        lambda x, a: sum([float(x[0]), a]),
        lambda x, a: math.prod([a, x[0]]),
        lambda x, a: list(itertools.accumulate([float(x[0]), a])),
        lambda x, a: [x[0], 2.0].pop(a),
        lambda x, a: x * np.arange(4.0).reshape(2, 2)[a, a],
        lambda x, a: np.stack([x, 2 * x]).sum(axis=a),
    ],
)
def test_a_function_of_run_time_values_uses_an_object_as_it_is_now(use):
    follows_the_sign(use, Ranked(2))


def test_an_object_that_numpy_would_convert_to_a_number_is_refused():
    with pytest.raises(fs.Unsupported):
        fs.jit(lambda x: np.roll(x, Ranked(1)), on="reference")(np.ones(2))


def updated(x, settings):
    first, second = {"x": x[0]}, {"x": x[0]}
    first.update(settings)
    second |= settings
    return first, second


@pytest.mark.parametrize(
    "use",
    [
        lambda x, settings: (lambda x, rate: x * rate)(x, **settings),
        lambda x, settings: {**settings, "x": x},
        lambda x, settings: dict(settings, x=x),
        updated,
    ],
)
def test_a_mapping_is_unpacked_as_it_is_now(use):
    follows_the_sign(use, Settings())


def spliced(x, readings):
    items = [x[0], x[1]]
    items[1:] = readings
    return items


def unpacked(x, readings):
    (_, first), *_ = readings, x
    whole = _, second = readings
    return first, second, whole is readings, [c for _, (_, *c) in enumerate([readings])]


@pytest.mark.parametrize(
    "use",
    [
        spliced,
        unpacked,
        lambda x, items: math.prod(items, start=x[0]),
        lambda x, items: x + [items],
        lambda x, items: list(itertools.chain.from_iterable([items])),
    ],
)
def test_a_sequence_gives_the_items_that_it_has_now(use):
    follows_the_sign(use, Readings())


def test_an_array_of_objects_holds_a_sequence_itself():
    def function(x):
        held, readings = np.empty(2, object), Readings()
        held[0], held[1] = readings, [readings]
        return held[0] is readings and held[1][0] is readings

    assert fs.jit(function, on="reference")(1.0)


def test_numbers_differ_from_members_of_a_plain_enum_and_from_sentinels():
    state, missing = enum.Enum("State", "ON OFF"), object()
    function = lambda x: (x[0] == state.ON, missing != x.sum(), x == state.OFF)
    plays_as_python(lambda jit: map(jit(function), INPUTS))


@dataclasses.dataclass
class Fit:
    level: float

    def __call__(self, x):
        return self.level * x

    def __contains__(self, x):
        return x < self.level

    def __iter__(self):
        return iter((self.level, 0.0))

    def __reversed__(self):
        return iter((7.0, self.level))

    def __float__(self):
        return float(self.level)


@pytest.mark.parametrize(
    "use",
    [
        lambda fit: fit(2.0),
        lambda fit: 1 in fit,
        lambda fit: tuple(reversed(fit)),
        lambda fit: math.exp(fit) > float(fit),
        lambda fit: dataclasses.replace(fit, level=1.0).level,
        lambda fit: (callable(fit), dataclasses.is_dataclass(fit)),
        lambda fit: (fit == fit, operator.is_not(fit, None), operator.not_(fit)),
    ],
)
def test_an_object_that_may_be_none_keeps_its_methods(use):
    def function(x):
        try:
            return use(Fit(x[0]) if x[0] > 0 else None)
        except TypeError:
            return None

    plays_as_python(lambda jit: map(jit(function), INPUTS))


def test_a_built_in_search_for_none_among_optionals_is_refused():
    function = lambda x: (None, x[0] if x[0] > 0 else None).count(None)
    with pytest.raises(fs.Unsupported, match="is None"):
        fs.jit(function, on="reference")(INPUTS[1])


def test_a_chosen_iterator_is_started_by_its_own_method():
    class Countdown:
        def __init__(self, start):
            self.start, self.left = start, 0

        def __iter__(self):
            self.left = self.start
            return self

        def __next__(self):
            if not self.left:
                raise StopIteration
            self.left -= 1
            return self.left

    def function(x):
        short, long, total = Countdown(2), Countdown(4), 0
        for item in short if x[0] > 0 else long:
            total += item
        return total, short.left

    plays_as_python(lambda jit: map(jit(function), INPUTS))


class Point(collections.namedtuple("Point", "x y")):
    __slots__ = ()

    def __add__(self, other):
        return Point(self.x + other.x, self.y + other.y)


class Slotted:
    __slots__ = ("x", "y")

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Slotted(self.x + other.x, self.y + other.y)

    def __lt__(self, other):
        return self.x < other.x


@pytest.mark.parametrize("cls", [Point, Slotted])
def test_built_ins_take_points_whose_arithmetic_names_their_class(cls):
    def scenario(jit):
        points = [cls(2.0, 1.0), cls(1.0, 5.0)]
        f = jit(lambda k: k * sorted(points)[0].y + sum(points, cls(0.0, 0.0)).x)
        yield f(2.0)
        points[0] = cls(0.0, 3.0)
        yield f(2.0)

    plays_as_python(scenario)
