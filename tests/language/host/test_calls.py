"""A call that fissile cannot compile is made when it is reached, once, with real values."""

import configparser
import enum
import functools
import heapq
import io
import itertools
import logging
import queue
import random
import threading
import time
import types
import warnings

import numpy as np
import pytest

import fissile as fs
from fissile.ir.array.walk import postorder
from support.scenarios import error_of, plays_as_python

X = np.array([1.0, -2.0, 3.0])


def printing(jit):
    @jit
    def f(x):
        print("start", x)
        for k, item in enumerate(x):
            if item > 0:
                print(f"{k:>3}: {item:.2f}", end=";")
        return (x * 2).sum()

    yield f(X), f(-X), f(X[:0])


def draws(jit):
    rng, own = np.random.default_rng(3), random.Random(4)

    @jit
    def f(x, steps):
        for _ in range(steps):
            x = x + rng.integers(0, 9, size=len(x)) * own.randrange(5)
        return x

    yield f(X, 2), f(X, 0), f(X, 3), rng.random(), own.random()


def an_iterator(jit):
    numbers = itertools.count(5)
    f = jit(lambda x: x * next(numbers))
    yield f(X), f(X), next(numbers), f(X)


def results_of_new_types(jit):
    source = iter([1, 2, 2.5, np.float32(3), 4])

    @jit
    def f(n):
        total = 0
        for k in range(n):
            print("before", k)
            total += next(source)
        return total

    yield f(1), f(4), error_of(f, 1)


def an_object_of_a_library(jit):
    config = configparser.ConfigParser()
    config["a"] = {"k": "1"}
    f = jit(lambda x: x * config.getfloat("a", "k"))
    yield f(X)
    config["a"]["k"] = "4"
    yield f(X)


def a_file(jit):
    @jit
    def f(file, x):
        for item in x:
            file.write("%.1f\n" % item)  # noqa: UP031
        return file.tell()

    file = io.StringIO()
    yield f(file, X), f(file, X[:1]), file.getvalue()


def a_function_with_no_kernel(jit):
    f = jit(lambda a: np.sort(np.roots(a * 2)) + 1)
    yield f(np.array([1.0, -3.0, 2.0])), f(np.array([2.0, -8.0]))


def a_call_that_writes_to_an_array(jit):
    rng = np.random.default_rng(0)

    @jit
    def f(x):
        x += 1
        rng.shuffle(x)
        return x[0]

    x = np.arange(6.0)
    yield f(x), f(x), x


def a_bad_index_after_a_call(jit):
    @jit
    def f(x, k):
        if k > 2:
            print("large")
        return x[k]

    yield error_of(f, X, 1), error_of(f, X, 7)


def a_heap_that_stays_on_the_host(jit):
    heap = []

    @jit
    def f(value):
        heapq.heappush(heap, value)
        return heapq.heappop(heap) if len(heap) > 2 else -1.0

    for value in 3.0, 1.0, 2.0, 0.0, 5.0:
        yield f(value), heap


def a_list_of_its_own_that_is_shuffled(jit):
    rng = random.Random(1)

    @jit
    def f(x):
        rng.shuffle(items := [1, 2, 3, 4])
        return items[0] * x

    yield [f(2.0) for _ in range(3)]


def the_global_generators(jit):
    @jit
    def f(seed):
        np.random.seed(seed)
        random.seed(seed)
        return np.random.rand(2) + random.random()

    yield f(0), f(1), f(0)


def the_lines_of_a_file(jit):
    @jit
    def f(file):
        total = 0.0
        for line in file:
            if not line.startswith("#"):
                total += float(line)
        return total

    yield f(io.StringIO("1\n# none\n2.5\n")), f(io.StringIO(""))


def containers_at_run_time_keys(jit):
    groups, seen = {0: []}, set()

    @jit
    def f(x):
        for item in x:
            groups.setdefault(int(item) % 2, []).append(item)
            seen.add(int(item))
        return len(groups[0])

    yield f(X), f(X + 1), groups, sorted(seen)


def a_cached_method(jit):
    class Model:
        scale = 1.0

        @functools.cache  # noqa: B019
        def scaled(self, k):
            return self.scale * k

    model = Model()
    f = jit(lambda k: model.scaled(k))
    yield f(2)
    model.scale = 5.0
    yield f(2), f(3)


def options_for_printing(jit):
    f = jit(lambda: str(np.array([1 / 3])))
    yield f()
    with np.printoptions(precision=2):
        yield f()


def an_error_of_a_host_call(jit):
    @jit
    def f(texts):
        try:
            return float(next(texts))
        except ValueError:
            print("no number")
            return -1.0

    texts = iter(["1.5", "x", "2"])
    yield [error_of(f, texts) for _ in range(4)]


