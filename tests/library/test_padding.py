import numpy as np
import pytest

import fissile as fs
from support.agreement import DTYPES, sample
from support.likeness import like_numpy, refuses
from support.plans import kernels

MODES = ["constant", "edge", "reflect", "symmetric", "wrap"]


@pytest.mark.parametrize("mode", MODES)
def test_run_time_widths_of_any_size(mode):
    calls = [(sample(n), a, b) for n in (1, 2, 3, 7) for a in (0, 1, 9) for b in (0, 2, 16)]
    like_numpy(lambda x, a, b: np.pad(x, (a, b), mode), *calls)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("width", [0, 2, (1,), (0, 3), ((2, 0),), [[1, 2], [0, 4]], [[1], [2]]])
def test_each_form_of_width(mode, width):
    like_numpy(lambda x: np.pad(x, width, mode), (sample((3, 4)),), (sample((1, 2), np.int8),))


def test_widths_by_axis():
    x = sample((2, 3, 4))
    got = fs.run(fs.pad(x, {0: 1, -1: (0, 2)}), on="reference")
    np.testing.assert_array_equal(got, np.pad(x, ((1, 1), (0, 0), (0, 2))))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_constants_take_the_type_and_later_axes_win_corners(dtype):
    def padded(x, c):
        return [np.pad(x, 2, constant_values=v) for v in (c, (1, c), ((1, 2), (3, 4)))]

    like_numpy(padded, (sample((2, 3), dtype), 5.5), (sample((0, 3), dtype), 0.0))


def test_an_empty_axis_that_is_not_padded():
    like_numpy(lambda x: np.pad(x, ((0, 0), (1, 1)), "wrap"), (sample((0, 3)),))


@pytest.mark.parametrize("mode", MODES)
def test_a_padded_array_is_not_stored(mode):
    def laplacian(x):
        p = fs.pad(x, 1, mode)
        return p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]

    assert kernels(laplacian, sample((9, 9))) == ["generate"]


def test_mistakes():
    x = sample(3)
    refuses(ValueError, "must not be negative", lambda x, n: np.pad(x, n), x, -1)
    refuses(ValueError, "axis 0 is empty", lambda x: np.pad(x, 1, "edge"), x[:0])
    refuses(ValueError, "a pair for each", lambda x: np.pad(x, (1, 2, 3)), x)
    refuses(TypeError, "must be an integer", lambda x: np.pad(x, 1.5), x)
    refuses(ValueError, "no meaning", lambda x: np.pad(x, 1, "edge", constant_values=1), x)
    refuses(fs.Unsupported, "no function", lambda x: fs.pad(x, 1, lambda *given: None), x)


@pytest.mark.parametrize("mode", ["reflect", "symmetric"])
def test_odd_reflections_of_infinities(mode):
    rows = [np.inf, 1, 2], [1, 2, np.inf], [1, np.nan, 2, 4], [np.inf], [3.0, 5.0]
    calls = [(np.array(row), *widths) for row in rows for widths in [(2, 3), (0, 9), (11, 1)]]
    like_numpy(lambda x, *widths: np.pad(x, widths, mode, reflect_type="odd"), *calls)
