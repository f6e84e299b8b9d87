"""Serial loops over slices, which run strip by strip where each item needs only its own past."""

import random
import runpy

import pytest

from fissile.ir.array import ParallelFor, Permute
from support.like_python import behaves
from support.plans import floats, nodes


def along_rows(x, y):
    for j in range(2, x.shape[1]):
        y[:, j] = x[:, j] + 0.5 * y[:, j - 1] - 0.25 * y[:, j - 2]


def down_rows(x, y):
    for i in range(len(x) - 2, -1, -1):
        y[i, 1:] = x[i, :-1] + 0.5 * y[i + 1, 1:]


def with_a_carried_slice(x, y):
    last = x[:, 0].copy()
    for j in range(1, x.shape[1]):
        last = x[:, j] - 0.5 * last
        y[:, j] = last * 2
    return last


def columns_of_a_block(x, y):
    for k in range(1, x.shape[2]):
        pivot = 1 / (2 + x[:, :, k] - 0.25 * x[:, :, k - 1])
        x[:, :, k] *= pivot
        y[:, :, k] = (y[:, :, k] - y[:, :, k - 1]) * pivot


def diagonal(x, y):
    for j in range(1, x.shape[1]):
        y[1:, j] = x[1:, j] + y[:-1, j - 1]


def through_one_row(x, y):
    for j in range(1, x.shape[1]):
        y[:, j] = x[:, j] + y[0, j - 1]


def through_a_sum(x, y):
    for j in range(1, x.shape[1]):
        y[:, j] = x[:, j] + y[:, j - 1].max()


def pair(*shape):
    return floats(*shape, dtype=float), floats(*shape, dtype=float)[::-1].copy()


SHAPES = [(1, 1), (3, 9), (50, 41), (35, 1100)]


@pytest.mark.parametrize("program", [along_rows, down_rows, with_a_carried_slice])
def test_items_that_need_only_their_own_past_run_in_strips(cpu, program):
    assert nodes(ParallelFor, program, *pair(50, 41))
    behaves(program, [pair(*shape) for shape in [(0, 4), *SHAPES]], cpu)


def test_strided_strips_have_constant_widths():
    widths = {op.element.extents[0].value for op in nodes(Permute, along_rows, *pair(50, 41))}
    assert widths == {1, 8}


def test_strips_of_a_slice_with_two_axes(cpu):
    assert nodes(ParallelFor, columns_of_a_block, *pair(40, 41, 42))
    shapes = [(3, 37, 5), (0, 4, 3), (4, 0, 3), (2, 3, 0), (17, 1, 6)]
    behaves(columns_of_a_block, [pair(*shape) for shape in shapes], cpu)


@pytest.mark.parametrize("program", [diagonal, through_one_row, through_a_sum])
def test_items_that_need_their_neighbours_do_not(program):
    assert not nodes(ParallelFor, program, *pair(50, 41))
    behaves(program, [pair(*shape) for shape in SHAPES], "cpu")


@pytest.mark.parametrize("rows", [0, 40])
def test_a_bad_index_of_a_step_is_raised_even_with_no_items(rows):
    def past_the_end(x, y):
        for j in range(1, x.shape[1]):
            y[:, j] = x[:, j + 1] + y[:, j - 1]

    behaves(past_the_end, [pair(rows, 5)], "cpu")


def random_sweep(draw):
    usual = draw.choice(["1:-1", "2:", ":-2"])

    def item():
        rows = usual if draw.random() < 0.9 else draw.choice(["1:-1", "2:", ":-2"])
        return f"{draw.choice('xy')}[{rows}, {draw.choice(['j', 'j - 1', 'j + 1', '0'])}]"

    lines = [f"t = {item()}.copy()"]
    for _ in range(draw.randint(1, 3)):
        target = draw.choice([item(), item(), "t"])
        lines.append(f"{target} {draw.choice(['=', '-='])} 0.5 * {item()} + 0.25 * t")
    start = "t = x[2:, 0] + 1"
    body = "\n        ".join(lines[draw.randint(0, 1) :])
    head = f"def f(x, y):\n    {start}\n    for j in range(1, x.shape[1] - 1):\n        "
    return head + body + "\n    return t\n"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_sweeps(seed, tmp_path):
    (script := tmp_path / "sweep.py").write_text(random_sweep(random.Random(seed)))
    behaves(runpy.run_path(str(script))["f"], [pair(45, 7), pair(2, 4)], "cpu")
