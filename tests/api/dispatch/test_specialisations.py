"""A change in anything that a jitted function reads is noticed, natively and in Python."""

import collections
import dataclasses
import functools
import gc
import types
import typing
import warnings
import weakref

import numpy as np
import pytest

import fissile as fs

X = np.arange(1.0, 5.0)
SCALE = 2.0


@pytest.fixture(params=["reference", "cpu"])
def jit(request):
    return functools.partial(fs.jit, on=request.param)


@pytest.fixture(autouse=True)
def strict():
    with warnings.catch_warnings(action="error"):
        yield


def follows(compiled, function, *changes):
    """Compares the two, cold and warm, before and after each change. Gives the number of traces."""
    before = fs.stats()
    for change in (lambda: None, *changes):
        change()
        for _ in range(2):
            np.testing.assert_allclose(compiled(X), function(X), rtol=1e-6)
    return (fs.stats() - before).traces


def setter(holder, name, *values):
    put = holder.__setitem__ if isinstance(holder, dict | list) else holder.__setattr__
    return [functools.partial(put, name, value) for value in values]


def scaled(x):
    return x * SCALE


def test_a_global_and_a_redefined_helper(jit, monkeypatch):
    f = lambda x: scaled(x) + abs(-1)
    put = lambda name, value: lambda: monkeypatch.setitem(globals(), name, value)
    recode = lambda: setattr(scaled, "__code__", (lambda x: x - SCALE).__code__)
    changes = put("SCALE", 3.0), put("scaled", lambda x: x / 4), recode, put("abs", lambda _: 7)
    assert follows(jit(f), f, *changes) == 5
    monkeypatch.delitem(globals(), "SCALE")
    with pytest.raises(NameError, match="SCALE"):
        jit(f)(X)


def test_equal_numbers_are_no_change_and_earlier_values_are_remembered(jit):
    held = types.SimpleNamespace(k=1000.5)
    f = lambda x: x * held.k
    assert follows(jit(f), f, *setter(held, "k", float("1000.5"), 0.0, 1000.5, 0.0)) == 2
    sign = jit(lambda x: fs.copysign(x, held.k))
    assert sign(1.0) == 1
    held.k = -0.0
    assert sign(1.0) == -1


class Pair(typing.NamedTuple):
    a: object
    b: object = 1.0

    def total(self):
        return sum(self)


@dataclasses.dataclass
class Record:
    a: object


class Slotted:
    __slots__ = ("a",)

    def __init__(self, a):
        self.a = a

    @property
    def twice(self):
        return self.a * 2

    def get(self):
        return self.a


def module_with(a):
    module = types.ModuleType("settings")
    module.a = a
    return module


#: How an array is kept, and how it is read.
ROUTES = {
    "plain": (lambda a: a, lambda held: held),
    "item": (lambda a: {"k": a, "name": "n"}, lambda held: held["k"]),
    "get": (lambda a: {"k": a}, lambda held: held.get("k", 0) + held.get("other", 1)),
    "values": (lambda a: collections.OrderedDict(k=a), lambda held: sum(held.values())),
    "list": (lambda a: [a, a + 1], lambda held: held[0] * held[-1]),
    "loop": (lambda a: [(a, 1), (a, 2)], lambda held: sum([w * b for w, b in held])),
    "stack": (lambda a: [a, a], lambda held: np.stack(held).sum(0)),
    "namedtuple": (Pair, lambda held: held.a + held.total() + held._replace(b=2).a),
    "dataclass": (Record, lambda held: held.a + dataclasses.replace(held).a),
    "partial": (lambda a: functools.partial(scaled, a), lambda held: held()),
}


@pytest.mark.parametrize("route", ROUTES)
def test_arrays_are_hidden_arguments(jit, route):
    wrap, read = ROUTES[route]
    array = X.copy()
    held = wrap(array)

    def f(x):
        table = read(held)
        return x * table[0] + table.sum() + len(table) + np.exp(table[::2]).max()

    def rebind(new):
        nonlocal held
        held = wrap(new)

    changes = lambda: array.fill(3), lambda: rebind(np.arange(7.0)), lambda: rebind(X[::-2])
    assert follows(jit(f), f, *changes) == 1
    assert follows(jit(f), f, lambda: rebind(np.arange(3))) == 2


