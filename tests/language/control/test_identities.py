"""An object that a branch or a loop has chosen is still that very object."""

import collections
import dataclasses
import functools
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import fissile as fs
from support.scenarios import error_of, plays_as_python

X = np.array([3.0, -1.0, 4.0, -5.0])


class Agent:
    def __init__(self, energy, link=None):
        self.energy, self.link = energy, link

    def feed_on(self, other):
        self.energy += other.energy / 2

    def __lt__(self, other):
        return self.energy < other.energy


@dataclasses.dataclass
class Particle:
    mass: float

    def __post_init__(self):
        self.hits = 0


def positions(items, known):
    return [next((at for at, each in enumerate(known) if each is x), None) for x in items]


def a_dict_is_written_by_either_name(jit):
    @jit
    def count(x, other):
        positive = {"n": 0}
        for v in x:
            side = positive if v > 0 else other
            side["n"] += 1
            side.update(n=side["n"] * 2)
        return positive["n"]

    other = {"n": 0}
    for x in X, -X[:3]:
        yield count(x, other), other


def a_loop_of_no_steps_returns_its_argument(jit):
    @jit
    def run(state, steps):
        for _ in range(steps):
            state = {"u": state["u"] * 2}
        return state

    state = {"u": X}
    for steps in 0, 2:
        yield (found := run(state, steps)) is state, found


def each_step_makes_another_object(jit):
    @jit
    def f(n):
        now = marked = {"v": 0}
        for i in range(n):
            for j in range(2 * n):
                now = {"v": now["v"] + 1}
                if i == 0 and j == 1:
                    marked = now
            now["v"] += 10
        return now is marked, now["v"], marked["v"]

    yield [f(n) for n in range(3)]


def one_new_object_has_two_names(jit):
    @jit
    def f(c):
        pair = (same := {"v": 1}, same) if c else ({"v": 1}, {"v": 2})
        pair[0]["v"] = 7
        return pair[1]["v"], pair

    for c in True, False:
        value, (one, other) = f(c)
        yield value, one is other


def the_best_of_outside_objects(jit):
    @jit
    def f(agents, sign):
        best = max(agents, key=lambda agent: sign * agent.energy)
        best.feed_on(agents[1])
        return best, min(agents), best == agents[0], best in agents[1:]

    agents = [Agent(1.0), Agent(2.0), Agent(4.0)]
    for sign in 1, -1:
        best, least, *tests = f(agents, sign)
        yield positions([best, least], agents), list(map(bool, tests)), agents


def a_walk_along_links(jit):
    @jit
    def f(node, steps):
        for _ in range(steps):
            node = node.link
        return node.energy

    head = Agent(3.0, Agent(2.0, Agent(1.0)))
    yield [error_of(f, head, steps) for steps in range(4)]


def a_new_object_may_replace_an_old_one(jit):
    @jit
    def f(chain, energy):
        if energy < chain.now.energy:
            chain.now = Agent(energy)
        chain.now.energy += 1

    chain = SimpleNamespace(now=(first := Agent(1.0)))
    for energy in 5.0, 0.5:
        f(chain, energy)
        yield chain, chain.now is first, first


def a_list_of_dataclasses_is_filtered(jit):
    @jit
    def f(world, least):
        world.particles = [p for p in world.particles if p.mass > least]
        for p in world.particles:
            p.hits += 1
            print(p, dataclasses.asdict(p))

    world = SimpleNamespace(particles=list(known := [Particle(1.0), Particle(3.0), Particle(2.0)]))
    for least in 1.5, 2.5:
        f(world, least)
        yield positions(world.particles, known), known


def classes_and_attributes_survive(jit):
    @jit
    def f(c):
        counts = collections.Counter(a=1) if c else collections.Counter(a=2)
        particle = Particle(1.0) if c else Particle(2.0)
        return counts["b"], type(counts).__name__, particle.hits

    yield f(True), f(False)


def an_optional_array_is_written_in_place(jit):
    @jit
    def f(rows):
        total = None
        for row in rows:
            if total is None:
                total = row
            else:
                total += row
        total[0] = -1
        np.multiply(total, 2, out=total)

    f(rows := np.arange(6.0).reshape(3, 2))
    yield rows


