"""What a jitted function reads from objects and stores in them."""

import collections
import dataclasses
import functools
import sys
import types

import numpy as np
import pytest

import fissile as fs
from support.scenarios import plays_as_python
from support.traced import traced

X = np.arange(4.0)
STEPS = 0


class Simulation:
    def __init__(self):
        self.u, self.time, self.steps = np.ones(4), 0.0, 0

    def step(self, dt):
        self.u += dt * X
        self.time += dt
        self.steps += 1
        return self.steps


def attributes_of_an_argument(jit):
    step, one, other = jit(Simulation.step), Simulation(), Simulation()
    u = one.u
    for each in one, one, other, one:
        yield step(each, 0.5), one, other, one.u is u


def a_bound_method(jit):
    step = jit((model := Simulation()).step)
    for k in range(4):
        yield step(0.25), model
        model.time *= k


def an_optimiser_in_dicts(jit):
    @jit
    def descend(params, state, grads):
        state["t"] += 1
        for name, grad in grads.items():
            state["m"][name] = 0.5 * state["m"][name] + grad
            params[name] = params[name] - state["m"][name] / state["t"]

    params = {"w": np.ones(2), "b": np.zeros(1)}
    state = {"t": 0, "m": {name: np.zeros_like(x) for name, x in params.items()}}
    for _ in range(2):
        first = params["w"]
        descend(params, state, {"w": X[:2], "b": X[2:3]})
        yield params, state, first


def a_global(jit):
    global STEPS
    STEPS = 0

    @jit
    def count(x):
        global STEPS
        for item in x:
            if item > 1:
                STEPS += 1

    for _ in range(3):
        count(X)
        yield STEPS


def a_nonlocal(jit):
    best = -np.inf

    @jit
    def keep(value):
        nonlocal best
        if value > best:
            best = value

    for value in 2.0, 1.0, 5.0:
        keep(value)
        yield best


def an_outer_array(jit):
    calls = np.zeros(2)

    @jit
    def f(x):
        calls[0] += 1
        calls[1] = x.sum()
        return x + calls[0]

    for k in range(3):
        yield f(X * k), calls


def fields_of_a_dataclass(jit):
    @dataclasses.dataclass
    class Particle:
        position: np.ndarray
        hits: int = 0

    @jit
    def move(p, velocity):
        p.position = p.position + velocity
        if p.position[0] > 1:
            p.hits += 1

    p = Particle(np.zeros(2))
    for _ in range(3):
        move(p, 0.75)
        yield p


def keys_and_attributes_that_come_and_go(jit):
    @jit
    def f(box, table, x):
        box.total = getattr(box, "total", 0.0) + x[1]
        table["last"] = table.pop("next", 1)
        if hasattr(box, "spare"):
            del box.spare

    box, table = types.SimpleNamespace(spare=1), {"next": 7}
    for _ in range(3):
        f(box, table, X)
        yield box, table


def a_history(jit):
    history, recent = [], collections.deque(maxlen=2)

    @jit
    def f(x):
        history.append(x.sum())
        for item in x:
            if item > 1:
                recent.append(item)

    for k in range(3):
        f(X * k)
        yield history, recent


def a_list_sorted_in_place(jit):
    order = jit(lambda items: items.sort())
    for items in [3.0, 1.0, 2.0], [2.0, 5.0, 4.0], [2.0, 1.0]:
        order(items)
        yield items


def one_object_under_two_names(jit):
    @jit
    def f(a, b):
        a.steps += 1
        b.steps *= 2
        return a.steps, a is b

    one, other = Simulation(), Simulation()
    for pair in (one, other), (one, one), (other, one), (other, other):
        yield f(*pair), one.steps, other.steps


def properties_and_class_attributes(jit):
    class Gauge:
        made, scale = 0, 2.0

        def __init__(self, raw):
            type(self).made += 1
            self.level = raw

        @property
        def level(self):
            return self._raw * self.scale

        @level.setter
        def level(self, raw):
            self._raw = raw if raw > 0 else 0.0

    f = jit(lambda v: Gauge(v).level)
    for v in 1.0, -1.0, 3.0:
        yield f(v), Gauge.made
        Gauge.scale += 1


