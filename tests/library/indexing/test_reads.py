import itertools

import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import Bounded, build
from fissile.ir.array.walk import postorder
from support.traced import call, compiled, same, traced, value

CUBE = np.arange(24).reshape(2, 3, 4)
BOUNDS = [-(2**63), -4, -1, 0, 2, 2**63 - 1]
STEPS = [1, 2, -1, -3, -(2**63), 2**63 - 1]


def test_constant_slices():
    bounds = [None, 10**30, *BOUNDS]
    keys = [slice(*parts) for parts in itertools.product(bounds, bounds, STEPS)]
    run = compiled(lambda x: [x[key] for key in keys], np.arange(1))
    for x in map(np.arange, (0, 1, 5)):
        assert [got.tolist() for got in run(x)] == [x[key].tolist() for key in keys]


def test_run_time_slices():
    def f(x, a, b, step):
        return x[a:b:step], x[a:b], x[a::-2], x[:b:step]

    x = np.arange(5)
    run = compiled(f, x, 0, 0, 1)
    for parts in itertools.product(BOUNDS, BOUNDS, STEPS):
        assert [got.tolist() for got in run(x, *parts)] == [y.tolist() for y in f(x, *parts)]
    with pytest.raises(ValueError, match="zero"):
        run(x, 0, 1, 0)


@pytest.mark.parametrize(
    "key",
    [
        1,
        -1,
        (1, 2, -1),
        (..., 1),
        (None, ..., None),
        (0, None, slice(1, None)),
        (),
        np.int8(1),
        [1, 0],
    ],
)
def test_keys(key):
    same(value(fs.use(CUBE)[key]), CUBE[key])
    same(call(lambda x: x[key].T, CUBE), CUBE[key].T)


def test_transpose():
    same(value(fs.transpose(CUBE, (1, -1, 0))), CUBE.transpose(1, 2, 0))


def test_equal_extents_are_one_node_and_slices_need_no_checks():
    def f(x, n):
        (length,) = x.node.shape
        inner = build.prim("maximum", build.prim("add", length, build.const(-2)), build.ZERO)
        assert x[1:-1].node.shape == x[2:].node.shape == x[1:][:-1].node.shape == (inner,)
        return x[1:] - x[:-1], x[::-1] + x, x[n:], fs.generate(x.shape, lambda i: x[i] + x[-1 - i])

    program = traced(f, np.arange(3), 1).program
    assert not program.effects
    assert not any(isinstance(node, Bounded) for node in postorder(program.roots))


def test_an_index_out_of_range():
    for read in (lambda: fs.use(CUBE)[0, -4], lambda: call(lambda x, i: x[0, i], CUBE, -4)):
        with pytest.raises(IndexError, match=r"-4 .* axis 1 with size 3\n  at .*test_reads"):
            read()


@pytest.mark.parametrize(
    ("key", "error", "cause"),
    [
        ((0, 0, 0, 0), IndexError, "too many"),
        ((..., ...), IndexError, "ellipsis"),
        (1.0, IndexError, "integer"),
        ("field", IndexError, "integer"),
        (10**30, IndexError, "out of bounds"),
        (slice(0.5), TypeError, "integer"),
        (slice(None, None, 0), ValueError, "zero"),
    ],
)
def test_bad_keys(key, error, cause):
    with pytest.raises(error, match=cause):
        fs.use(CUBE)[key]