@pytest.mark.parametrize("make", [Slotted, Record, module_with, lambda a: type("C", (), {"a": a})])
def test_attributes(jit, make):
    held = make(X.copy())
    f = lambda x: x * held.a[1] + getattr(held, "a", 0).sum()
    put = lambda value: lambda: setattr(held, "a", value)
    assert follows(jit(f), f, lambda: held.a.fill(2), put(np.arange(9.0))) == 1


def test_methods_properties_and_callable_objects(jit):
    class Model:
        def __init__(self):
            self.layers, self.shift = [Slotted(X.copy())], 1

        def __call__(self, x):
            for layer in self.layers:
                x = x * layer.twice[0] + layer.get().sum()
            return x + self.shift

        method = jit(__call__)

    for compiled in (lambda m: m.method, jit, lambda m: jit(m.__call__)):
        model = Model()
        changes = setter(model.layers[0], "a", np.arange(2.0, 9.0))
        changes += [*setter(model, "shift", 2), lambda: model.layers.append(Slotted(X))]
        assert follows(compiled(model), model, *changes) == 3


def test_default_arguments(jit):
    table = X.copy()

    def f(x, w=table, *, k=[1.0]):  # noqa: B006
        return x * w[0] * k[0]

    changes = [lambda: table.fill(5), *setter(f, "__defaults__", (np.arange(3.0, 9.0),))]
    assert follows(jit(f), f, *changes, *setter(f.__kwdefaults__["k"], 0, 4.0)) == 2


def test_only_the_items_that_are_read_matter(jit):
    config = {"k": 2, "log": []}
    f = lambda x: x * config["k"] + config.get("shift", 0)
    unread = lambda: config["log"].append(1), *setter(config, "name", "a", "b")
    assert follows(jit(f), f, *unread) == 1
    assert follows(jit(f), f, *setter(config, "k", 3), *setter(config, "shift", 1)) == 3


@pytest.mark.parametrize("length", [3, 100])
def test_lists_of_numbers_and_sets(jit, length):
    weights, chosen = list(range(length)), {"a"}
    f = lambda x: x * sum(weights) + ("b" in chosen)
    changes = *setter(weights, 1, 50), lambda: weights.append(1), lambda: chosen.add("b")
    assert follows(jit(f), f, *changes) == 4


def test_other_collections_and_other_ways_to_read(jit):
    first, second, third, fourth = (Slotted(1) for _ in range(4))
    names, bag, keyed = types.SimpleNamespace(k=1), {first}, {second: 0}
    chain, queue = collections.ChainMap({"k": 1}), collections.deque([X.copy()])
    buffer, table = bytearray(2), dict.fromkeys(range(100), (1, 2))
    proxy = types.MappingProxyType({"k": fourth})

    def f(x):
        match third:
            case Slotted(a=k):
                x = x + k + vars(names)["k"] + chain["k"] + queue[0][0] + buffer[0] + proxy["k"].a
        return x + sum([each.a for each in (*bag, *keyed)]) + sum(map(sum, table.values()))

    changes = [put for each in (first, second, third, fourth) for put in setter(each, "a", 2)]
    changes += [*setter(names, "k", 2), *setter(table, 5, (7,)), lambda: chain.update(k=3)]
    follows(jit(f), f, *changes, lambda: queue[0].fill(4), lambda: buffer.__setitem__(0, 9))


def test_a_submitted_call_takes_its_hidden_arguments_at_once(jit):
    held = types.SimpleNamespace(w=X)
    submitted = jit(lambda x: x * held.w).submit(X)
    held.w = None
    np.testing.assert_array_equal(submitted.wait(), X * X)


