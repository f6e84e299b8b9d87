"""Short last axes are unrolled, so that the lanes run along a long one."""

import numpy as np
import pytest

import fissile as fs
from agreement import assert_same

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
    methods = [kernel.method for kernel in fs.explain(compiled, x).kernels]
    assert not any("one pass over each row" in method for method in methods)
