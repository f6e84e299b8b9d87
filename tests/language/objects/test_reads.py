"""No way to an outside object goes round the guards and the overlay."""

import array
import collections
import copy
import dataclasses
import enum
import functools
import operator
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import fissile as fs
from support.scenarios import error_of, plays_as_python

X = np.array([3.0, -1.0])


class Counter:
    def __init__(self):
        self.count = 0

    def step(self, by):
        self.count += by
        return self.count

    @functools.cached_property
    def first(self):
        return self.count


def a_cached_property_in_a_branch(jit):
    f, counter = jit(lambda counter, c: counter.first if c else -1), Counter()
    for c in False, True, True:
        counter.count += 1
        yield f(counter, c), counter


class Lazy:
    __slots__ = ("count", "first")

    def __getattr__(self, name):
        if name != "first":
            raise AttributeError(name)
        self.first = self.count
        return self.first


def a_deleted_cache_is_filled_where_python_fills_it(jit):
    @jit
    def f(counter):
        counter.count += 1
        return counter.first

    for counter in Counter(), Lazy():
        counter.count = 0
        for _ in range(2):
            yield f(counter), f(counter), counter.count
            del counter.first


def a_class_or_an_instance_starts_to_hide_a_counter(jit):
    base = type("Base", (), {"count": 0})
    derived = type("Derived", (base,), {})
    one = derived()

    @jit
    def f(by):
        base.count += 1
        if by:
            derived.count += by
        return derived.count, one.count

    for by in 0, 0, 10, 10, 0:
        yield f(by), "count" in vars(derived)
    one.count = derived.count
    yield f(1), f(1)
    del one.count
    yield f(1)
    del derived.count
    yield f(0)


def only_its_own_attribute_can_be_deleted(jit):
    @jit
    def f(counter):
        try:
            del counter.first
        except AttributeError:
            return False
        return True

    counter = Counter()
    yield f(counter), counter.first, f(counter), f(counter), counter


def a_cached_function_sees_what_the_call_has_changed(jit):
    state, total = SimpleNamespace(k=1.0), np.ones(2)
    scaled, summed = functools.cache(lambda n: state.k * n), functools.cache(lambda: total.sum())

    @jit
    def f(by):
        state.k += by
        total[0] += by
        scaled.cache_clear()
        return scaled(2), summed()

    yield f(0.5), f(1.0), f(2.0), f(3.0)


def a_cache_of_its_own_is_cleared(jit):
    @jit
    def f(x):
        double = functools.cache(lambda n: 2 * n)
        first = double(1)
        double.cache_clear()
        return x * first + double(2)

    yield f(X)