@pytest.mark.parametrize(
    "scenario",
    [
        an_iterator,
        results_of_new_types,
        an_object_of_a_library,
        a_file,
        a_function_with_no_kernel,
        a_call_that_writes_to_an_array,
        an_error_of_a_host_call,
        a_heap_that_stays_on_the_host,
        a_list_of_its_own_that_is_shuffled,
        the_global_generators,
        options_for_printing,
        the_lines_of_a_file,
        containers_at_run_time_keys,
        a_cached_method,
    ],
)
@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_calls_are_made_as_python_makes_them(scenario, device):
    plays_as_python(scenario, device)


@pytest.mark.parametrize("scenario", [printing, draws, a_bad_index_after_a_call])
def test_calls_are_made_on_every_back_end(scenario, on):
    plays_as_python(scenario, on)


def test_logs_and_warnings_come_when_reached_with_the_users_line(caplog):
    @fs.jit
    def f(x):
        if x.min() < 0:
            logging.error("least %s", x.min())
            warnings.warn("negative", stacklevel=1)

    with warnings.catch_warnings(record=True, action="always") as caught:
        f(abs(X))
        assert not caplog.records and not caught
        f(X)
    ((record,), (warning,)) = caplog.records, caught
    assert (record.getMessage(), record.pathname) == ("least -2.0", __file__)
    assert (warning.filename, warning.lineno) == (__file__, record.lineno + 1)


def test_the_clock_is_read_at_each_call():
    now = fs.jit(lambda: time.monotonic_ns())
    for _ in range(2):
        assert time.monotonic_ns() <= now() <= time.monotonic_ns()


def noisy(x):
    print(x.sum())
    return x + 1


def test_explain_lists_host_calls_and_makes_none(capsys):
    explanation = fs.explain(fs.jit(noisy, on="cpu"), X)
    ((name, line),) = explanation.host_calls
    assert (name, line.text()) == ("print", "print(x.sum())")
    assert "Host calls" in str(explanation) and "Host calls" in explanation._repr_html_()
    assert not capsys.readouterr().out


def test_a_profile_names_each_host_call():
    run = fs.jit(noisy, on="cpu")
    with fs.profile() as profile:
        run(X)
    assert any("print" in row and "test_calls.py" in row for row in str(profile).splitlines())


def test_a_host_call_that_dominates_gets_one_warning(monkeypatch):
    monkeypatch.setattr("fissile.api.dispatch.execution._SECONDS_TO_WARN", 0.01)
    wait = fs.jit(lambda seconds: time.sleep(seconds), on="reference")
    with pytest.warns(RuntimeWarning, match="time.sleep runs on the host") as caught:
        for _ in range(3):
            wait(0.2)
    assert len(caught) == 1


def test_a_copy_never_stands_for_an_object_that_a_host_call_gives_back():
    def f():
        tables = [{"n": 0}, {"n": 0}]
        random.choice(tables)["n"] += 1
        return tables

    with pytest.raises(fs.Unsupported, match="has kept this object"):
        fs.jit(f)()


def test_a_lock_is_refused_since_state_is_read_before_it():
    lock, state = threading.Lock(), {"n": 0}

    def f():
        with lock:
            state["n"] += 1

    with pytest.raises(fs.Unsupported, match="take the lock"):
        fs.jit(f)()
    assert not lock.locked()


def test_an_array_on_the_host_shows_writes_to_the_array_that_it_views():
    def scenario(jit):
        table = np.arange(6.0).reshape(3, 2)
        rows = iter(table)

        @jit
        def f():
            row = next(rows)
            table[:] += 1
            print(row)
            return row.sum()

        yield f(), f(), table

    plays_as_python(scenario)


def test_a_second_run_repeats_a_change_to_the_right_array():
    def scenario(jit):
        one, other = np.zeros(2), np.ones(2)
        arrays = itertools.cycle([one, other])

        @jit
        def f(same_as_one):
            next(arrays)[0] += 5
            return one[0] + other[0]

        yield f(one), f(one), one, other

    plays_as_python(scenario)


def test_a_write_to_a_row_of_an_array_on_the_host_is_refused():
    tables = itertools.repeat(np.zeros((2, 2)))

    def f():
        for row in next(tables):
            row += 1

    with pytest.raises(fs.Unsupported, match="on the host"):
        fs.jit(f, on="reference")()


def test_state_is_read_again_after_a_wait_for_another_thread():
    def scenario(jit):
        state = types.SimpleNamespace(gain=1.0, weights=np.ones(2))
        requests, replies = queue.SimpleQueue(), queue.SimpleQueue()

        def serve():
            while requests.get():
                state.gain += 1
                state.weights[0] += 1
                replies.put(None)

        @jit
        def f():
            before = state.gain
            requests.put(True)
            replies.get()
            return before, state.gain, state.weights.sum()

        (thread := threading.Thread(target=serve)).start()
        try:
            yield f(), f()
        finally:
            requests.put(False)
            thread.join()

    plays_as_python(scenario)


