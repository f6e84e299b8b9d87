"""Contractions, folds down columns and folds along rows, across every edge of a block."""

import numpy as np
import pytest

import fissile as fs
from fissile.schedule.cpu.contraction import RegisterTiles
from fissile.schedule.cpu.folds import AlongThenDown
from support.plans import assembly, floats, kernels, schedules

SIZES = [(1, 1, 1), (7, 0, 20), (0, 20, 20), (13, 17, 67), (150, 1100, 530), (20, 70_001, 19)]
#: Rows that are too long for the first-level cache, and enough of them for a block to take all.
LONG = 2051, 2101


def whole(*shape, dtype=np.int32):
    return np.random.default_rng(sum(shape)).integers(-9, 10, shape).astype(dtype)


CONTRACTIONS = {
    "product": lambda xp, a, b: a @ b + a[:, :1].sum(axis=1, keepdims=True),
    "computed operands": lambda xp, a, b: xp.einsum("ik,kj->ij", a * 2, -b),
    "transposed result": lambda xp, a, b: (a @ b).T * 3,
}


@pytest.mark.parametrize("name", CONTRACTIONS)
def test_contractions(name, cpu):
    ours = lambda a, b: CONTRACTIONS[name](fs, a, b)
    assert RegisterTiles in map(type, schedules(ours, whole(20, 30), whole(30, 40)))
    compiled = fs.jit(ours, on=cpu)
    for m, k, n in SIZES:
        a, b = whole(m, k, dtype=np.float32), whole(k, n, dtype=np.float32)
        np.testing.assert_array_equal(compiled(a, b), CONTRACTIONS[name](np, a, b))


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.complex64, np.bool_])
def test_a_transposed_operand_is_packed(dtype, cpu):
    compiled = fs.jit(lambda a, b: a @ b.T, on=cpu)
    for m, k, n in [(1, 1, 1), (13, 17, 67), (30, 1100, 130)]:
        a, b = whole(m, k, dtype=dtype), whole(n, k, dtype=dtype)
        np.testing.assert_array_equal(compiled(a, b), a @ b.T)


def test_any_operators_with_batches_and_a_third_operand(cpu):
    def table(xp, a, b, c):
        return xp.max(abs(a[:, :, :, None] - b[:, None]) + c[:, None, None, :], axis=2)

    a, b, c = floats(3, 21, 40), floats(3, 40, 71), floats(3, 71)
    a[1, 2, 3] = np.nan
    ours = lambda *args: table(fs, *args)
    assert isinstance(schedules(ours, a, b, c)[0], RegisterTiles)
    np.testing.assert_array_equal(fs.jit(ours, on=cpu)(a, b, c), table(np, a, b, c))


def test_operands_keep_their_order_in_a_contraction():
    def compose(p, q):
        return p[0] * q[0], p[1] * q[0] + q[1]

    def table(a, b):
        return fs.fold(compose, (1, 0), (a[:, :, None] | 1, a[:, :, None] + b[None]), axis=1)[1]

    a, b = whole(9, 5000, dtype=np.int64), whole(5000, 20, dtype=np.int64)
    total = np.zeros((9, 20), np.int64)
    for k in range(5000):
        total = total * (a[:, k, None] | 1) + a[:, k, None] + b[k]
    np.testing.assert_array_equal(fs.jit(table, on="cpu")(a, b), total)


def test_the_register_tile_does_not_spill():
    text = assembly("avx512", lambda a, b: a @ b, floats(20, 30), floats(30, 40), fast_math=True)
    [loop] = [block for block in text.split("\n.LBB") if block.count("vfmadd") >= 24]
    assert "%rsp" not in "".join(line for line in loop.splitlines() if "zmm" in line)


def test_a_product_keeps_its_tiles_before_a_row_reduction():
    found = schedules(lambda a, b: fs.max(a @ b, axis=1), floats(20, 30), floats(30, 40))
    assert len(found) == 2 and isinstance(found[0], RegisterTiles)


@pytest.mark.parametrize("axis", [0, 1])
def test_folds_down_columns_and_along_rows(axis, cpu):
    def summary(xp, x):
        centred = x - xp.max(x, axis=axis, keepdims=True)
        return xp.sum(centred * centred, axis=axis) * 2, xp.argmin(x, axis=axis)

    compiled = fs.jit(lambda x: summary(fs, x), on=cpu)
    for shape in [(1, 1), (17, 33), (30_001, 21), (35, 9001), (2, 300_001), (20_000, 3)]:
        for found, right in zip(compiled(whole(*shape)), summary(np, whole(*shape))):
            np.testing.assert_array_equal(found, right)


