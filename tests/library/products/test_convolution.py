import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from support.agreement import sample
from support.likeness import like_numpy, reals, refuses


def every_mode(a, v):
    return [f(a, v, m) for f in (np.convolve, np.correlate) for m in ("full", "same", "valid")]


def test_either_operand_may_be_the_longer():
    lengths = itertools.product((1, 2, 3, 4, 7), repeat=2)
    like_numpy(every_mode, *[(sample(n), sample(m, seed=1)) for n, m in lengths])


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, np.float32, np.complex64])
def test_types(dtype):
    a, v = reals(6, dtype=dtype), reals(4, dtype=dtype)
    like_numpy(every_mode, (a, v), (v, a), (a, sample(3, np.int16)))


def test_an_infinite_tap_does_not_reach_past_the_ends():
    like_numpy(every_mode, (np.arange(1.0, 6), np.array([1, 2, np.inf])))


def test_windows():
    def windows(x, n):
        rows = sliding_window_view(x, n, axis=-1)
        return rows, sliding_window_view(x, (2, n)), sliding_window_view(x, (2, 2), (0, 0))

    like_numpy(windows, *[(sample((4, 5)), n) for n in (0, 1, 3, 5)])


def test_mistakes():
    x = sample(3)

    def write(x):
        sliding_window_view(x, 2)[0] = 1

    refuses(ValueError, "`v` is empty", lambda a, v: np.convolve(a, v), x, x[:0])
    refuses(ValueError, "not 2-d", lambda a: np.convolve(a[None], a), x)
    refuses(ValueError, "'same'", lambda a: np.correlate(a, a, "wrap"), x)
    refuses(ValueError, "window of 4 does not fit", lambda a: sliding_window_view(a, 4), x)
    refuses(ValueError, "read-only", write, x)
