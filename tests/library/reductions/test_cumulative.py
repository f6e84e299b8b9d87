import numpy as np
import pytest

import fissile as fs
from support.like_numpy import an_axis, arrays, items, like_numpy


@pytest.mark.parametrize("name", ["sum", "prod"])
def test_running_totals(name):
    for rng, x in arrays(42):
        x = x if name == "sum" or x.dtype.kind in "biu" else np.sign(x.real).astype(x.dtype)
        axis = an_axis(rng, x) if x.ndim and rng.integers(3) else None
        options = {"axis": axis, "include_initial": bool(rng.integers(2))}
        like_numpy(lambda xp, x: getattr(xp, f"cumulative_{name}")(x, **options), x)
        like_numpy(lambda xp, x: getattr(x, f"cum{name}")(axis), x)
    for dtype in (np.uint8, np.bool_, np.float32):
        like_numpy(lambda xp, x: getattr(xp, f"cum{name}")(x, dtype=dtype), np.array([200, 100, 0]))


def test_diff():
    for rng, x in arrays(ranks=(1, 2, 3)):
        axis, n, more = an_axis(rng, x), int(rng.integers(-1, 4)), items(rng, x.shape, np.int8)
        like_numpy(lambda xp, x: xp.diff(x, n=n, axis=axis), x)
        like_numpy(lambda xp, x, more: xp.diff(x, axis=axis, prepend=0, append=more), x, more)
    like_numpy(lambda xp, x: xp.diff(x), np.array(1))


def test_a_running_total_of_no_columns(on):
    assert fs.run(fs.cumsum(fs.use(np.ones((1, 0, 1))), axis=0), on=on).shape == (1, 0, 1)