def test_two_names_for_one_container_may_part(jit):
    first = second = {"k": 1}
    f = lambda x: x * first["k"] + second["k"]

    def part():
        nonlocal second
        second = {"k": 5}

    assert follows(jit(f), f, part) == 2


@pytest.mark.parametrize("cls", [int, float, np.float32])
def test_a_number_that_keeps_changing_becomes_a_run_time_value(jit, cls):
    config = {"rate": cls(0)}
    f = lambda x: x.astype(np.float32) * sum(config.values())
    compiled = jit(f)
    assert follows(compiled, f, *setter(config, "rate", *map(cls, range(1, 30)))) == 3
    assert compiled(X).dtype == np.float32


def test_an_array_that_tracing_needs_is_a_constant_and_others_stay_inputs(jit):
    order, weights = np.array([1, 0]), X.copy()
    f = lambda x: (x * weights[0]).reshape(2, 2).transpose(order.tolist())
    assert follows(jit(f), f, lambda: weights.fill(9), order.sort) == 2


def test_code_with_no_source_and_operators(jit):
    source = "def g(x): return x * held.a[0]\ndef f(x): return g(x) + k"
    exec(source, names := {"held": Slotted(X.copy()), "k": 1})
    changes = *setter(names, "k", 2), lambda: names["held"].a.fill(7)
    assert follows(jit(names["f"]), names["f"], *changes) == 3

    class Gain:
        k = 2

        def __mul__(self, x):
            return x * self.k

    gain = Gain()
    f = lambda x: gain * x
    assert follows(jit(f), f, *setter(gain, "k", 3)) == 2


def test_a_count_and_a_log_are_no_reason_to_trace_again(jit):
    count, log, state = 0, [], types.SimpleNamespace(w=X.copy(), inverse=None)

    def f(x):
        nonlocal count
        count += 1
        log.append(count)
        if state.inverse is None:
            state.inverse = 1 / state.w
        return x * state.inverse

    compiled, before = jit(f), fs.stats()
    for _ in range(6):
        np.testing.assert_allclose(compiled(X), 1)
    assert (fs.stats() - before).traces == 2  # with no inverse, and with one
    assert log == [1, 2, 3, 4, 5, 6] and type(count) is int
    assert type(state.inverse) is np.ndarray


def test_other_kinds_of_array(jit):
    held = types.SimpleNamespace(a=fs.array(X))
    f = lambda x: x * held.a[1]
    compiled, before = jit(f), fs.stats()
    for array in (held.a, fs.array(X * 2), X * 3, (X * 4).astype(">f8"), fs.array(X * 5)):
        held.a = array
        for _ in range(2):
            np.testing.assert_array_equal(compiled(X), X * np.asarray(held.a)[1])
    assert (fs.stats() - before).traces == 1


def test_an_array_that_has_been_replaced_is_freed(jit):
    held = {"a": X.copy()}
    compiled = jit(lambda x: x * sum(held.values()))
    compiled(X), compiled(X)
    old, held["a"] = weakref.ref(held["a"]), X
    gc.collect()
    assert old() is None


def test_one_warning_names_what_keeps_changing():
    held = types.SimpleNamespace(mode="")
    apply = fs.jit(lambda x, options: options["f"](x), on="reference")
    total = fs.jit(lambda x, terms: sum(terms), on="reference")
    reads = fs.jit(lambda x: x * len(held.mode), on="reference")
    calls = {
        "argument `options..f..`": lambda n: apply(X, {"f": lambda x: x + n}),
        "argument `terms`": lambda n: total(X, [X] * n),
        "`held.mode`": lambda n: setattr(held, "mode", "a" * n) or reads(X),
    }
    for cause, call in calls.items():
        with pytest.warns(RuntimeWarning, match=cause) as caught:
            for n in range(1, 30):
                call(n)
        assert [warning.filename for warning in caught] == [__file__]


def test_many_types_are_no_cause_for_a_warning():
    f = fs.jit(lambda x: x + 1, on="reference")
    assert [f(np.zeros((1,) * rank, t)).sum() for t in "bhilfd" for rank in (1, 2)] == [1] * 12