def optional_objects_are_themselves(jit):
    @jit
    def f(particles, agent, c):
        found = next((p for p in particles if p.mass > 2 * c), None)
        if found is not None:
            found.mass += 1
        agent.energy += 1
        maybe, items = (agent, particles) if c else (None, None)
        return (maybe.energy if maybe else 0.0), items == None  # noqa: E711

    particles, agent = [Particle(1.0), Particle(3.0)], Agent(1.0)
    for c in 0, 1, 9:
        yield f(particles, agent, c), particles


def pythons_own_code_reads_the_copy(jit):
    def read_after_a_change(way):
        @jit
        def f(c):
            own = {"t": 0}
            read = way(own if c else {"t": 5})
            own["t"] += 1
            return read()

        return f(True), f(False)

    yield read_after_a_change(lambda chosen: functools.partial(sum, chosen.values()))
    yield read_after_a_change(lambda chosen: lambda get=chosen.get: get("t"))


def a_view_has_two_names(jit):
    @jit
    def f(table, c):
        if c:
            one = other = table[0]
        else:
            one, other = table[0], table[0]
        return one is other, one, other

    for c in True, False:
        is_same, one, other = f(np.zeros((2, 2)), c)
        yield is_same, one is other


@pytest.mark.parametrize(
    "scenario",
    [
        a_dict_is_written_by_either_name,
        a_loop_of_no_steps_returns_its_argument,
        each_step_makes_another_object,
        one_new_object_has_two_names,
        the_best_of_outside_objects,
        a_walk_along_links,
        a_new_object_may_replace_an_old_one,
        a_list_of_dataclasses_is_filtered,
        classes_and_attributes_survive,
        an_optional_array_is_written_in_place,
        optional_objects_are_themselves,
        pythons_own_code_reads_the_copy,
        a_view_has_two_names,
    ],
)
def test_a_chosen_object_is_itself(scenario):
    plays_as_python(scenario)


def test_buffers_in_objects_are_swapped_by_compiled_code():
    def scenario(jit):
        @jit
        def run(old, new, steps):
            for _ in range(steps):
                new.u[:] = old.u * 2 + 1
                old, new = new, old
            return old

        grids = [SimpleNamespace(u=X.copy()), SimpleNamespace(u=np.zeros(4))]
        for steps in 2, 3:
            yield positions([run(*grids, steps)], grids), grids

    plays_as_python(scenario, on="cpu")


class Point(NamedTuple):
    x: float


POINTS, SHARED = [Point(1.0), Point(2.0)], {"a": 1, "b": 2}


def loses_a_key(n):
    return (SHARED if n else {"a": 3, "b": 4}).pop("a")


def is_a_key(n):
    one, other = Agent(1.0), Agent(2.0)
    return {one: 1}.get(one if n else Agent(other.energy), 0)


def grows_a_chain(n):
    head = None
    for k in range(n):
        head = Agent(k, head)
    return head.energy


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (loses_a_key, "gained or lost a key"),
        (is_a_key, "cannot be looked up"),
        (grows_a_chain, "nested deeper at each step"),
        (lambda n: (POINTS[0] if n else POINTS[1]) is POINTS[0], "`is` cannot tell"),
    ],
)
def test_what_cannot_be_followed_is_refused(function, cause):
    with pytest.raises(fs.Unsupported, match=cause) as caught:
        fs.jit(function, on="reference")(1)
    assert __file__ in str(caught.value) and SHARED == {"a": 1, "b": 2}


def in_either_order(x):
    table = {"a": x[0], "b": 1} if x[0] > 0 else dict(b=2, a=x[1])  # noqa: C408
    return " ".join(table), table["a"]


def turned_at_each_step(x):
    table = {"a": 0.0, "b": 1.0}
    for item in x:
        table = {"b": table["a"] + item, "a": table["b"]}
    return " ".join(table), table["a"]


@pytest.mark.parametrize("function", [in_either_order, turned_at_each_step])
def test_a_dict_has_the_order_of_its_own_path(function):
    given = [1.0, 2], [-1.0, 3]
    plays_as_python(lambda jit: [jit(function)(np.array(x)) for x in given])


def test_a_dict_from_outside_may_meet_one_in_another_order():
    def count(given, x):
        table = given if x > 0 else {"a": 0, "b": 3}
        table["a"] += 1
        return " ".join(table), table is given

    def scenario(jit):
        jitted, given = jit(count), {"b": 1, "a": 2}
        for x in 1.0, -1.0, 2.0:
            yield jitted(given, x), given

    plays_as_python(scenario)
