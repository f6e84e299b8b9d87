"""Programs that would have a worse order of time or memory than NumPy, but for one pass each."""

import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import For, While
from support.agreement import assert_same
from support.plans import kernels, nodes


def shrinking(a):
    total = 0.0
    for _ in range(len(a) // 20):
        total += a[0, 0] + a[-1, -1]
        a = a[10:, :-1]
    return total, a.sum()


def bisection(a):
    a = a[:, 0]
    while len(a) > 1:
        middle = len(a) // 2
        a = a[middle:] if a[middle] <= 777 else a[:middle]
    return a[0]


@pytest.mark.parametrize("loop", [shrinking, bisection])
def test_a_loop_carries_a_view_without_copying_it(on, loop):
    a = np.arange(3000.0).reshape(100, 30)
    assert_same(fs.jit(loop, on=on)(a), loop(a))
    assert not any(x.rank for op in nodes(For | While, loop, a) for x in op.results)
    assert kernels(loop, a).count("generate") <= 1


@pytest.mark.parametrize("view", [lambda a: a.T, lambda a: a[::2, 1::3], lambda a: a[:, 5:]])
def test_a_strided_argument_is_written_where_it_lies(view):
    def write(a):
        a[0] = 1
        for i in range(1, len(a)):
            if a[i, 0] > 100:
                a[i, 1] += a[i - 1, 1]

    ours, theirs = np.arange(2400.0).reshape(40, 60), np.arange(2400.0).reshape(40, 60)
    compiled = fs.jit(write, on="cpu")
    with fs.profile() as profile:
        compiled(view(ours))
    write(view(theirs))
    assert_same(ours, theirs)
    assert not profile.copies


def test_new_pages_are_not_cleared_and_used_ones_are():
    def sparse(n, value):
        z = np.zeros(n)
        z[3] += value
        return z

    compiled, n = fs.jit(sparse, on="cpu"), 7_654_321
    compiled(9, 1.0)
    before = fs.stats()
    held = [compiled(n, 1.0) for _ in range(8)]  # more than the pool has
    assert (fs.stats() - before).launches < len(held)
    held[0][:] = 5
    del held[0]
    assert compiled(n, 2.0).sum() == 2


def test_a_recurrence_under_a_memory_limit_is_one_call():
    def smooth(a):
        for i in range(1, len(a)):
            a[i] += a[i - 1] * 0.5

    with fs.Context("cpu", memory_limit=1 << 16) as small:
        fs.jit(smooth, on=small)(a := np.ones(1_000_000))
    assert a[-1] == 2


def test_a_hopeless_memory_limit_is_an_error():
    with fs.Context("cpu", memory_limit=100) as tiny, pytest.raises(MemoryError, match="pieces"):
        fs.jit(np.sort, on=tiny)(np.ones(100_000))


def test_einsum_orders_its_products_by_the_real_sizes():
    f = lambda x: np.einsum("ij,kj,kl->il", x, x, x, optimize=True)
    compiled = fs.jit(f, on="cpu")
    for shape in (300_000, 2), (2, 300_000):  # either would take 720 GB in the other order
        x = np.arange(600_000.0).reshape(shape) % 3
        assert_same(compiled(x), f(x))


@pytest.mark.parametrize("positions", [False, True])
def test_a_partition_sorts_only_the_items_near_its_rank(positions):
    compiled = fs.jit(
        lambda x, k: x[np.argpartition(x, k)] if positions else np.partition(x, k), on="cpu"
    )
    random = np.random.default_rng(0).random(30_000)
    unlucky = np.where(np.arange(30_000) % 61 == 0, random - 1, random)
    for x in random, unlucky, np.round(random), np.where(random < 0.3, np.nan, random), random[:9]:
        for k in 0, len(x) // 2, -1:
            ours, wanted = compiled(x, k), np.sort(x)
            assert_same(ours[k], wanted[k])
            assert_same([np.sort(ours[:k]), np.sort(ours[k:])], [wanted[:k], wanted[k:]])
    assert (np.diff(compiled(random, 15_000)) < 0).mean() > 0.4
