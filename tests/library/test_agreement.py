"""Corners of NumPy's functions: each is exact, or lacking, and none is passed over."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import fissile as fs
from fissile.ir.errors import Lacking
from fissile.language.trace.scope import Scope
from support.like_numpy import assert_alike

GRID = np.arange(12.0).reshape(3, 4) % 5
PICKS = np.array([[2, 0], [1, 1], [0, 2]])


def agree(function, *calls):
    compiled = fs.jit(function, on="reference")
    for args in calls:
        ours, theirs = ([x.copy() if isinstance(x, np.ndarray) else x for x in args] for _ in "ab")
        got, expected = compiled(*ours), function(*theirs)
        assert_alike([got, *ours], [expected, *theirs], close=True)


def test_pinv_has_numpys_tolerance():
    a = np.diag(np.float32([1, 1e-7]))
    agree(lambda a: (np.linalg.pinv(a), np.linalg.pinv(a, rtol=None), np.linalg.pinv(a, 1e-3)), [a])


def test_comparison_with_what_is_no_number():
    agree(lambda a: (a == None, a != None, a == "text"), [GRID])  # noqa: E711


def test_an_array_of_one_item_has_a_truth_value():
    def sign(a):
        return 1 if a > 0 else -1

    agree(sign, [np.array([[2.0]])], [np.array([[-2.0]])])
    for size in (0, 2):
        with pytest.raises(ValueError, match=f"{size} items is ambiguous"):
            fs.jit(sign, on="reference")(np.ones(size))


def test_the_covariance_of_one_variable_has_no_axes():
    agree(lambda a: (np.cov(a), np.corrcoef(a)), [GRID], [GRID[:1]], [GRID[0]])
    agree(lambda a, y: np.cov(a, y, rowvar=False), [GRID, GRID[:, :1]], [GRID, GRID[:, :1].T])


def test_arguments_may_decide_ranks_and_counts():
    agree(lambda a, k, on: a.sum(axis=k, keepdims=on), *[[GRID, k, k > 0] for k in (0, 1, 0)])
    agree(lambda a, k: (np.split(a, k, 1), np.rot90(a, k), np.diff(a, k)), [GRID, 1], [GRID, 2])
    agree(lambda a, p: np.linalg.norm(a[0], p), [GRID, 1.0], [GRID, np.inf])
    agree(lambda n: (np.ones(n), np.split(n, n)), [PICKS[1]], [PICKS[:, 1]])
    agree(lambda n, on: np.linspace(0, 1, n, endpoint=on), [4, True], [4, False])


@pytest.mark.parametrize(
    "function",
    [
        lambda a, k: np.where(a[0, :2] > 0, (1, 2), (a[1, 1], 4)),
        lambda a, k: np.quantile(k, 1),
        lambda a, k: np.choose(k, [1, a[:, :2], a[0, 2:]]),
        lambda a, k: (k * 2).choose(a[:, :2], mode="wrap"),
        lambda a, k: np.put(a, k * 3, [7, 8]),
        lambda a, k: a.put(k * 9, 7, mode="clip"),
        lambda a, k: np.putmask(a, a > 1, k),
        lambda a, k: np.putmask(a.T, a > 1, 9),
        lambda a, k: np.place(a, a > 1, [7, 8]),
        lambda a, k: np.put_along_axis(a, k, a[:, :2] + 10, 1),
        lambda a, k: np.put_along_axis(a, k[0], 9, None),
        lambda a, k: np.fill_diagonal(k.reshape(6, 1), [7, 8], wrap=True),
        lambda a, k: (a.item(5), a.item(1, 2), a.compress(k[0], axis=1)),
        lambda a, k: (np.rollaxis(a[None], 2), np.rollaxis(a[None], 0, 3), np.dsplit(a[None], 2)),
        lambda a, k: (np.trim_zeros(a[1] % 4), np.trim_zeros(a[0], "b"), np.trim_zeros(a[0] * 0)),
        lambda a, k: (np.require(a.T, requirements="CW").strides, np.isfortran(a.T)),
        lambda a, k: as_strided(a[1:], (3, 2), (a.strides[1], a.strides[0] - 8)) + 0,
        lambda a, k: as_strided(a[:, 0], (2, 2), (a.strides[0],) * 2) + 0,
    ],
)
def test_as_numpy(function):
    agree(lambda a, k: 0 if (found := function(a, k)) is None else found, [GRID, PICKS])


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.nansum(a, where=a > 1),
        lambda a: np.median(a * 1j),
        lambda a: np.convolve(a[0], a[1], 2),
        lambda a: np.linalg.qr(a, "raw"),
        lambda a: np.subtract.reduce(a),
        lambda a: np.histogram(a, "auto"),
        lambda a: np.frompyfunc(abs, 1, 1)(a),
        lambda a: a.tobytes(),
    ],
)
def test_what_numpy_has_and_we_do_not_is_lacking(function):
    with pytest.raises(Lacking, match=r"test_agreement\.py:\d+"), Scope("program"):
        function(fs.use(GRID))


def test_a_view_outside_its_array_is_refused():
    with pytest.raises(fs.Unsupported, match="among the items"):
        fs.jit(lambda a: as_strided(a, (13,), (8,)).sum(), on="reference")(GRID)
