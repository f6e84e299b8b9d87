"""One of SciPy's solvers runs on the host, and calls the user's function compiled."""

import threading

import numpy as np
import pytest
from scipy import integrate, optimize

import fissile as fs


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
