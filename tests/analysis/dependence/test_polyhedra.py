"""Elimination never loses an integer point."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from fissile.analysis.dependence.polyhedra import Linear, at_most, equal, may_hold, project

X, Y, N = map(Linear.of, range(3))


def row(*numbers):
    *scales, offset = numbers
    return Linear(tuple((v, s) for v, s in enumerate(scales) if s), offset)


def holds(system, point):
    return all(offset + sum(s * point[v] for v, s in terms) >= 0 for terms, offset in system)


@given(st.lists(st.builds(row, *[st.integers(-3, 3)] * 4), max_size=6))
def test_a_projection_holds_every_solution(system):
    points = [p for p in itertools.product(range(-3, 4), repeat=3) if holds(system, p)]
    shadow = project(system, lambda variable: variable == 2)
    assert all(shadow is not None and holds(shadow, point) for point in points)
    assert all(variable == 2 for terms, _ in shadow or () for variable, _ in terms)


def test_an_even_number_is_never_odd():
    assert not may_hold(equal(X.times(2), Y.times(2).plus(1)))


def test_what_is_left_bounds_the_symbol():
    system = [X, *at_most(X, Y, 3), *at_most(Y, N, 1)]
    assert project(system, lambda variable: variable == 2) == [N.plus(-4)]
