"""Where NumPy converts an argument in a way of its own: what it wraps, widens and rejects."""

import warnings

import numpy as np
import pytest

import fissile as fs
from support.like_numpy import assert_alike

WIDE = np.array([300, -300, 5, 2**40])
BYTES = np.uint8([7, 200, 0, 9])
FLOATS = np.array([[0.5, -1, 2], [0, 3, 1.5]])


def outcome(function, args):
    """The result and the arguments afterwards, or the built-in class of the error."""
    given = [x.copy() if isinstance(x, np.ndarray) else x for x in args]
    try:
        with warnings.catch_warnings(action="ignore"):
            return [function(*given), *given]
    except (TypeError, ValueError, ArithmeticError) as error:
        assert not isinstance(error, fs.Unsupported)
        return next(cls for cls in type(error).__mro__ if "UFunc" not in cls.__name__)


def agree(function, *calls, on="reference"):
    compiled = fs.jit(function, on=on)
    for args in calls:
        got, expected = outcome(compiled, args), outcome(function, args)
        if isinstance(got, type) or isinstance(expected, type):
            assert got is expected
        else:
            assert_alike(got, expected, close=True)


def store(a, key, value):
    a[key] = value


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint8])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, k: store(a, 0, b[k]),
        lambda a, b, k: store(a, slice(2), b[k]),
        lambda a, b, k: store(a, slice(2), [b[k], 1]),
        lambda a, b, k: store(a, [0], b[k]),
        lambda a, b, k: store(a, a == 0, b[k]),
        lambda a, b, k: store(a, 0, b[k, ...]),
        lambda a, b, k: a.fill(b[k]),
        lambda a, b, k: np.array([b[k], 1], a.dtype),
        lambda a, b, k: np.pad(a, 1, constant_values=int(b[k])),
        lambda a, b, k: a.max(initial=b[k]),
    ],
)
def test_an_integer_that_does_not_fit_raises_or_wraps_as_in_numpy(function, dtype):
    agree(function, *[(np.zeros(3, dtype), WIDE, k) for k in range(4)])


def test_a_loop_stops_at_the_item_that_does_not_fit(on):
    def narrow(a, b):
        for k in range(len(a)):
            a[k] = b[k]

    calls = [(np.zeros(n, np.int32), WIDE.astype(t)) for n in (3, 4) for t in (np.int64, np.uint64)]
    agree(narrow, *calls, on=on)


@pytest.mark.parametrize("dtype", [float, complex, bool, int])
def test_none_and_text_are_stored_as_numbers(dtype):
    a = np.zeros(3, dtype)
    agree(lambda a: store(a, a == 0, None), [a])
    agree(lambda a: a.fill("12"), [a])
    agree(lambda a: store(a, 0, "twelve"), [a])
    agree(lambda a, k: store(a, 0, 2 if k > 0 else None), [a, 1], [a, 0])


@pytest.mark.parametrize(
    "function",
    [
        lambda a, n: np.where(a > 8, a, -1),
        lambda a, n: np.where(a > 8, n, a),
        lambda a, n: np.select([a > 8], [a], n),
        lambda a, n: np.choose(a % 3, [1, a, n]),
        lambda a, n: np.add.at(a, [0, 0], n),
    ],
)
def test_some_functions_wrap_a_python_integer(function):
    agree(function, (BYTES, 3), (BYTES, -3), (BYTES, 300))


def test_choices_are_promoted_together():
    a = np.float32([0.5, 2])
    agree(lambda a: np.select([a > 1, a < 0], [a, 1.5], 7), [a])
    agree(lambda a: np.choose(a > 1, [1.5, a, 7]), [a])


@pytest.mark.parametrize("ufunc", [np.minimum, np.fmin, np.logical_or])
def test_at_compares_before_it_narrows(ufunc):
    agree(lambda a, v: ufunc.at(a, [0, 1, 2], v), (BYTES, np.array([256, 300, 512])))
    agree(lambda a, v: np.maximum.at(a, [0, 1, 2], v), (BYTES, np.array([-1, -3, 4])))


def test_out_widens_the_arithmetic():
    big = np.array([2**62, 4])
    agree(lambda a, out: np.einsum("i,i->i", a, a, out=out), (big, np.zeros(2)))
    agree(lambda a, out: np.multiply.accumulate(a, out=out), (big, np.zeros(2)))
    agree(lambda a, out: np.multiply.reduce(a, out=out), (big, np.zeros(())))
    agree(lambda a, out: np.trace(a, out=out), (np.full((2, 2), 2**62), np.zeros(())))


def test_arange_counts_in_the_type_of_its_arguments():
    stops = np.float32([0.3, 0.6, 0.7, 1.1, 2.4])
    agree(lambda stop: np.arange(0, stop, 0.1), *[[x] for x in stops])
    agree(lambda step: np.arange(1, 2, step), *[[x] for x in np.float32([0.1, 0.01, 0.04])])


@pytest.mark.parametrize(
    "function",
    [
        lambda a: (a > 0) ** 2,
        lambda a: np.i0(a.astype(np.float16)),
        lambda a: (a * 1j + a).var(dtype=np.float32),
        lambda a: a.var(dtype=int),
        lambda a: np.percentile(np.int8([-100, 100]) * (a[0, 0] > 0), 50),
        lambda a: (a.reshape(-3, 2), a.reshape(len(a) - 7, 3), a.reshape(None)),
        lambda a: (
            a[0, 0, ...].sum(0),
            a[0, 0].max(-1),
            a[0, 0].argmax(0),
            a[0, 0, ...].squeeze(0),
        ),
        # NumPy rejects the rest.
        lambda a: a.reshape(-2, -3),
        lambda a: np.nanmean(a, dtype=int),
        lambda a: np.quantile(a > 0, 0.3),
        lambda a: np.around(a > 0, 1),
        lambda a: np.isposinf(a * 1j),
        lambda a: float((a * 1j)[0, 0, ...]),
        lambda a: np.isin(a, a, kind="table"),
        lambda a: np.add(a, a > 0, casting="no"),
        lambda a: np.putmask(a > 0, a > 0, a),
        lambda a: np.place(a > 0, a > 0, a),
        lambda a: store(a, a > 0, [[1]]),
        lambda a: a.__delitem__(0),
        lambda a: a.fill([1, 2, 3]),
        lambda a: a.astype(int).min(initial=np.inf),
        lambda a: np.concatenate(a[:0]),
        lambda a: np.stack(a[:0]),
        lambda a: np.linalg.matrix_power(a, 2),
        lambda a: np.fft.fftfreq(len(a) - 2),
    ],
)
def test_corners_of_types_and_shapes(function):
    agree(function, [FLOATS])


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.meshgrid(a[0, ::2], copy=False)[0],
        lambda a: np.divmod(a, 2, out=(None, a))[1],
        lambda a: np.trim_zeros(a[1]),
        pytest.param(
            lambda a: np.trim_zeros(a[:, :2].T, "f", 1),
            marks=pytest.mark.skipif(np.__version__ < "2.2", reason="NumPy trims only vectors"),
        ),
    ],
)
def test_a_result_that_is_a_view_writes_through(function):
    agree(lambda a: store(function(a), ..., 9), [FLOATS])
    agree(function, [FLOATS])


def test_scalars_stay_scalars():
    both = lambda a: (*np.average(a, returned=True), np.einsum("", a[0, 0, ...]))
    assert set(map(type, fs.jit(both, on="reference")(FLOATS))) == {np.float64}