def a_mutable_default(jit):
    def f(x, seen={"n": 0}):  # noqa: B006
        seen["n"] += 1
        return x * seen["n"]

    run = jit(f)
    for _ in range(3):
        yield run(X)


def buffers_that_are_first_read_in_a_loop(jit):
    @jit
    def f(s, steps):
        for _ in range(steps):
            s.new[1:-1] = (s.old[2:] + s.old[:-2]) / 2 + 1
            s.old, s.new = s.new, s.old

    s = types.SimpleNamespace(old=X.copy(), new=np.zeros(4))
    first = s.old
    for steps in 1, 2, 0, 3:
        f(s, steps)
        yield s, s.old is first


def a_default_of_the_class_that_some_paths_hide(jit):
    class Status:
        count = 0

    @jit
    def f(status, x):
        if x > 1:
            status.count += 1
        return status.count

    status = Status()
    for x in 0.5, 2.0, 0.5:
        yield f(status, x), status
        Status.count += 5


def pythons_bases_for_containers(jit):
    class Lower(collections.UserDict):
        def __setitem__(self, key, value):
            super().__setitem__(key.lower(), value)

    class Bunch(dict):
        __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

    @jit
    def f(table, bunch, x):
        bunch.n += 1
        table["A"] = table.get("a", 0) + x * bunch.n

    table, bunch = Lower(), Bunch(n=0)
    for x in 0.5, 1.5, 2.5:
        f(table, bunch, x)
        yield dict(table), dict(bunch)


def a_mapping_of_the_users(jit):
    class Table(collections.abc.MutableMapping):
        def __init__(self):
            self.held = {}

        def __getitem__(self, key):
            return self.held[key]

        def __setitem__(self, key, value):
            self.held[key] = value

        def __delitem__(self, key):
            del self.held[key]

        def __iter__(self):
            return iter(self.held)

        def __len__(self):
            return len(self.held)

    @jit
    def f(table, x):
        table.update(a=table.get("a", 0) + x)
        table.setdefault("b", x)
        return sum(table.values())

    table = Table()
    yield f(table, 0.5), f(table, 1.5), table.held


def objects_as_keys(jit):
    one, other = Simulation(), Simulation()
    weights = {one: 2.0, other: 3.0}
    f, g = jit(lambda model: weights[model]), jit(lambda a, b: len({a, b}))
    yield f(one), f(other), f(one), g(one, other), g(one, one)


def a_record_that_is_logged_and_returned(jit):
    history = []

    @jit
    def f(x):
        history.append(record := {"x": x * 2})
        return record

    yield [f(X * k) is history[-1] for k in range(4)], history


def a_cache_that_is_cleared(jit):
    scale = [2.0]
    weights = functools.cache(lambda n: np.ones(n) * scale[0])
    f = jit(lambda x: x * weights(4))
    yield f(X)
    scale[0] = 3.0
    yield f(X)
    weights.cache_clear()
    yield f(X)


def what_a_vectorised_function_reads(jit):
    scale = [2]
    scaled = np.vectorize(lambda v: v * scale[0])
    f = jit(lambda x: x + scaled(np.arange(4)))
    for scale[0] in 2, 3:
        yield f(X)


def a_name_that_is_imported_inside(jit):
    @jit
    def f():
        from sys import tracebacklimit

        return tracebacklimit

    for sys.tracebacklimit in 5, 7:
        yield f()
    del sys.tracebacklimit


def a_list_that_is_stored_and_returned(jit):
    @jit
    def f(box, x):
        box.halves = halves = []
        while x > 1:
            halves.append(x := x / 2)
        return halves

    box = types.SimpleNamespace()
    yield f(box, 9.0) is box.halves, box


def an_object_that_is_made_and_kept(jit):
    @jit
    def f(box, x):
        box.inner = made = Simulation()
        made.u = x * 2
        return made

    box = types.SimpleNamespace()
    first, second = f(box, X), f(box, X + 1)
    yield first, second, box.inner is second, first is second