def test_a_handler_of_the_users_may_change_state():
    class Counting(logging.Handler):
        count = 0

        def emit(self, record):
            Counting.count += 1

    (log := logging.Logger("counted")).addHandler(Counting())
    f = fs.jit(lambda: (log.warning("once"), Counting.count)[1], on="reference")
    assert (f(), f()) == (1, 2)


def test_attributes_keep_their_order_when_the_call_starts_again():
    def scenario(jit):
        state = types.SimpleNamespace(old=0.0)
        stamps = map(functools.partial(setattr, state, "stamp"), itertools.count())
        numbers = iter([1, 1.5])

        @jit
        def step(x):
            state.first = x
            time.sleep(0)
            next(stamps)
            state.last = x + next(numbers)

        for _ in range(2):
            step(1.0)
            yield list(vars(state))
            del state.first, state.stamp, state.last

    plays_as_python(scenario)


def test_a_result_with_no_axes_is_still_an_array():
    def f(arrays):
        found = alias = next(arrays)
        alias += 1
        return found

    found = fs.jit(f, on="reference")(map(np.array, [2.0]))
    assert isinstance(found, np.ndarray) and found == 3


def test_a_host_call_may_give_tuples_of_different_lengths():
    last, rows = fs.jit(lambda rows: next(rows)[-1], on="reference"), iter([(1,), (2, 3), (4,)])
    assert [last(rows) for _ in range(3)] == [1, 3, 4]


def test_a_short_while_with_host_calls_is_not_unrolled():
    def annealed(costs, steps):
        def length(tour):
            return sum(costs[tour[k - 1], tour[k]] for k in range(len(tour)))

        tour, done = list(range(len(costs))), 0
        while done < steps:
            i, j = random.sample(range(len(tour)), 2)
            other = tour[:]
            other[i], other[j] = other[j], other[i]
            if length(other) < length(tour) or random.random() < 0.2:
                tour = other
            done += 1
        return length(tour)

    costs, sizes = np.random.default_rng(0).integers(0, 99, (6, 6)), []
    for steps in (10, 30):
        jitted = fs.jit(annealed, on="reference", static="steps")
        random.seed(1)
        expected = annealed(costs, steps)
        random.seed(1)
        assert jitted(costs, steps) == expected
        sizes.append(len(postorder(fs.explain(jitted, costs, steps)._strategy.program.roots)))
    assert sizes[1] < 1.1 * sizes[0]


def test_a_second_run_finds_its_records_once_python_has_specialised_the_code():
    def scenario(jit):
        @jit
        def f(bodies, momenta, rate):
            for body in bodies:
                momentum = momenta.setdefault(id(body), [0.0])
                momentum[0] += body.x[0] * rate
                body.x -= momentum[0]

        bodies = [types.SimpleNamespace(x=np.full(2, value)) for value in (1.0, 3.0, 7.0)]
        yield f(bodies, {}, 0.5), bodies

    plays_as_python(scenario)


def test_a_second_run_leaves_a_default_to_the_class():
    def scenario(jit):
        body, factors = type("Body", (), {"hits": 0}), itertools.cycle([1, 2.5])
        bodies = body(), body()

        @jit
        def f(is_first):
            print(bodies[0].hits)
            (bodies[0] if is_first else bodies[1]).hits += 1
            print(bodies[0].hits)
            return next(factors)

        yield f(False), f(False), bodies

    plays_as_python(scenario)


def test_a_pure_host_call_may_stand_in_a_loop_of_time_steps():
    rows = {0: np.ones(4), 1: np.zeros(4)}

    def f(u, steps):
        total = 0.5
        for step in range(steps):
            if steps > 2:
                total += sum(rows[step % 2])
            u += 1
        return total

    assert fs.jit(f, on="cpu")(u := np.ones(4), 3) == 8.5 and (u == 4).all()


class Mode(enum.Enum):
    OFF, HEAT, TRIP = 1, 2, 3


def thermostat(setpoints, heat):
    mode = Mode.TRIP
    for setpoint in setpoints:
        power = setpoint if mode != Mode.TRIP else 0
        wanted = Mode.TRIP if heat > 3 else Mode.HEAT if power else Mode.OFF
        if wanted is not mode:
            mode = wanted
        heat += 0.25 * power
    return heat


def polynomials_in_a_sum_from_an_integer(x, total):
    for k, item in enumerate(x):
        term = item * np.poly1d([k + 1, 2])(3.0)
        print("high" if total > 3 else "low")
        total += 0.25 * term
    return total


def polynomials_in_a_new_dict(x, _):
    last = {}
    for k, item in enumerate(x):
        last["term"] = item * np.poly1d([k + 1, 2])(3.0)
        print(last["term"])


@pytest.mark.parametrize(
    "function", [thermostat, polynomials_in_a_sum_from_an_integer, polynomials_in_a_new_dict]
)
@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_a_second_run_gives_each_step_of_a_loop_its_own_results(function, device):
    plays_as_python(lambda jit: [jit(function)(np.arange(1.0, 9), 0)], device)
