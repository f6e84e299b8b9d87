"""Segmented folds keep all threads busy, however skewed the lengths are."""

import numpy as np
import pytest

import fissile as fs
from support.programs.gpu_programs import numbers, run

SHORT, LONG = [0, 3, 1, 7] * 100, [0, 40_000, 2, 900, *[1] * 4000, 1025]


def totals(x, places, offsets):
    return fs.fold_segments(lambda a, b: a + b, 0, x[:, places], offsets=offsets)


def segments(lengths):
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    return numbers(offsets[-1], dtype=int, below=50), offsets


def test_only_long_segments_are_cut_into_pieces(gpu):
    compiled, x = fs.jit(totals, on=gpu), np.random.default_rng(0).random((2, 50), np.float32)
    for lengths in (SHORT, [500] * 20, LONG):
        places, offsets = segments(lengths)
        found, methods = run(compiled, x, places, offsets)
        running = np.cumsum(np.pad(x[:, places], [(0, 0), (1, 0)]), axis=1, dtype=np.float64)
        np.testing.assert_allclose(found, np.diff(running[:, offsets]), rtol=5e-7)
        assert "short folds" in methods and ("long folds" in methods) == (lengths is LONG)
    assert (compiled(x, places, offsets) == found).all()
    places[20_000] = 50
    with pytest.raises(IndexError, match="50"):
        compiled(x, places, offsets)
    offsets[2] = 50_000
    with pytest.raises(ValueError, match="offsets"):
        compiled(x, places % 50, offsets)
