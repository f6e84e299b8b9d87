import numpy as np
import pytest

import fissile as fs
from fissile.schedule.cpu.transposes import Transposed
from support.plans import schedules, whole


@pytest.mark.parametrize("dtype", [np.bool_, np.int16, np.float32, np.int64])
def test_a_transposed_read_goes_through_registers(dtype, cpu):
    mixed = lambda a, b: a[:, 1:] + b.T[1:, :0:-1]
    assert isinstance(
        schedules(mixed, whole(20, 30, dtype=dtype), whole(30, 21, dtype=dtype))[0], Transposed
    )
    compiled = fs.jit(mixed, on=cpu)
    for m, n in [(1, 2), (0, 20), (17, 33), (150, 1300), (600, 19)]:
        a, b = whole(m, n, dtype=dtype), whole(n, m + 1, dtype=dtype)
        np.testing.assert_array_equal(compiled(a, b), mixed(a, b))


def test_any_axes_and_fortran_order():
    x = whole(70, 19, 45, dtype=np.float64)
    for program, argument in [(lambda x: x.transpose(2, 1, 0).copy(), x), (lambda x: 2 * x, x.T)]:
        assert isinstance(schedules(program, argument)[0], Transposed)
        np.testing.assert_array_equal(fs.jit(program, on="cpu")(argument), program(argument))


TURNED = {
    "a quarter turn": (lambda x: np.rot90(x) + 1, (), np.int16),
    "complex numbers": (lambda x: x.T * 2j, (), np.complex64),
    "turned pixels": (lambda x: np.rot90(x[2:, 1:]).copy(), (3,), np.uint8),
    "some of the fields": (lambda x: x[..., 3].T - x[:, ::-1, 1].T, (4,), np.float64),
    "records of two axes": (lambda x: x[..., 1, 0].T - 2 * x[..., 0, 2].T, (2, 3), np.int32),
}


@pytest.mark.parametrize("name", TURNED)
def test_records_and_reversed_rows_go_through_registers(name, cpu):
    program, record, dtype = TURNED[name]
    assert isinstance(schedules(program, whole(300, 40, *record, dtype=dtype))[0], Transposed)
    compiled = fs.jit(program, on=cpu)
    for shape in [(257, 35), (300, 150), (1300, 47)]:
        x = whole(*shape, *record, dtype=dtype)
        if x.dtype.kind == "c":
            x.imag = x.real[::-1]
        np.testing.assert_array_equal(compiled(x), program(x))
