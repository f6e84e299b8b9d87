"""What a host call has kept is the same object when it leaves the program again."""

import itertools
import queue
from types import SimpleNamespace

import numpy as np
import pytest

import fissile as fs
from support.scenarios import plays_as_python

X = np.array([3.0, -1.0, 4.0, -5.0])


def the_state_is_the_last_of_its_history(jit):
    @jit
    def run(model, x):
        best = model.u
        for v in x:
            model.u = model.u + v
            if v != 4:
                model.history.append(model.u)
            if v < 0:
                best = model.u
        return best

    model = SimpleNamespace(u=np.zeros(2), history=[])
    for x in X[:3], X:
        best = run(model, x)
        yield [(each is model.u, each is best) for each in model.history], model


def one_array_is_appended_at_each_step(jit):
    @jit
    def f(history, n):
        u = np.ones(2)
        for _ in range(n):
            history.append(u)

    f(history := [], 2)
    yield history, history[0] is history[1]


def a_view_keeps_its_base(jit):
    @jit
    def f(history, x):
        history.append((u := x * 2)[:2])
        return u

    f(history := [], X)[0] = 9
    yield history


def an_array_with_no_axes_is_no_number(jit):
    @jit
    def f(history, x):
        u = np.array(x[0])
        if x[0] > 0:
            history.append(u)
        return u

    yield f(history := [], X) is history[0], history


def a_second_run_finds_what_the_first_has_stored(jit):
    factors = itertools.cycle([1, 2.5])

    @jit
    def f(log, x):
        entry = {"u": x * 2}
        if x[0] > 0:
            log.append(entry)
        return entry, next(factors)

    log = []
    for _ in range(2):
        yield f(log, X)[0] is log[-1], log


def the_best_so_far_is_also_returned(jit):
    @jit
    def f(search, x):
        trial = {"u": x * 2, "tags": [1]}
        if x[0] > 0:
            search.best = trial
        if x[1] > 0:
            search.other = trial
        return trial

    for x in X, -X, abs(X):
        search = SimpleNamespace(best=None, other=None)
        trial = f(search, x)
        yield search.best is trial, search.other is trial


def the_best_so_far_is_also_logged(jit):
    @jit
    def f(search, x):
        arrays, entry = [x * 2], {"v": x[0]}
        if x[0] > 0:
            search.arrays, search.entry = arrays, entry
        search.log.append(arrays)
        search.log.append(entry)

    search = SimpleNamespace(arrays=[X], entry={"v": 0.0}, log=[])
    for x in X, -X:
        f(search, x)
        yield search.arrays is search.log[-2], search.entry is search.log[-1]


def a_list_of_arrays_from_some_step_has_two_names(jit):
    @jit
    def f(x):
        best = last = [x * 0]
        for v in x:
            last = [x * v]
            if v > 0:
                best = last
        return best, last

    for x in abs(X), np.array([1.0, -1.0]), X[:0]:
        best, last = f(x)
        yield best, last, best is last


def a_tuple_from_outside_is_returned(jit):
    state = (X.copy(), (X.copy(), 1.0))
    found = jit(lambda state: state)(state), jit(lambda: [state[1]])()[0]
    yield found[0][0] is state[0], found[1][0] is state[1][0]


@pytest.mark.parametrize(
    "scenario",
    [
        the_state_is_the_last_of_its_history,
        one_array_is_appended_at_each_step,
        a_view_keeps_its_base,
        an_array_with_no_axes_is_no_number,
        a_second_run_finds_what_the_first_has_stored,
        the_best_so_far_is_also_returned,
        the_best_so_far_is_also_logged,
        a_list_of_arrays_from_some_step_has_two_names,
        a_tuple_from_outside_is_returned,
    ],
)
def test_what_is_kept_keeps_its_identity(scenario):
    plays_as_python(scenario)


def test_a_change_after_the_loop_that_has_logged_a_dict_is_refused():
    def f(log, x):
        entry = {"v": 0.0}
        for v in x:
            log.append(entry := {"v": v})
        entry["v"] = 0.0

    with pytest.raises(fs.Unsupported, match="has kept it"):
        fs.jit(f, on="reference")([], X)


def accumulators_at_run_time_keys(jit):
    totals = {}

    @jit
    def f(x):
        for v in x:
            if (key := int(abs(v)) % 2) not in totals:
                totals[key] = np.zeros(2)
            totals[key] += v

    yield f(X), f(X[:1]), totals


def the_last_of_a_history_is_assigned_into(jit):
    history = []

    @jit
    def f(x):
        for v in x:
            history.append(x * v)
            history[-1][0] = 0
            history[-1].sort()

    yield f(X), f(X[:1]), history


@pytest.mark.parametrize(
    "scenario", [accumulators_at_run_time_keys, the_last_of_a_history_is_assigned_into]
)
def test_the_host_may_change_an_array_that_only_it_has(scenario):
    plays_as_python(scenario)


@pytest.mark.parametrize(
    "change",
    [
        lambda held: held.sort(),
        lambda held: held[1:].fill(0),
        lambda held: held.__setitem__(0, 0),
        lambda held: np.clip(held, 0, 1, out=held),
    ],
)
def test_a_change_on_the_host_to_an_array_that_is_still_used_is_refused(change):
    def f(history, x):
        history.append(u := x * 2)
        change(history[-1])
        return u[0]

    with pytest.raises(fs.Unsupported, match="still uses by another name"):
        fs.jit(f, on="reference")([], X)


def test_an_array_is_kept_with_the_dict_that_holds_it():
    def f(waiting, x):
        waiting.put({"u": (u := x * 2)})
        u += 1

    with pytest.raises(fs.Unsupported, match="has kept this array"):
        fs.jit(f, on="reference")(queue.SimpleQueue(), X)


def test_a_change_in_the_step_after_one_that_has_logged_a_dict_is_refused():
    def f(model, steps):
        for step in range(steps):
            model.entry["count"] += 1
            model.log.append(model.entry)
            if step % 2:
                model.entry = dict(model.entry)

    model = SimpleNamespace(entry={"count": 0, "u": np.ones(2)}, log=[])
    with pytest.raises(fs.Unsupported, match="has kept it"):
        fs.jit(f, on="reference")(model, 5)


@pytest.mark.parametrize("view", [lambda z: z, lambda z: z[1:], lambda z: (z + 0)[1:]])
def test_a_write_is_refused_once_a_host_call_has_given_a_view_of_its_array(view):
    def function(z, writes):
        part = view(z)
        real = np.real_if_close(part)
        if writes:
            part[0] = 9
        return real.sum()

    compiled, z = fs.jit(function, on="reference", static="writes"), np.arange(3) + 0j
    assert compiled(z, False) == 3
    with pytest.raises(fs.Unsupported, match="has kept this array"):
        compiled(z, True)
    assert z.tolist() == [0, 1, 2]
