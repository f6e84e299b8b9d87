"""A function that a branch or a loop has chosen is the one that is called."""

import numpy as np
import pytest
from scipy import optimize

import fissile as fs
from support.scenarios import plays_as_python

GIVEN = np.array([1.0, -1, 2]), np.array([-1.0, 3]), np.array([2.0])


class Gain:
    def __init__(self, factor):
        self.factor, self.calls = factor, 0

    def apply(self, x):
        self.calls += 1
        return x * self.factor

    def __call__(self, x):
        return x + self.factor


def halved(x):
    return x / 2


def methods(one, other, x):
    return (one.apply if x[0] > 0 else other.apply)(x)


def closures_see_later_assignments(one, other, x):
    if x[0] > 0:
        shift, step = x * 2, lambda y: y + shift
    else:
        shift, step = x * 3, lambda y: y - shift
    shift = shift + 1
    return step(x)


def a_pair_of_different_kinds(one, other, x):
    first, second = (np.square, lambda a, b: a + b) if x[0] > 0 else (abs, np.maximum)
    return second(first(x), x) + np.array(list(map(first, x)))


def objects_to_map(one, other, x):
    return np.array(list(map(one if x[0] > 0 else other, x)))


def the_last_step_chooses(one, other, x):
    step = None
    for item in x:
        x = x if step is None else step(x)
        step = one.apply if item > 1 else (halved if item > 0 else step)
    return x


def effects_and_unused_results(one, other, x):
    count = 0

    def little():
        nonlocal count
        count += 1

    def much():
        nonlocal count
        count += 10
        return "much"

    tick = little if x[0] > 0 else much
    for _ in x:
        tick()
    return count


@pytest.mark.parametrize(
    "function",
    [
        methods,
        closures_see_later_assignments,
        a_pair_of_different_kinds,
        objects_to_map,
        the_last_step_chooses,
        effects_and_unused_results,
    ],
)
def test_the_chosen_function_is_called(function):
    def scenario(jit):
        jitted, gains = jit(function), (Gain(2.0), Gain(3.0))
        for x in GIVEN:
            yield jitted(*gains, x), gains

    plays_as_python(scenario)


def test_a_state_machine_stores_its_next_method():
    class Machine:
        def __init__(self):
            self.count, self.state = 0, self.idle

        def idle(self, item):
            self.count += 1
            self.state = self.busy if item > 0 else self.idle

        def busy(self, item):
            self.count += 100
            self.state = self.idle if item < 0 else self.busy

        def feed(self, x):
            for item in x:
                self.state(item)

    def scenario(jit):
        feed, machine = jit(Machine.feed), Machine()
        for x in GIVEN:
            feed(machine, x)
            yield machine.count, machine.state.__name__, machine.state.__self__ is machine

    plays_as_python(scenario, "cpu")


def scaling(factor):
    return lambda x: x * factor


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: (scaling(x * 2) if x[0] else halved)(x), "same structure"),
        (lambda x: (Gain(x * 2).apply if x[0] else halved)(x), "same structure"),
        (lambda x: (abs if x[0] else halved) is halved, "can only be called or stored"),
        (lambda x: optimize.brentq(abs if x[0] else halved, -1, 1), "cannot call your function"),
    ],
)
def test_what_cannot_be_followed_is_refused(function, cause):
    with pytest.raises(fs.Unsupported, match=cause):
        fs.jit(function, on="reference")(GIVEN[0])