class Options(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


def attributes_that_are_items(jit):
    @jit
    def f(options):
        options.rate += 1
        options["rate"] *= 2
        options["new"] = options.rate
        return Options(rate=options.new)

    options = Options(rate=1.0)
    for _ in range(2):
        made = f(options)
        yield float(made.rate), vars(made) is made, options


def objects_with_one_namespace(jit):
    first, second = Counter(), Counter()
    first.shared, second.__dict__ = 0, vars(first)

    @jit
    def f(by):
        first.shared += by
        second.shared *= 2

    yield f(1), f(2), f(3), first.shared


def views_of_a_dict(jit):
    for weights in {"w": np.ones(2)}, collections.OrderedDict(w=np.ones(2)):
        holder = {"older": weights.values()}

        @jit
        def f(steps, weights=weights, holder=holder):
            if "own" not in holder:
                holder["own"] = weights.items()
            for _ in range(steps):
                weights["w"] = weights["w"] + 1
                for each in holder["older"]:
                    each *= 2
                for _, each in holder["own"]:
                    each -= 0.5
            return weights.keys()

        keys = f(0), f(1), f(3)
        weights["b"] = np.zeros(1)
        yield list(map(list, keys)), list(f(2)), weights


def state_behind_a_proxy_or_a_buffer(jit):
    counter, items, raw = Counter(), np.ones(2), array.array("d", [1, 2])
    proxy, flat, view = weakref.proxy(counter), items.flat, np.frombuffer(raw)

    @jit
    def f(by):
        counter.count += by
        proxy.count *= 2
        items[0] += by
        view[0] += by
        raw[1] += by
        return counter.count, flat[0], raw[0], view[1]

    yield f(1), f(2), view


def a_loop_deletes_what_it_has_started_with(jit):
    @jit
    def f(counter, x, steps):
        total, spare = 0, x * 2
        for _ in range(steps):
            counter.count += 1
            total += counter.first
            del counter.first
        for _ in range(min(steps, 1)):
            total += spare[0]
            del spare
        return total, spare[1] if steps == 0 else 0.0  # noqa: F821

    for steps in 0, 1, 3:
        counter = Counter()
        yield counter.first, f(counter, X, steps), counter


def objects_and_arrays_in_an_array(jit):
    cells = np.empty(2, object)
    cells[:] = Counter(), np.ones(2)
    f = jit(lambda: cells[0].step(1) + cells[1].sum())
    for _ in range(3):
        yield f(), cells[0]
        cells[1][0] += 1


def the_value_of_an_enum_and_a_default(jit):
    kind = enum.Enum("Kind", {"A": [1]})
    record = collections.namedtuple("Record", "items", defaults=[[1]])
    f = jit(lambda: kind.A.value[0] + 10 * record().items[0])
    for _ in range(2):
        yield f()
        kind.A.value[0] += 1
        record().items[0] += 1


def a_methodcaller(jit):
    call, counter = operator.methodcaller("step", by=2), Counter()
    f = jit(lambda: call(counter))
    yield f(), f(), counter


@dataclasses.dataclass
class Holder:
    counter: Counter

    def __post_init__(self):
        self.extra = 1


def copies_have_what_the_call_has_changed(jit):
    @jit
    def f(holder):
        holder.extra += holder.counter.step(1)
        found = dataclasses.asdict(holder)["counter"], copy.deepcopy([holder.counter])[0]
        return found[0].count, found[1].count, copy.copy(holder).extra

    holder = Holder(Counter())
    yield f(holder), f(holder)


def a_deep_copy_keeps_two_names_for_one_array(jit):
    @jit
    def f(pair):
        made = copy.deepcopy(pair)
        made.a += 1
        return made.b

    yield f(SimpleNamespace(a=X, b=X)), f(SimpleNamespace(a=X, b=X.copy()))


def an_array_is_returned_twice(jit):
    one, other = jit(lambda x: (y := x * 2, y))(X)
    yield one is other


def vectorize_takes_the_type_of_its_first_result(jit):
    positive = np.vectorize(lambda v: v if v > 0 else 0)
    f = jit(lambda x: positive(x))
    yield f(X / 2), f(-X / 2), error_of(f, X[:0])


def vectorize_gives_pythons_numbers(jit):
    inverse, scaled = np.vectorize(lambda v: 1 / v), np.vectorize(lambda v: v * 100 // 100)
    both = np.vectorize(lambda v, w: (v * w, v > w), otypes=[float, int])
    yield error_of(jit(lambda x: inverse(x)), np.arange(2)[::-1])
    yield jit(lambda x: (scaled(x), both(x, 2)))(np.int8([1, 100]))


def apply_along_axis_takes_the_type_of_its_first_result(jit):
    f = jit(lambda m: np.apply_along_axis(lambda row: max(row[0] / 2, 0), 1, m))
    yield f(X[:, None]), f(-X[:, None]), error_of(f, X[:0, None])


def an_earlier_error_comes_first(jit):
    f = jit(lambda d: (1 / d, [1, 2][5]))
    yield error_of(f, 0.0), error_of(f, 1.0)


def a_recursion_with_a_memo(jit):
    @jit
    def f(n):
        memo = {}

        def fibonacci(k):
            if k not in memo:
                memo[k] = k if k < 2 else fibonacci(k - 1) + fibonacci(k - 2)
            return memo[k]

        return fibonacci(n)

    yield f(20), f(7)


@pytest.mark.parametrize(
    "scenario",
    [
        a_cached_property_in_a_branch,
        a_deleted_cache_is_filled_where_python_fills_it,
        a_class_or_an_instance_starts_to_hide_a_counter,
        only_its_own_attribute_can_be_deleted,
        a_cached_function_sees_what_the_call_has_changed,
        a_cache_of_its_own_is_cleared,
        attributes_that_are_items,
        objects_with_one_namespace,
        views_of_a_dict,
        state_behind_a_proxy_or_a_buffer,
        a_loop_deletes_what_it_has_started_with,
        objects_and_arrays_in_an_array,
        the_value_of_an_enum_and_a_default,
        a_methodcaller,
        copies_have_what_the_call_has_changed,
        a_deep_copy_keeps_two_names_for_one_array,
        an_array_is_returned_twice,
        vectorize_takes_the_type_of_its_first_result,
        vectorize_gives_pythons_numbers,
        apply_along_axis_takes_the_type_of_its_first_result,
        an_earlier_error_comes_first,
        a_recursion_with_a_memo,
    ],
)
def test_it_plays_as_python(scenario):
    plays_as_python(scenario)


def test_native_guards_fill_no_cache():
    plays_as_python(a_deleted_cache_is_filled_where_python_fills_it, "cpu")


def test_a_cached_function_sees_a_change_among_very_many_objects():
    def scenario(jit):
        held = [[[k] for k in range(30_000)], state := SimpleNamespace(k=1)]
        scaled = functools.cache(lambda n: held[1].k * n)

        def change():
            state.k = 5
            return scaled(2)

        yield jit(change)()

    plays_as_python(scenario)


def adds_in_place(box):
    box += 1
    return box


def assigns(box):
    box.size = 4
    return box.size


@pytest.mark.parametrize(
    ("name", "member", "function"),
    [
        ("__len__", lambda self: 0, lambda box: 1 if box else 0),
        ("__bool__", lambda self: False, lambda box: 1 if type(box)() else 0),
        ("__iadd__", lambda self, other: 9, adds_in_place),
        ("__getattr__", lambda self, name: 7, lambda box: getattr(box, "depth", 3)),
        ("__call__", lambda self: 0, lambda box: callable(box)),
        ("__eq__", lambda self, other: True, lambda box: box in [3, 4]),
        ("__setattr__", lambda self, name, x: object.__setattr__(self, name, 2 * x), assigns),
        ("size", property(lambda self: 8, lambda self, size: None), assigns),
        ("depth", 8, lambda box: getattr(box, "depth", 3)),
    ],
)
def test_a_class_may_gain_a_member_between_calls(name, member, function):
    def scenario(jit):
        class Base:
            pass

        class Box(Base):
            def __add__(self, other):
                return 5

        jitted = jit(function)
        for cls in Base, Box:
            yield jitted(Box())
            setattr(cls, name, member)
            yield jitted(Box())
            delattr(cls, name)

    plays_as_python(scenario, "cpu")


def test_a_special_method_cannot_be_added_in_the_call():
    class Box:
        def size(self):
            return 0

    def empty(box):
        Box.__len__ = Box.size
        return bool(box)

    with pytest.raises(fs.Unsupported, match="special method"):
        fs.jit(empty, on="reference")(Box())
    assert Box()
