"""State that the first step of a run-time loop makes, as optimisers do."""

import numpy as np
import pytest

import fissile as fs
from support.scenarios import error_of, plays_as_python


def parameters():
    return {"w": np.array([4.0, -2, 1]), "b": np.ones(2)}


class Momentum:
    def __init__(self):
        self.state, self.steps = {}, 0

    def step(self, params):
        self.steps += 1
        for name, value in params.items():
            if name not in self.state:
                self.state[name] = {"speed": np.zeros_like(value)}
            own = self.state[name]
            own["speed"] = 0.5 * own["speed"] + value
            value -= 0.25 * own["speed"]


class Averager:
    def step(self, params):
        if not hasattr(self, "mean"):
            self.mean = np.zeros(3)
        self.mean = 0.5 * self.mean + params["w"]
        params["w"] *= 0.5


def with_its_own_optimiser(params, given, n):
    optimiser = Momentum()
    for _ in range(n):
        optimiser.step(params)
    return optimiser.state


def with_a_given_optimiser(params, given, n):
    for _ in range(n):
        given.step(params)


def in_epochs(params, given, n):
    for _ in range(n):
        for _ in range(n - 1):
            given.step(params)


def for_a_constant_number_of_steps(params, given, n):
    for _ in range(40):
        given.step(params)


def with_a_default_of_another_type(params, given, n):
    sums = {}
    for _ in range(n):
        for name in params:
            sums[name] = sums.get(name, 0) + params[name]
    return sums


def with_a_new_attribute(params, given, n):
    averager = Averager()
    for _ in range(n):
        averager.step(params)
    return averager.mean


def until_it_converges(params, given, n):
    sums = {}
    while np.abs(params["w"]).sum() > 0.01:
        total = sums.setdefault("w", np.zeros(3))
        total += params["w"]
        params["w"] *= 0.5
        if total[0] > 7.9:
            break
    return sums["w"]


FUNCTIONS = [
    with_its_own_optimiser,
    with_a_given_optimiser,
    in_epochs,
    for_a_constant_number_of_steps,
    with_a_default_of_another_type,
    with_a_new_attribute,
    until_it_converges,
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_it_is_made_as_in_python_whether_or_not_there_is_a_step(function):
    def scenario(jit):
        run, given = jit(function), Momentum()
        for n in (0, 1, 3, 0, 2):
            params = parameters()
            yield error_of(run, params, given, n), params, given

    plays_as_python(scenario, "cpu")


@pytest.mark.parametrize("function", FUNCTIONS)
def test_it_needs_no_host_call(function):
    assert not fs.explain(fs.jit(function, on="cpu"), parameters(), Momentum(), 3).host_calls


def test_a_loop_that_the_data_leave_without_a_step_adds_no_key():
    def counts(x):
        seen = {}
        while x.sum() > 1:
            x *= 0.5
            seen["steps"] = seen.get("steps", 0) + 1
        return len(seen), int(seen.get("steps", -1))

    def scenario(jit):
        run = jit(counts)
        for first in (9.0, 0.5, 3.0):
            yield run(x := np.array([first])), x

    plays_as_python(scenario)


def test_a_dict_that_gains_a_key_at_every_step_lives_on_the_host():
    def numbered(table, n):
        for _ in range(n):
            table[len(table)] = n

    def scenario(jit):
        run, table = jit(numbered), {}
        for n in (3, 0, 2):
            yield run(table, n), table

    plays_as_python(scenario)
