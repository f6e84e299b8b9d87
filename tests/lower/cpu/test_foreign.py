"""`Foreign` nodes, whose values cross into Python and back."""

import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import Foreign
from fissile.language.operands import node_of
from fissile.language.trace import scope
from fissile.language.values import wrap
from support.agreement import assert_same, sample


def call(function, *args):
    """`function(*args)`, whose results have the types and ranks of `args`."""
    nodes = tuple(map(node_of, args))
    types = tuple((node.dtype, node.rank) for node in nodes)
    return tuple(map(wrap, scope.results(Foreign(scope.anchor(), nodes, function, types))))


def doubled(*values):
    return tuple(value + value for value in values)


def test_every_kind_of_value_crosses(on):
    x, z = sample((6, 7), np.float32), sample((4, 5)) + 2j
    args = x, x.T, z, z[::2, ::-1], x.astype(np.float16), x[:0], np.complex64(1 - 2j), np.int8(-3)
    compiled = fs.jit(
        lambda *args: (call(doubled, *args), call(doubled, args[2] * 1j)[0] + 1), on=on
    )
    assert_same(compiled(*args), (doubled(*args), z * 2j + 1))


def test_a_loop_calls_it_at_each_step_and_extents_may_change(on):
    def shortened(x):
        return fs.while_loop(lambda x: x[0] < 9, lambda x: call(lambda a: (a[1:],), x + 1)[0], x)

    assert_same(fs.jit(shortened, on=on)(np.arange(20)), np.arange(10, 25))


def test_its_exception_reaches_the_caller(on):
    def broken(x):
        raise KeyError("from outside")

    with pytest.raises(KeyError, match="from outside"):
        fs.jit(lambda x: call(broken, x), on=on)(np.ones(3))


def test_it_is_refused_inside_a_kernel():
    def for_each(x):
        return fs.map(lambda item: call(doubled, item)[0], x)

    with pytest.raises(fs.Unsupported, match=r"once on the whole array.*\n  at .*test_foreign\.py"):
        fs.jit(for_each, on="cpu")(np.ones(3))
