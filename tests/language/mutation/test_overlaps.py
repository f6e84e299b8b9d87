"""Inputs that overlap while one is written see each other's writes."""

from types import SimpleNamespace

import numpy as np
import pytest

import fissile as fs
from support.scenarios import plays_as_python


class Plate:
    def __init__(self, order):
        self.u = np.array(np.arange(20.0).reshape(4, 5), order=order)
        self.inner, self.top = self.u[1:-1, 1:-1], self.u[0]

    def step(self, count):
        for _ in range(count):
            self.u[0] += 1
            self.inner += self.top[1:-1]
        self.last = self.inner
        return self.u.sum(), self.top


@pytest.mark.parametrize("order", "CF")
def test_an_object_that_holds_views_of_its_own_array(order, on):
    ours, theirs, step = Plate(order), Plate(order), fs.jit(Plate.step, on=on)
    for count in (2, 0, 3):
        total, top = step(ours, count)
        assert total == theirs.step(count)[0]
        assert top is ours.top and ours.last is ours.inner
        np.testing.assert_array_equal(ours.u, theirs.u)


def test_arguments_that_overlap_follow_each_placement():
    def carry(target, source):
        for k in range(len(target)):
            target[k] += source[k]

    compiled, ours, theirs = fs.jit(carry, on="cpu"), np.arange(8.0), np.arange(8.0)
    for one, other in [
        np.s_[1:, :-1],
        np.s_[1:, :-1],
        np.s_[:4, 2:6],
        np.s_[::-1, :],
        np.s_[:4, 4:],
    ]:
        compiled(ours[one], ours[other])
        carry(theirs[one], theirs[other])
        np.testing.assert_array_equal(ours, theirs)
    before = fs.stats()["traces"]
    for size in (2, 3, 1):
        compiled(ours[:size], ours[4 : 4 + size])
    assert fs.stats()["traces"] == before


@pytest.mark.parametrize("on", ["reference", "cpu"])
def test_an_overlap_may_first_come_on_a_later_call(on):
    def carry(target, source, log):
        log.append(len(target))
        for k in range(len(target)):
            target[k] += source[k]

    compiled, ours, theirs = fs.jit(carry, on=on), np.arange(8.0), np.arange(8.0)
    traces = []
    for one, other in [np.s_[:4, 4:], np.s_[:4, 4:], np.s_[1:, :-1], np.s_[:4, 2:6]] * 2:
        compiled(ours[one], ours[other], log := [])
        carry(theirs[one], theirs[other], expected := [])
        assert ours.tolist() == theirs.tolist() and log == expected
        traces.append(fs.stats()["traces"])
    assert traces[3] == traces[-1]


def test_an_overlap_that_cannot_be_followed_is_refused():
    def clear(items, words):
        items[0] = 0
        return words[0]

    x = np.ones(2)
    with pytest.raises(fs.Unsupported, match="overlaps"):
        fs.jit(clear, on="reference")(x, x.view(np.int32))
    assert x.all()


def returns_it(a, holder):
    a += holder.data[0]
    return (a,)


def stores_and_compares_it(a, holder):
    a += 1
    holder.last = a
    return a is holder.data, holder.data


@pytest.mark.parametrize("function", [returns_it, stores_and_compares_it])
@pytest.mark.parametrize("twins", [(False, True), (True, False)])
def test_a_view_under_two_names_stays_itself(function, twins):
    def scenario(jit):
        jitted = jit(function)
        for has_twin in twins:
            a = np.arange(8.0)[::-2]
            holder = SimpleNamespace(data=a[:] if has_twin else a)
            found = [*jitted(a, holder), *vars(holder).values()]
            yield found, [(x is a, x is holder.data) for x in found]

    plays_as_python(scenario)


def test_a_view_under_two_names_needs_one_trace_for_any_placement():
    jitted, before = fs.jit(returns_it, on="reference"), fs.stats()["traces"]
    for start in range(3):
        a = np.ones(8)[start:]
        assert jitted(a, SimpleNamespace(data=a))[0] is a
    assert fs.stats()["traces"] == before + 1
