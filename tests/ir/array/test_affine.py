"""Every simplification and every proof about indices agrees with plain evaluation."""

import operator
import random

import pytest

from fissile.ir.array import UNKNOWN, Affine, After, Bounded, Const, Input, Prim, build
from fissile.ir.array.affine import at_most, is_small, wrap
from fissile.ir.array.build import ZERO, const, prim
from fissile.ir.errors import message_site
from fissile.ir.types import F32, I64, U8

TOP = 2**63 - 1
SITE = message_site(IndexError, "{} {}", None)
N, M = Input("array", F32, (UNKNOWN, UNKNOWN)).shape
K, BYTE = Input("k", I64, ()), Input("byte", U8, ())

MEANINGS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": lambda a, b: a // b if b else 0,
    "remainder": lambda a, b: a % b if b else 0,
    "minimum": min,
    "maximum": max,
    "bitwise_and": operator.and_,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "select": lambda c, a, b: a if c else b,
    "cast": int,
}
SMALL = [0, 0, 0, 1, 1, -1, 2, -2, 3, 4, 7, 255]
LARGE = [4095, -4095, 2**32, 2**55, -(2**55), 2**60, 2**62, -(2**62), TOP, -TOP - 1]


def value_of(node, world):
    match node:
        case _ if node in world:
            return world[node]
        case Const():
            return node.value
        case After(_, value):
            return value_of(value, world)
        case Affine(terms, scales, offset):
            return wrap(offset + sum(s * value_of(t, world) for t, s in zip(terms, scales)))
        case Prim(op, _, args):
            return wrap(MEANINGS[op](*[value_of(arg, world) for arg in args]))
    raise AssertionError(node)


def grow(rng):
    """Random expressions, each with its plain value in some worlds that bind the leaves."""
    worlds = [
        {
            N: rng.choice([0, 1, 2, 5, 2**48]),
            M: rng.choice([0, 1, 3, 2**40]),
            K: rng.choice(SMALL + LARGE),
            BYTE: rng.choice([0, 255]),
        }
        for _ in range(16)
    ]
    pool = [(build.cast(leaf, I64), [w[leaf] for w in worlds]) for leaf in (N, N, M, K, BYTE)]
    alive = set(range(len(worlds)))

    def number():
        value = rng.choice(SMALL if rng.random() < 0.7 else LARGE)
        return const(value), [value] * len(worlds)

    def apply(op, *args):
        values = [wrap(MEANINGS[op](*row)) for row in zip(*[values for _, values in args])]
        return prim(op, *[node for node, _ in args]), values

    def recent():
        return rng.choice(pool[-3:] if rng.random() < 0.5 else pool)

    for _ in range(14):
        left, right = recent(), number() if rng.random() < 0.6 else recent()
        match rng.randrange(12):
            case 0 | 1:  # a loop index, which exists only where its extent is not empty
                extent, limits = apply("maximum", right, (ZERO, [0] * len(worlds)))
                (index,) = build.index_vars([extent])
                alive -= {k for k, limit in enumerate(limits) if not limit}
                for world, limit in zip(worlds, limits):
                    world[index] = rng.choice([0, min(limit, 2**48) - 1])
                made = index, [world[index] for world in worlds]
            case 2:
                made = build.after([build.token()], left[0]), left[1]
            case 3:
                test = apply(rng.choice(list(MEANINGS)[8:12]), left, right)
                made = apply("select", test, recent(), number())
            case _:
                made = apply(rng.choice(list(MEANINGS)[:8]), left, right)
        pool.append(made)
        yield made, pool, {k: worlds[k] for k in alive}


@pytest.mark.parametrize("seed", range(4))
def test_simplifications_and_proofs_agree_with_evaluation(seed):
    rng, proved = random.Random(seed), 0
    for _ in range(150):
        for (node, values), pool, worlds in grow(rng):
            for k, world in worlds.items():
                assert value_of(node, world) == values[k]
                assert not is_small(node) or abs(values[k]) < 2**61
            for other, others in [(ZERO, [0] * len(values)), *rng.sample(pool, 4)]:
                margin = rng.choice([0, 1])
                if at_most(node, other, margin):
                    proved += len(worlds)
                    assert all(values[k] + margin <= others[k] for k in worlds)
                if at_most(other, node, margin):
                    assert all(others[k] + margin <= values[k] for k in worlds)
    assert proved > 1000


def test_an_index_is_inside_its_extent():
    (i,) = build.index_vars([N])
    assert at_most(ZERO, i) and at_most(i, N, 1)
    assert not at_most(i, N, 2) and not at_most(i, M)


def test_an_extent_may_be_zero():
    assert at_most(ZERO, N) and not at_most(ZERO, N, 1)
    assert isinstance(build.bounded(ZERO, N, SITE), Bounded)
    assert isinstance(build.bounded(const(-1), N, SITE), Bounded)


def test_a_clamped_scalar_is_in_range():
    clamped = prim("minimum", prim("maximum", K, ZERO), N)
    assert is_small(clamped) and at_most(ZERO, clamped) and at_most(clamped, N)


def test_a_sum_that_may_wrap_proves_nothing():
    assert not at_most(K, prim("add", K, const(1)))
    assert not at_most(ZERO, prim("multiply", N, const(2**20)))


def test_the_bound_of_an_endless_loop_does_not_wrap():
    (i,) = build.index_vars([const(TOP)])
    assert not at_most(prim("multiply", i, const(2)), ZERO)


def test_modest_scales_multiply_up():
    node = N
    for _ in range(3):
        node = prim("multiply", prim("maximum", node, M), const(4000))
    assert not is_small(node) and not at_most(ZERO, node)