def test_each_pass_down_the_columns_is_a_kernel():
    found = schedules(lambda x: fs.var(x, axis=0), floats(300, 40))
    assert [schedule.down_columns for schedule in found] == [True, True]


def test_a_few_columns_are_one_fold():
    assert kernels(lambda x: fs.sum(x, axis=0), floats(300, 3)) == ["fold", "generate"]


@pytest.mark.parametrize("program", [lambda x: x.sum(0), lambda x: x.T @ x, lambda x: x.T.sum(1)])
def test_split_folds_are_accurate_and_do_not_depend_on_the_threads(program):
    x = floats(200_000, 24)
    with fs.Context("cpu", threads=1) as one:
        alone = fs.jit(program, on=one)(x)
    np.testing.assert_array_equal(fs.jit(program, on="cpu")(x), alone)
    np.testing.assert_allclose(alone, program(x.astype(np.float64)), rtol=5e-7)


def test_rows_folded_along_and_then_down_are_read_once(cpu):
    def gradient(xp, x, w):
        return xp.tanh(x @ w) @ x

    ours = lambda x, w: gradient(fs, x, w)
    compiled = fs.jit(ours, on=cpu)
    for rows, columns in [(0, 40), (40, 0), (1, 17), (5003, 47), (70, 2048), (70, 2049), LONG]:
        x, w = (floats(*shape, dtype=np.float64) - 0.5 for shape in ((rows, columns), (columns,)))
        np.testing.assert_allclose(compiled(x, w), gradient(np, x, w), atol=1e-11)
    assert isinstance(schedules(ours, x, w)[-1], AlongThenDown)
    assert len(fs.explain(compiled, x, w).stored) == 1


def test_independent_folds_along_and_down_share_one_pass(cpu):
    def step(x, p, r):
        p[:], r[:] = r @ x + p, x @ p

    compiled = fs.jit(step, on=cpu)
    for rows, columns in [(0, 40), (40, 0), (1, 17), (5003, 47), (70, 2049), LONG]:
        x, ours, right = whole(rows, columns), *[[whole(columns), whole(rows)] for _ in range(2)]
        compiled(x, *ours)
        step(x, *right)
        np.testing.assert_equal(ours, right)
    assert any(isinstance(each, AlongThenDown) for each in schedules(step, x, *ours))


def test_folds_are_not_paired_across_what_one_of_them_waits_for():
    def dependent(x, p):
        along = x @ p
        return along, along[::-1] @ x

    def updating(x, p):
        along = x @ p
        p[0] = 1
        return along, p @ x

    for program in (dependent, updating):
        x = whole(40, 40)
        np.testing.assert_equal(fs.jit(program, on="cpu")(x, whole(40)), program(x, whole(40)))
        assert not any(isinstance(each, AlongThenDown) for each in schedules(program, x, whole(40)))


@pytest.mark.parametrize("columns", [4, 5])
def test_a_panel_narrower_than_a_vector_of_its_bytes(columns, cpu):
    def distances(a, b):
        return (a[:, None] ^ b[None]).sum(axis=2)

    a, b = whole(300, 64).astype(np.uint8), whole(columns, 64).astype(np.uint8)
    np.testing.assert_array_equal(fs.jit(distances, on=cpu)(a, b), distances(a, b))


@pytest.mark.parametrize("shape", [(1, 70, 128), (8, 33, 2100), (32, 100, 130), (33, 100, 130)])
def test_a_product_with_few_rows(cpu, shape):
    random = np.random.default_rng(0)
    a, b = (random.integers(-9, 10, size).astype(np.float32) for size in (shape[:2], shape[1:]))
    np.testing.assert_array_equal(fs.jit(lambda a, b: a @ b, on=cpu)(a, b), a @ b)


@pytest.mark.parametrize("size", [0, 100, 70_001])
def test_many_folds_take_turns_on_the_items_that_they_share(cpu, size):
    def banded(x, weights):
        totals = np.zeros(70)
        for band in range(70):
            totals[band] = weights[(band <= x) & (x < band + 2)].sum()
        return totals

    x, weights = np.random.default_rng(0).integers(0, 80, (2, size)).astype(float)
    np.testing.assert_array_equal(fs.jit(banded, on=cpu)(x, weights), banded(x, weights))
