"""How many kernels are left, and what is stored between them."""

import numpy as np
import pytest

import fissile as fs
from fissile.ir import array as ir
from support.plans import floats, kernels, nodes, strategy

X, A = floats(100), floats(40, 50)


def test_a_dot_product_is_one_kernel():
    assert kernels(lambda x, y: fs.sum(x * y), X, X) == ["fold"]


def test_views_cost_no_kernel():
    assert kernels(lambda a: fs.exp(a.T[1:, ::2]) * a[0, 0] + 1, A) == ["generate"]


def test_compute_is_a_barrier_and_says_so():
    def f(x):
        return fs.sum(fs.compute(x * x))

    assert kernels(f, X) == ["generate", "fold"]
    [(line, reason)] = strategy(f, X).plan.stored
    assert "fs.compute(x * x)" in line.text() and "fs.compute" in reason


def test_a_costly_producer_that_is_read_many_times_is_stored():
    def f(x):
        return fs.sum(fs.exp(x)[None, :] * x[:, None], axis=1)

    assert kernels(f, X) == ["generate", "generate"]


def test_a_cheap_producer_is_computed_twice_rather_than_stored():
    def f(x):
        doubled = x * 2
        return doubled[1:] - doubled[:-1]

    assert kernels(f, X) == ["generate"]


def test_a_column_total_is_not_computed_for_each_row():
    assert len(kernels(lambda a: a / fs.sum(a, axis=0), A)) >= 2


def test_a_producer_outside_a_loop_is_not_computed_in_each_step():
    def f(x, steps):
        costly = fs.exp(x)
        return fs.for_loop(0, steps, lambda i, y: y * costly, x)

    [loop] = nodes(ir.For, f, X, 3)
    [exp] = [node for node in nodes(ir.Prim, f, X, 3) if node.op == "exp"]
    assert len(kernels(f, X, 3)) == 2 and exp.free.isdisjoint(loop.body.ids)


def test_a_result_that_nothing_needs_is_not_computed():
    def f(x):
        return fs.for_loop(0, 9, lambda i, s: (s[0] + 1, fs.sin(s[1])), (x, x))[0]

    assert not [node for node in nodes(ir.Prim, f, X) if node.op == "sin"]


def test_checks_that_can_be_proved_are_removed():
    def safe(x):
        return fs.generate(x.shape[0], lambda i: x[i] + x[x.shape[0] - 1 - i])

    assert not nodes(ir.Bounded, safe, X)
    assert nodes(ir.Bounded, lambda x: fs.generate(x.shape[0], lambda i: x[i + 1]), X)


@pytest.mark.slow
def test_a_long_chain_and_a_shared_one_compile():
    def chain(x):
        for _ in range(5000):
            x = x * 3 + 1
        return x

    def doubling(x):
        for _ in range(30):
            x = x + x
        return x

    x = np.arange(20, dtype=np.uint32)
    for f in (chain, doubling):
        np.testing.assert_array_equal(fs.jit(f, on="cpu")(x), f(x))


def test_a_producer_is_inlined_at_indices_read_from_a_loops_state():
    def descend(sizes, steps):
        found = fs.full(1, 3)
        for _ in range(steps):
            found = fs.expand(lambda v: sizes[v], lambda v, k: sizes[v] - k - 1, found)
            found = found[sizes[found] > 0]
        return found

    assert fs.jit(descend, on="cpu")(np.arange(4), 1).tolist() == [2, 1]
