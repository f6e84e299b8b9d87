"""Short last axes are unrolled, so that the lanes run along a long one."""

import re

import numpy as np
import pytest

import fissile as fs
from support.agreement import assert_same
from support.plans import assembly, floats, schedules

PROGRAMS = {
    "repeated pixels": lambda x: np.repeat(x, 2, axis=1) + 1,
    "outer products": lambda x: (x[..., :, None] * (x + 1)[..., None, :], x[..., None] < [1, 2, 3]),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_two_short_axes_are_written_as_one_record(cpu, name):
    compiled = fs.jit(PROGRAMS[name], on=cpu)
    for shape in (9, 101, 3), (300, 1, 3):
        x = np.random.default_rng(0).integers(0, 5, shape, np.int32)
        assert_same(compiled(x), PROGRAMS[name](x))
    assert not any(kernel.schedule.whole_rows for kernel in fs.explain(compiled, x).kernels)


@pytest.mark.parametrize("target", ["avx2", "avx512"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("count", [3, 5, 6])
def test_records_move_as_whole_vectors_in_both_directions(target, dtype, count):
    def mixed(x):
        x = x.reshape(len(x) // count, count)
        return x[::-1, ::-1] * x[:, :1]

    text = assembly(target, mixed, floats(count, dtype=dtype))
    assert not re.search(r"gather|scatter|vinsertps|vpinsr|vmovhp", text)


def test_a_batch_of_small_matrices_has_its_lanes_along_the_batch():
    a = floats(300, 3, 3)
    for function in (lambda a: a @ a, lambda a: a.mean(1), lambda a: a - a.mT):
        compiled = fs.jit(function, on="cpu")
        [kernel] = fs.explain(compiled, a).kernels
        assert kernel.schedule.unrolled == "records" and not kernel.schedule.whole_rows
        assert "gather" not in fs.explain(compiled, a).code("assembly")


def test_a_product_with_few_columns_has_a_narrow_tile():
    [tiles] = schedules(lambda a, b: a @ b, floats(300, 40), floats(40, 5))
    assert tiles.multiple in (4, 8, 16)
