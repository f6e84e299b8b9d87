"""Tuples, named tuples and dataclasses as elements, arguments and results."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import fissile as fs
from support.agreement import agrees, assert_same, sample


class Point(NamedTuple):
    x: Any
    y: Any


@dataclass
class Body:
    place: Point
    mass: Any


def bodies(n):
    return Body(Point(sample(n, np.float32), sample(n, np.int16, 1)), sample(n, np.uint8, 2))


def fields(function, body):
    return Body(Point(*map(function, body.place)), function(body.mass))


def moved(body):
    return Body(Point(body.place.y * 2, body.place.x + body.mass), body.mass > 4)


def test_a_scalar_function_takes_and_returns_nested_records(on):
    calls = [(bodies(n),) for n in (0, 1, 37, 100_001)]
    agrees(on, lambda fs, b: fs.map(moved, b), calls, expected=moved)
    assert_same(fs.run(fs.map(moved, bodies(5)), on=on), moved(bodies(5)))


def test_records_move_as_a_whole(on):
    def function(fs, b, at):
        backwards = fs.backpermute(b.mass.shape, lambda i: -1 - i, b)
        return fs.gather(b, at), fs.where(b.mass > 4, b, backwards)

    def expected(b, at):
        return fields(lambda f: f[at], b), fields(lambda f: np.where(b.mass > 4, f, f[::-1]), b)

    agrees(on, function, [(bodies(21), sample(50, np.int64))], expected=expected)


def test_a_fold_keeps_the_type_of_each_field(on):
    def bound(a, b):
        return Point(fs.minimum(a.x, b.x), a.y + b.y)

    agrees(
        on,
        lambda fs, b: fs.fold(bound, Point(0, 1), b.place, commutative=True),
        [(bodies(n),) for n in (0, 1, 1000)],
        expected=lambda b: Point(b.place.x.min(initial=0), b.place.y.sum(dtype=np.int16) + 1),
    )


def test_records_pass_through_branches_and_loops(on):
    def turn(i, p):
        return fs.cond(p.x > 0, lambda: Point(-p.y, p.x), lambda: Point(p.x + 1, p.y))

    def expected(p):
        for _ in range(5):
            p = Point(np.where(p.x > 0, -p.y, p.x + 1), np.where(p.x > 0, p.x, p.y))
        return p

    function = lambda fs, points: fs.map(lambda p: fs.for_loop(0, 5, turn, p), points)
    agrees(on, function, [(Point(sample(70), sample(70, seed=1)),)], expected=expected)


def test_a_stencil_reads_records(on):
    agrees(
        on,
        lambda fs, b: fs.stencil(lambda n: Point(n[1].x, n[-1].y), b.place, boundary="wrap"),
        [(bodies(21),)],
        expected=lambda b: Point(np.roll(b.place.x, -1), np.roll(b.place.y, 1)),
    )


def test_arguments_and_results_nest(on):
    def function(xp, given):
        a, (b, k) = given["items"]
        return {"sum": [a + b, (xp.sum(a) * k,)], "label": given["label"], "nothing": None}

    agrees(on, function, [({"items": [sample(3), (sample(3, np.int8), 2)], "label": "ok"},)])
