"""One of SciPy's solvers runs on the host, and calls the user's function compiled."""

import functools
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import integrate, ndimage, optimize

import fissile as fs
from support.scenarios import plays_as_python


def test_a_closure_takes_the_values_of_each_call():
    def root(a):
        square = lambda t, power=2: t**power
        return optimize.brentq(lambda t: square(t) - a, 0, 9)

    compiled = fs.jit(root, on="reference")
    assert (compiled(2.0), compiled(5.0)) == (root(2.0), root(5.0))
    traces = fs.stats().traces
    assert compiled(3.0) == root(3.0) and fs.stats().traces == traces


def test_a_method_sees_the_state_and_changes_it():
    class Decay:
        def __init__(self):
            self.rate, self.calls = 1.0, 0

        def density(self, t):
            self.calls += 1
            return self.rate * t

        def total(self, end):
            self.rate += 1
            return integrate.quad(self.density, 0, end)[0] + self.calls

    plain, other, total = Decay(), Decay(), fs.jit(Decay.total, on="reference")
    for end in 1.0, 2.0:
        assert total(other, end) == plain.total(end) and vars(other) == vars(plain)


def test_the_solver_can_count_the_parameters():
    fit = lambda x: optimize.curve_fit(lambda t, a, b: a * t + b, x, 2 * x + x % 2)[0]
    assert np.allclose(fs.jit(fit, on="reference")(np.arange(5.0)), fit(np.arange(5.0)))


def test_a_callback_cannot_assign_its_closure():
    def f(a):
        calls = 0

        def g(t):
            nonlocal calls
            calls += 1
            return t - a

        return optimize.brentq(g, 0, 9), calls

    with pytest.raises(fs.Unsupported, match="variable of its closure"):
        fs.jit(f, on="reference")(2.0)


def test_a_call_that_could_keep_the_function_is_refused():
    with pytest.raises(fs.Unsupported, match="cannot call your function"):
        fs.jit(lambda a: threading.Timer(a, lambda: a).daemon, on="reference")(2.0)


def test_a_callback_changes_what_the_call_has_reset():
    class Search:
        def error(self, t):
            self.calls += 1
            self.trials.append(t)
            return t * t - self.goal

        def run(self, goal):
            self.goal, self.calls, self.trials = goal, 0, []
            return optimize.brentq(self.error, 0, 9), self.calls, len(self.trials)

    plain, other, run = Search(), Search(), fs.jit(Search.run, on="reference")
    for goal in 2.0, 5.0, 3.0:
        assert run(other, goal) == plain.run(goal) and vars(other) == vars(plain)


def an_event_ends_the_integration(jit):
    floor = SimpleNamespace(height=0.5)

    def lands(t, y):
        return y[0] - floor.height

    lands.terminal = True

    @jit
    def f(rate):
        floor.height /= 2
        constant = integrate.solve_ivp(lambda t, y: -y, (0, 9), [1.0], events=lands)
        varying = integrate.solve_ivp(lambda t, y: -rate * y, (0, 9), [1.0], events=[lands])
        return round(constant.t[-1], 6), round(varying.t[-1], 6)

    yield f(1.0), f(2.0), f(3.0)
    lands.terminal = False
    yield f(1.0)


def a_constraint_counts_its_calls(jit):
    limit = SimpleNamespace(least=1.0, calls=0)

    def above(x):
        limit.calls += 1
        return x[0] - limit.least

    @jit
    def f():
        limit.least += 1
        constraints = [{"type": "ineq", "fun": above}]
        return round(optimize.minimize(lambda x: x[0] ** 2, [0.0], constraints=constraints).fun, 6)

    yield f(), f(), f(), limit


def an_object_and_a_partial_count_their_calls(jit):
    class Residual:
        goal, calls = 0.0, 0

        def __call__(self, t, scale=1):
            self.calls += 1
            return t * scale - self.goal

    residual = Residual()

    @jit
    def f(goal):
        residual.goal = goal
        halved = optimize.brentq(functools.partial(residual, scale=2), -9, 9)
        return optimize.brentq(residual, -9, 9), halved

    yield f(1.0), f(2.0), f(3.0), residual


def a_cached_function_and_a_piece_see_the_new_state(jit):
    model, points = SimpleNamespace(goal=0.0), (0.0, 1.0)
    residual = functools.cache(lambda t: t - model.goal)

    @jit
    def f():
        model.goal += 1
        residual.cache_clear()
        x = np.array(points)
        pieces = np.piecewise(x, [x > 0], [lambda v: v * model.goal, 0.0])
        return optimize.brentq(residual, -9, 9), pieces

    yield f(), f(), f()


@pytest.mark.parametrize(
    "scenario",
    [
        a_cached_function_and_a_piece_see_the_new_state,
        an_event_ends_the_integration,
        a_constraint_counts_its_calls,
        an_object_and_a_partial_count_their_calls,
    ],
)
def test_a_solver_takes_callbacks_in_each_of_its_forms(scenario):
    plays_as_python(scenario)


def test_an_object_with_effects_that_a_folded_call_would_run_is_refused():
    log = SimpleNamespace(calls=0)

    class Total:
        def __call__(self, window):
            log.calls += 1
            return window.sum()

    with pytest.raises(fs.Unsupported):
        fs.jit(lambda: ndimage.generic_filter(np.ones(3), Total(), 3), on="reference")()
    assert log.calls == 0


def test_a_solver_that_draws_random_numbers_takes_a_closure():
    def f(goal):
        found = optimize.differential_evolution(lambda x: abs(x[0] - goal), [(0, 3)], maxiter=2)
        return found.fun

    assert 0 <= fs.jit(f, on="reference")(1.0) < 1


def test_a_loop_carries_the_last_state_of_each_solution():
    def advance(y, rates):
        for rate in rates:
            y = integrate.solve_ivp(lambda t, y: -rate * y, (0, 1), y).y[:, -1]
        return y

    def scenario(jit):
        for count in 2, 0, 3:
            found = jit(advance)(start := np.ones(2), np.arange(1.0, 1 + count))
            yield found.round(12), found is start

    plays_as_python(scenario)


def _solved(y):
    return integrate.solve_ivp(lambda t, y: -y, (0, 1), y).y[:, -1]


def appends_then_resets(y, count):
    history = [y]
    for _ in range(count):
        y = _solved(y)
        history.append(y)
        y[1] = 0
    return history


def appends_to_a_comprehension(y, count):
    history = [y * k for k in range(count)]
    history.append(last := _solved(y))
    last *= 2
    return history


def collects_a_generator(y, count):
    def states(last):
        for _ in range(count + 1):
            last[0] += 1
            yield last

    return list(states(_solved(y)))


@pytest.mark.parametrize(
    "function", [appends_then_resets, appends_to_a_comprehension, collects_a_generator]
)
def test_a_list_sees_later_writes_to_an_array_on_the_host(function):
    table = lambda y, count: np.array(function(y, count)).round(12)
    plays_as_python(lambda jit: [jit(table)(np.ones(2), count) for count in (2, 0, 3)])