@pytest.mark.parametrize(
    "scenario",
    [
        a_bound_method,
        a_global,
        a_nonlocal,
        fields_of_a_dataclass,
        keys_and_attributes_that_come_and_go,
        a_list_sorted_in_place,
        one_object_under_two_names,
        properties_and_class_attributes,
        a_mutable_default,
        an_object_that_is_made_and_kept,
        buffers_that_are_first_read_in_a_loop,
        a_default_of_the_class_that_some_paths_hide,
        pythons_bases_for_containers,
        a_cache_that_is_cleared,
        objects_as_keys,
        a_record_that_is_logged_and_returned,
        a_mapping_of_the_users,
        what_a_vectorised_function_reads,
        a_name_that_is_imported_inside,
        a_list_that_is_stored_and_returned,
    ],
)
@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_objects_are_left_as_python_leaves_them(scenario, device):
    plays_as_python(scenario, device)


@pytest.mark.parametrize(
    "scenario", [attributes_of_an_argument, an_optimiser_in_dicts, an_outer_array, a_history]
)
def test_state_is_kept_on_every_back_end(scenario, on):
    plays_as_python(scenario, on)


def test_a_generator_cannot_outlive_its_call():
    def doubled(x):
        for item in x:
            yield item * 2

    with pytest.raises(fs.Unsupported, match="generator.*cannot outlive"):
        fs.jit(doubled)(X)


def closing():
    try:
        while True:
            yield 1
    finally:
        print("closed")


def leaves_a_generator(x):
    for _ in closing():
        break


def stops_a_generator(x):
    for one in closing():
        if x[0] < one:
            break


def orders_keys(x):
    table = {"a": x, "b": 2} if x[0] else {"b": 3, "a": x}
    return list(table.values())


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (leaves_a_generator, "left inside a `try`"),
        (stops_a_generator, "cannot stop a generator"),
        (orders_keys, "different orders"),
    ],
)
def test_what_would_differ_from_python_is_refused(function, cause, capsys):
    with pytest.raises(fs.Unsupported, match=cause):
        fs.jit(function)(X)
    assert not capsys.readouterr().out


def test_a_counter_does_not_trace_again():
    step, model = fs.jit(Simulation.step, on="cpu"), Simulation()
    step(model, 0.5)
    before = fs.stats().traces
    for _ in range(20):
        step(model, 0.5)
    assert (fs.stats().traces, model.steps) == (before, 21)


def test_a_refusal_leaves_every_object_untouched():
    def f(model, table, x):
        model.step(1.0)
        table["new"] = 1
        try:
            return eval("x")
        except Exception:
            return None

    model, table = Simulation(), {}
    with pytest.raises(fs.Unsupported, match="eval"):
        fs.jit(f)(model, table, X)
    assert (model.steps, model.u.tolist(), table) == (0, [1] * 4, {})


def _binned(x):
    return np.digitize(X, x).sum()


def _squeezed(x):
    return x[x > 9].squeeze().sum()


def _sorted(x):
    return sorted(x.tolist())[0]


@pytest.mark.parametrize("handled", [KeyError, Exception])
@pytest.mark.parametrize("refused", [_binned, _squeezed, _sorted])
def test_a_refusal_that_the_data_cause_passes_handlers_and_changes_nothing(on, refused, handled):
    def f(model, table, x):
        while model.u.sum() < 20:
            model.step(1.0)
        table["new"] = 1
        try:
            return refused(x * model.u)
        except handled:
            return -1

    model, table = Simulation(), {}
    with pytest.raises(fs.Unsupported):
        fs.jit(f, on=on)(model, table, np.array([0, 1, np.nan, 3]))
    assert (model.steps, model.u.tolist(), table) == (0, [1] * 4, {})


def _wraps(step):
    return np.arange(np.int8(0), np.int8(100), step).sum()


def refused_after_a_loop(u):
    for k in range(1, len(u)):
        u[k] += 1 / int(u[k - 1])
    return _wraps(len(u)) if u[0] > 0 else 0


