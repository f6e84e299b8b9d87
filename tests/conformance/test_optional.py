"""`None` on one side of a run-time choice, and a record, a scalar or an array on the other."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytest

import fissile as fs
from fissile.language.optional import OptionalArray, is_none
from support.agreement import assert_same, sample
from support.like_python import behaves

pytestmark = pytest.mark.any_width


class Hit(NamedTuple):
    where: Any
    depth: Any


@dataclass
class Ray:
    number: Any
    hit: Any


def hit(i, v):
    return fs.cond(v > 0, lambda: Hit(i, v * 2), lambda: None)


def depth_or(default):
    return lambda h: fs.cond(is_none(h), lambda: default, lambda: h.depth)


def hits(x):
    return fs.imap(lambda at, v: hit(at[0], v), x)


def optional_hits(x, keep=slice(None)):
    fields = Hit(np.where(x > 0, np.arange(len(x)), 0)[keep], np.where(x > 0, x * 2, 0)[keep])
    return OptionalArray((x > 0)[keep], fields)


def test_arrays_of_optionals_go_through_the_collective_operations(on):
    def nearer(a, b):
        def both():
            return fs.cond(a.depth <= b.depth, lambda: a, lambda: b)

        return fs.cond(is_none(a), lambda: b, lambda: fs.cond(is_none(b), lambda: a, both))

    def function(x, at):
        found = hits(x)
        return {
            "whole": found,
            "map": fs.map(depth_or(-1), found),
            "gather": fs.gather(found, at),
            "filter": fs.filter(lambda h: ~is_none(h), found),
            "where": fs.where(x > 0, Hit(fs.generate(x.shape, lambda i: i), x * 2), None),
            "fold": fs.fold(nearer, None, found),
            "scan": fs.map(depth_or(np.inf), fs.scan(nearer, None, found)),
        }

    compiled = fs.jit(function, on=on)
    for x in (-np.ones(3, np.float32), sample(70, np.float32), sample(40_001, np.float32)):
        at, depths = np.array([2, 0, -1, 0]), np.where(x > 0, x * 2, np.inf)
        expected = {
            "whole": optional_hits(x),
            "map": np.where(x > 0, x * 2, -1),
            "gather": optional_hits(x, at),
            "filter": optional_hits(x, x > 0),
            "where": optional_hits(x),
            "fold": Hit(depths.argmin(), depths.min()) if (x > 0).any() else None,
            "scan": np.minimum.accumulate(depths),
        }
        assert_same(compiled(x, at), expected)


def test_a_computed_array_of_optionals_is_an_argument(on):
    x = sample(9)
    found = fs.run(hits(x), on=on)
    depths = fs.jit(lambda found: fs.map(depth_or(-1), found), on=on)(found)
    assert_same(depths, np.where(x > 0, x * 2, -1))


def test_a_result_is_none_or_its_payload(on):
    def function(x, n):
        head = fs.cond(n <= x.shape[0], lambda: x[:n], lambda: None)
        item = fs.cond(n >= x.shape[0], lambda: None, lambda: x[n])
        return head, item, Ray(n, fs.cond(n > 1, lambda: Hit(n, head), lambda: None))

    compiled, x = fs.jit(function, on=on), np.arange(3.0)
    assert_same(compiled(x, 1), (x[:1], x[1], Ray(1, None)))
    assert_same(compiled(x, 3), (x, None, Ray(3, Hit(3, x))))
    assert_same(compiled(x, 4), (None, None, Ray(4, Hit(4, None))))


def test_loop_state_may_start_as_none(on):
    def first_above(row, floor):
        def step(i, found):
            return fs.cond(is_none(found) & (row[i] > floor), lambda: Hit(i, row[i]), lambda: found)

        return fs.for_loop(0, row.shape[0], step, None)

    def function(m, floor):
        each = fs.generate(m.shape[0], lambda r: depth_or(-99)(first_above(m[r], floor)))
        return each, first_above(m[0], floor)

    compiled, m = fs.jit(function, on=on), sample((40, 6), np.int32)
    for floor in (-20, 6, 20):
        found = [next((Hit(i, v) for i, v in enumerate(row) if v > floor), None) for row in m]
        depths = np.array([h.depth if h else -99 for h in found], np.int32)
        assert_same(compiled(m, floor), (depths, found[0]))


def test_loop_state_may_become_none(on):
    def function(x):
        def shorter(rest):
            return fs.cond(rest.shape[0] > 1, lambda: rest[1:], lambda: None)

        def goes_on(rest):
            return fs.cond(is_none(rest), lambda: False, lambda: rest[0] < 5)

        return fs.while_loop(goes_on, shorter, x)

    compiled = fs.jit(function, on=on)
    assert_same((compiled(np.arange(8)), compiled(np.arange(3))), (np.arange(5, 8), None))


def test_using_none_is_an_error_only_where_it_happens(on):
    record = fs.jit(lambda x: fs.map(lambda h: h.depth, hits(x)), on=on)
    number = fs.jit(lambda v: fs.cond(v > 0, lambda: v, lambda: None) + 1, on=on)
    assert_same((record(np.ones(3)), number(2)), (np.full(3, 2.0), 3))
    for call, given, error in (
        (record, np.array([1.0, -1]), AttributeError),
        (number, -2, TypeError),
    ):
        with pytest.raises(error, match=r"this value is None.*\n  at .*test_optional\.py"):
            call(given)


def test_mistakes():
    with pytest.raises(TypeError, match="some items of this array may be None"):
        hits(np.ones(3)).depth + 1
    with pytest.raises(TypeError, match="same structure"):
        fs.map(lambda h: fs.cond(h.depth > 0, lambda: h, lambda: (1, 2, 3)), hits(np.ones(3)))
    with pytest.raises(TypeError, match="same structure"):
        fs.generate(2, lambda i: fs.cond(i > 0, lambda: hit(i, 1), lambda: fs.DROP))


def test_plain_python_tests_it(on):
    def nearest(row):
        best = None
        for i in range(row.shape[0]):
            found = Hit(i, row[i]) if row[i] > 5 else None
            if found is not None and (best is None or found.depth < best.depth):
                best = found
        return -1 if best is None else best.where

    def function(m):
        places = fs.generate(m.shape[0], lambda r: nearest(m[r]))
        index = lambda r: places[r] if places[r] >= 0 else fs.DROP
        return places, fs.permute(fs.add, m[0] * 0, index, places * 0 + 1)

    m = sample((70, 4), np.int64)
    places = np.array([nearest(row) for row in m])
    assert_same(fs.jit(function, on=on)(m), (places, np.bincount(places[places >= 0])))


def test_numpys_where_takes_the_number_that_a_search_has_found():
    def f(x):
        best = None
        for item in x:
            if best is None or item > best:
                best = item
        return np.where(x > 0, best, x)

    behaves(f, [(np.array([1.0, -2, 3]),)])


@pytest.mark.parametrize("function", [np.negative, np.cumsum])
def test_out_may_be_none_until_a_step_has_made_it(function):
    def f(rows):
        scratch = None
        for row in rows:
            scratch = function(row, out=scratch)
        return scratch

    behaves(f, [(np.arange(3.0 * count).reshape(count, 3),) for count in (3, 1, 0)])


def assigned_at(x, k):
    x[k] = 0
    return x


@pytest.mark.parametrize(
    "use",
    [lambda x, k: x[k], lambda x, k: x[:, k], assigned_at, lambda x, k: x.sum(k)],
)
def test_none_is_refused_where_numpy_takes_it_for_an_axis(use):
    def chosen(x, is_given):
        return use(x, 1 if is_given else None)

    behaves(chosen, [(np.eye(2), True)])
    with pytest.raises(fs.Unsupported, match="None on some paths"):
        fs.jit(chosen, on="reference")(np.eye(2), False)


def test_a_modulus_may_be_none():
    behaves(lambda k: pow(k, 2, 5 if k > 3 else None), [(3,), (4,)])
