"""Compiled elementary functions against a wider type. Their formulas are tested against mpmath."""

import numpy as np
import pytest

import fissile as fs

NAMES = ("exp", "log", "sin", "cos", "tanh")


@pytest.mark.parametrize(("dtype", "bound"), [(np.float32, 2), (np.float64, 1)])
def test_elementary_functions_over_their_whole_range(on, dtype, bound):
    if on == "reference" or np.finfo(np.longdouble).eps == np.finfo(dtype).eps:
        pytest.skip("needs compiled code, and a wider type to compare with")
    rng = np.random.default_rng(0)
    anywhere = np.frombuffer(rng.bytes(40_000 * np.dtype(dtype).itemsize), dtype)
    x = np.concatenate([anywhere, rng.normal(0, 10, 40_000).astype(dtype)])
    y = rng.normal(0, 3, x.shape).astype(dtype)

    def functions(xp, x, y):
        return [*(getattr(xp, name)(x) for name in NAMES), abs(x) ** y]

    results = fs.jit(lambda x, y: functions(fs, x, y), on=on)(x, y)
    with np.errstate(all="ignore"):
        for got, exact in zip(results, functions(np, x.astype(np.longdouble), y)):
            rounded = exact.astype(dtype)
            finite = np.isfinite(rounded)
            np.testing.assert_array_equal(got[~finite], rounded[~finite])
            assert (abs(got - exact) / np.spacing(abs(rounded)))[finite].max() <= bound
