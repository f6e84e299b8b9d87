"""A host call sees the present state of whatever a container on the host holds."""

import collections
import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import fissile as fs
from support.scenarios import plays_as_python

State = collections.namedtuple("State", "x step")


def an_array_that_the_call_appends(jit):
    history = []

    @jit
    def f(u, steps):
        total = 0.0
        for _ in range(steps):
            u += 1
            total += np.sum(history)
            history.append(u)
        print(history, f"{history}")
        return total

    u = np.ones(2)
    yield f(u, 3), f(u, 1), f(np.zeros(2), 2), history


def views_that_the_call_appends(jit):
    history = []

    @jit
    def f(table, steps):
        for k in range(steps):
            history.append(table[k])
            table *= 2
        return np.array(history)

    yield f(np.eye(3), 3), f(np.eye(3), 1), history


def an_array_that_the_caller_puts_in_later(jit):
    table, u = {0: np.ones(2)}, np.zeros(2)

    @jit
    def f(u, key):
        u += 1
        table[key + 5] = 1.0
        seen = table[key].sum()
        table[key][0] = 55
        return seen, u.sum()

    yield f(u, 0)
    table[1] = u
    yield f(u, 1), f(u, 0), u


def a_list_that_the_call_appends(jit):
    history, position = [], [0.0, 0.0]

    @jit
    def f(steps):
        for _ in range(steps):
            history.append(position)
        position[0] += 1
        return np.sum(history), str(history)

    yield f(2), f(1), position


def an_attribute_that_a_host_call_adds(jit):
    class Counted:
        count = 0

        def __repr__(self):
            self.count += 1
            return "counted"

    counted = Counted()
    f = jit(lambda: (str([counted]), str([counted]), counted.count))
    yield f(), f(), counted


def an_array_in_a_record_on_the_host(jit):
    history, nested = [State(np.zeros(2), 1.0)], [((np.zeros(2), 1), 2)]

    @jit
    def f(rate):
        last, inner = history[-1], nested[-1][0]
        last.x[0] += rate
        inner[0][0] += rate
        history.append(last._replace(step=rate))
        nested.append((inner, rate))

    yield f(0.5), f(2.0), history, nested, history[0].x is history[-1].x


def a_new_array_that_a_generator_changes(jit):
    model = SimpleNamespace(u=np.ones(2))

    def halving():
        while True:
            model.u *= 0.5
            yield

    halvings = halving()

    @jit
    def f(steps):
        for _ in range(steps):
            model.u = model.u + 3
            next(halvings)

    yield f(0), f(1), f(3), model


def a_count_that_is_reset_and_never_read(jit):
    cells = {0: SimpleNamespace(count=0), 1: SimpleNamespace(count=0)}
    first = cells[0]

    @jit
    def f(steps):
        first.count = 0
        for step in range(steps):
            cells[step % 2].count += 1

    yield f(0), f(3), f(1), cells


def an_item_that_is_put_back_after_the_host_has_changed_it(jit):
    rows = {0: {"count": 0}, 1: {"count": 0}}
    first = rows[0]

    @jit
    def f(key):
        rows[key]["count"] += 5
        first["count"] = 0

    yield f(1), f(0), rows


def an_array_that_a_method_of_a_hosted_object_changes(jit):
    u = np.ones(2)

    class Source:
        def __iter__(self):
            return self

        def __next__(self):
            return self.advance()

        def advance(self):
            u[0] += 1
            return u.sum()

        level = property(advance)

    numbered, sources = enumerate(Source()), {0: Source(), 1: Source()}

    @jit
    def f(key):
        u[1] *= 2
        return next(numbered)[1] + sources[key].level

    yield f(0), f(1), f(1), u


def an_array_that_comes_back_from_the_host(jit):
    model = SimpleNamespace(u=np.ones(2))
    buffers = itertools.cycle([np.zeros(2), model.u])

    @jit
    def f():
        found = np.asarray(next(buffers))
        return found.sum() + model.u.sum()

    yield f(), f(), f()


def an_array_that_changes_while_it_is_visited(jit):
    table = {0: np.ones(3), 1: np.zeros(3)}

    @jit
    def f(key):
        total = 0.0
        for item in table[key]:
            table[key][2] += 1
            total += item
        return total

    yield f(0), f(1), f(0), table


def an_iterator_beside_a_run_time_count(jit):
    batches = iter(range(50))

    @jit
    def f(count):
        total = 0
        for step, batch in zip(range(count), batches):
            total += step * batch
        for batch in itertools.islice(batches, count):
            total -= batch
        return total

    yield f(0), f(3), f(2), next(batches)


def two_histories_are_visited_backwards(jit):
    moves, slopes = collections.deque(maxlen=2), collections.deque(maxlen=2)

    @jit
    def f(x, steps):
        for _ in range(steps):
            for move, slope in zip(reversed(moves), reversed(slopes)):
                x = x - move * slope
            for move, weight in zip(moves, reversed([0.25, 0.5])):
                x = x + move * weight
            moves.append(x / 2)
            slopes.append(x / 4)
        return x

    yield f(np.ones(2), 0), f(np.ones(2), 3), f(np.ones(2), 1), moves


def test_an_iterator_follows_another_to_the_host():
    plays_as_python(two_histories_are_visited_backwards)


def test_a_run_time_count_limits_an_iterator_on_the_host():
    plays_as_python(an_iterator_beside_a_run_time_count)


@pytest.mark.parametrize(
    "scenario",
    [
        a_new_array_that_a_generator_changes,
        a_count_that_is_reset_and_never_read,
        an_item_that_is_put_back_after_the_host_has_changed_it,
        an_array_that_a_method_of_a_hosted_object_changes,
        an_array_that_comes_back_from_the_host,
        an_array_that_changes_while_it_is_visited,
        an_array_that_the_call_appends,
        views_that_the_call_appends,
        an_array_that_the_caller_puts_in_later,
        a_list_that_the_call_appends,
        an_attribute_that_a_host_call_adds,
        an_array_in_a_record_on_the_host,
    ],
)
@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_state_in_a_container_on_the_host_is_up_to_date(scenario, device):
    plays_as_python(scenario, device)


def test_a_container_of_copies_costs_no_further_trace():
    history = []

    def step(u, steps):
        for _ in range(steps):
            u += 1
            history.append(u.copy())
        print(history)

    step, u = fs.jit(step, on="reference"), np.zeros(2)
    step(u, 0)
    before = fs.stats().traces
    step(u, 2)
    assert fs.stats().traces == before


def test_a_write_through_the_host_to_an_array_that_the_call_has_stored_is_refused():
    def f(layer, chain):
        layer["w"] = layer["w"] + 1
        weights = chain["w"]
        weights *= 2

    layer = {"w": np.ones(2)}
    with pytest.raises(fs.Unsupported, match="still uses by another name"):
        fs.jit(f, on="reference")(layer, collections.ChainMap(layer))
