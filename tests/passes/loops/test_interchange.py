"""Loops follow the order of memory, whatever the order of the axes."""

import numpy as np
import pytest

import fissile as fs
from fissile.schedule.cpu.loops import Loops
from fissile.schedule.cpu.transposes import Transposed
from support.agreement import assert_same
from support.plans import kernels, schedules, whole


@pytest.mark.parametrize(
    ("program", "order"),
    [
        (lambda x: x.max(1), "F"),
        (lambda x: x.argmin(2) + x[:, :, 0], "F"),
        (lambda x: x.sum(0).T, "C"),
    ],
)
def test_a_fold_runs_along_memory_and_its_totals_are_transposed(program, order, on):
    assert isinstance(schedules(program, whole(40, 50, 60, order=order))[-1], Transposed)
    compiled = fs.jit(program, on=on)
    for shape in [(40, 35, 37), (2, 3, 70)]:
        x = whole(*shape, order=order)
        np.testing.assert_array_equal(compiled(x), program(x), strict=True)


@pytest.mark.parametrize("program", [lambda x: x.sum(2).T, lambda x: (x[0] @ x[1].T).T])
def test_a_fold_along_memory_and_a_product_stay_one_kernel(program):
    assert len(kernels(program, whole(40, 50, 60))) == 1


def test_the_totals_of_scattered_rows_are_made_down_the_columns(on):
    def centred(x):
        lowered = x - x.max(1, keepdims=True)
        return lowered * lowered.sum(1, keepdims=True)

    assert len(kernels(centred, whole(70, 50))) == 1
    assert schedules(centred, whole(70, 50, order="F"))[0].down_columns
    x = whole(70, 50, order="F")
    np.testing.assert_array_equal(fs.jit(centred, on=on)(x), centred(x), strict=True)


def test_the_lanes_run_down_the_few_columns_of_a_table(cpu):
    scaled = lambda x, scales: x * scales + 1
    x, scales = whole(1003, 10, order="F").astype(float), np.arange(10.0)
    assert schedules(scaled, x, scales)[0].unrolled == "records"
    np.testing.assert_array_equal(fs.jit(scaled, on=cpu)(x, scales), scaled(x, scales))


def scaled(a):
    a *= 3


def smoothed(a):
    a[1:-1, 1:-1] += a[2:, 1:-1] - a[:-2, 1:-1]


def two_blocks(a):
    a[:20, 3:] = a[20:40, :-3] * 2
    a[25:, :9] += 1
    return a.sum()


def scaled_after_use(a):
    before = a + 1
    a *= 2
    return before, a.max(0)


@pytest.mark.parametrize("program", [scaled, smoothed, two_blocks, scaled_after_use])
@pytest.mark.parametrize("shape", [(45, 70), (41, 10, 35)])
def test_a_column_major_argument_is_assigned_to(program, shape, cpu):
    ours, theirs = whole(*shape, order="F"), whole(*shape, order="F")
    assert_same((fs.jit(program, on=cpu)(ours), ours), (program(theirs), theirs))


@pytest.mark.parametrize("program", [scaled, smoothed])
def test_it_is_never_transposed(program):
    found = schedules(program, whole(45, 70, order="F"))
    assert found and all(isinstance(each, Loops) and each.lanes for each in found)