def refused_in_a_step(u):
    k = 0
    while k < len(u) and u[k]:
        u[k] = 0
        k += 1
        u[0] += _wraps(k)


@pytest.mark.parametrize("function", [refused_after_a_loop, refused_in_a_step])
def test_a_refusal_that_sizes_decide_changes_nothing(function):
    jitted = fs.jit(function, on="cpu")
    for _ in range(2):
        jitted(np.ones(3))
        with pytest.raises(fs.Unsupported):
            jitted(u := np.ones(200))
        assert (u == 1).all()


def test_sizes_refuse_nothing_on_a_path_that_is_not_taken():
    plays_as_python(lambda jit: [(jit(refused_after_a_loop)(u := np.full(200, -9.0)), u)], "cpu")


def test_a_refusal_that_sizes_decide_costs_no_copy_of_a_written_array():
    def f(u, mask, n):
        for _ in range(n):
            u[mask] = u[mask].sum()

    assert not traced(f, np.ones(4), X > 1, 3).effects.needs_originals


def test_submitted_calls_that_share_state_run_in_turn():
    step, model = fs.jit(Simulation.step, on="cpu"), Simulation()
    calls = [step.submit(model, 1.0) for _ in range(8)]
    assert [call.wait() for call in calls] == list(range(1, 9))
    assert model.u.tolist() == [1, 9, 17, 25]


def test_a_stream_writes_its_items_and_its_state_in_turn():
    model, frames = Simulation(), [np.ones(2), np.ones(2)]

    def f(frame):
        frame *= model.step(1.0) + 1

    for count, _ in enumerate(fs.stream(f, frames, on="cpu"), 1):
        assert model.steps == count
    assert np.array(frames).tolist() == [[2, 2], [3, 3]]


def sets_again(state, x):
    del state.a
    state.a = x[0]


def adds_in_either_order(state, x):
    if x[0] > 0:
        state.p, state.q = 1, 2
    else:
        state.q, state.p = 3, 4


def adds_early_on_one_path(state, x):
    if x[0] > 0:
        state.p = 1
    state.q, state.p = 2, 3


def adds_as_the_items_come(state, x):
    for item in x:
        if item > 0:
            state.p = item
        else:
            state.q = item


def moves_in_a_loop(state, x):
    for item in x:
        if item > 0:
            del state.a
            state.a = item
        else:
            del state.b
            state.b = item


@pytest.mark.parametrize(
    "function",
    [
        sets_again,
        adds_in_either_order,
        adds_early_on_one_path,
        adds_as_the_items_come,
        moves_in_a_loop,
    ],
)
def test_attributes_are_left_in_pythons_order(function):
    def scenario(jit):
        change = jit(function)
        for more in ({"p": 0, "q": 0}, {}, {"q": 0}):
            for x in ([1.0, -2.0], [-1.0, 2.0]):
                change(state := types.SimpleNamespace(a=0.0, b=0.0, **more), np.array(x))
                yield state

    plays_as_python(scenario)


def test_an_array_grows_by_a_call_that_has_no_kernel():
    def push(state, x):
        for item in x:
            if state.count == len(state.items):
                state.items = np.resize(state.items, 2 * state.count)
            state.items[state.count] = item
            state.count += 1

    def scenario(jit):
        jitted, state = jit(push), types.SimpleNamespace(items=np.zeros(1), count=0)
        for _ in range(3):
            jitted(state, X)
            yield state

    plays_as_python(scenario)


@dataclasses.dataclass
class Span:
    low: float
    high: float


def renewed(span):
    del span.low
    span.low = 0.0
    return span


def test_a_new_dataclass_has_its_attributes_in_pythons_order():
    plays_as_python(lambda jit: [list(vars(jit(lambda x: renewed(Span(x, x)))(1.0)))])


def test_attributes_in_another_order_on_each_path_are_refused():
    with pytest.raises(fs.Unsupported, match="assign them in one order"):
        fs.jit(lambda x: renewed(Span(x, x)) if x > 0 else Span(x, x), on="reference")(1.0)
