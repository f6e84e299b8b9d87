"""No order of multiplication turns a number into NaN."""

import numpy as np
import pytest

import fissile as fs
from support.traced import call

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_products_whose_parts_overflow_or_meet_a_zero(on):
    products = fs.jit(lambda x: (np.prod(x), np.cumprod(x)), on=on)
    for x in (np.arange(3000.0), np.tile([2.0**200, 2.0**-200], 1500), np.full(3000, -2.0)):
        total, running = products(x)
        assert total == np.prod(x)
        np.testing.assert_array_equal(running, np.cumprod(x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
def test_every_size_of_float_comes_back_as_it_was(dtype):
    info = np.finfo(dtype)
    sizes = np.ldexp(info.dtype.type(1.5), np.arange(info.minexp - info.nmant, info.maxexp))
    x = np.array([*sizes, 0, *[np.inf, np.nan] * (dtype is not np.complex128)], dtype)
    rows = np.stack([x, -np.ones_like(x), np.full_like(x, 0.5)])
    np.testing.assert_array_equal(call(lambda a: a.prod(0), rows), rows.prod(0), strict=True)
    running = call(lambda a: np.multiply.accumulate(a), rows)
    np.testing.assert_array_equal(running, rows.cumprod(0), strict=True)
