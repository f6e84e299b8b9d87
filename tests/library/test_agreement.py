"""Corners of NumPy's functions: each is exact, or lacking, and none is passed over."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import fissile as fs
from fissile.ir.errors import Lacking
from fissile.language.trace.scope import Scope
from support.like_numpy import assert_alike
from support.likeness import exactly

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


BYTES, SINGLES = np.uint8([4, 0, 6, 200]), np.float32([1.5, -2, 4, 0.25])


def test_whole_comparisons_give_pythons_bool():
    def votes(a):
        shared = np.shares_memory(a[:2], a[1:])
        return np.allclose(a, a) + np.array_equal(a, a), shared + shared, np.allclose(a, a) is True

    agree(votes, [GRID])


@pytest.mark.parametrize(
    "function",
    [
        lambda u, f, n: (np.clip(u, 0.5, f), np.clip(u > 0, 0, f), np.clip(u, n, 400.0)),
        lambda u, f, n: (np.clip(n, f, 9), np.clip(n, u, u), np.clip(u.view("i1"), u, np.half(9))),
        lambda u, f, n: (np.c_[f[:1], n / 2], np.mgrid[f[0] : 4, 0:2], np.mgrid[u[0] : 6, 0:2]),
        lambda u, f, n: (np.logspace(f[0], f[2], 3, base=np.float64(2)), np.logspace(0, f[0], 3)),
        lambda u, f, n: np.array([u.view("i1")[0], u[0], f.astype("f2")[0]]),
        lambda u, f, n: (np.divmod(n > 0, True), np.add(n > 0, True, out=u)),
        lambda u, f, n: (np.var(f, mean=np.float64(1)), np.var(f, dtype=complex)),
        lambda u, f, n: (np.percentile(f, u[:3]), np.fix(n > 0)),
        lambda u, f, n: np.histogram2d(f, f, 3, [[-5, n], [f.min(), f.max()]]),
        lambda u, f, n: np.fft.fftfreq(3, n * 1j),
    ],
)
def test_operands_promote_as_numpys(function):
    agree(function, [BYTES, SINGLES, 300])


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.clip(a[0], 1, 2, out=a),
        lambda a: np.outer(a[0], a[1], out=np.zeros((2, 4, 4))),
        lambda a: np.take(a[0], PICKS, out=np.zeros((3, 2), "f4")),
        lambda a: np.max(a.astype(int) * 100, 0, out=np.zeros(4, "i1")),
        lambda a: (np.nanmax(a, 0, out=np.zeros(4, int)), np.median(a, 0, out=np.zeros(4, int))),
        lambda a: np.concatenate(
            [a.astype(int) + 2**60, a.astype("u8")], out=np.zeros((6, 4), int)
        ),
        lambda a: (np.sum(a, where=[1, 0, 1, 0]), np.add(a, 1, out=a, where=[0, 1, 1, 0])),
    ],
)
def test_out_and_where_take_what_numpys_do(function):
    agree(function, [GRID])


@pytest.mark.parametrize(
    "function",
    [
        lambda a, n: np.c_[a[None], a[None]],
        lambda a, n: np.full(4, a[:1]),
        lambda a, n: np.take(a[0, 1, ...], n, axis=0),
        lambda a, n: np.pad(a[0].repeat(50), 1, "mean", stat_length=np.int8(n + 5)),
        lambda a, n: np.insert(a[0], slice(n, 2), 7),
        lambda a, n: np.fill_diagonal(a, a[0, :n] + 1) or 0,
        lambda a, n: a.astype(int)[:n] ** (n - 1),
        lambda a, n: np.average(a, (1, 0), a.T),
        lambda a, n: np.hypot.reduceat(-a[0], [1, 1, 2]),
    ],
)
def test_unusual_shapes_and_positions(function):
    agree(function, [GRID, 0])


def test_the_variance_of_integers_without_freedom_is_infinite():
    assert fs.jit(lambda k: np.nanvar(k, ddof=6), on="reference")(PICKS) == np.inf


def test_logical_updates_see_values_before_they_are_narrowed():
    agree(lambda f, x: np.logical_and.at(f, [0, 1], x) or 0, [SINGLES, np.full(2, 1e-300)])


def test_membership_is_exact_between_signed_and_unsigned():
    keys = np.array([2**53, 2**53 + 1, 2**53 + 2, -1])
    agree(
        lambda k, u: (np.isin(k, u), np.isin(u, k), np.intersect1d(k[2:], u)),
        [keys, keys.astype("u8")],
    )


def test_quantiles_are_placed_in_the_type_of_q():
    q = np.float32([0.1, 0.2, 0.3, 0.6, 0.7])
    agree(lambda x, q: np.quantile(x, q, method="higher"), [np.arange(11.0), q])


def test_an_argument_that_numpy_gives_back_is_no_copy():
    def change(a, edges, n):
        np.linalg.matrix_power(a[:, :3], n)[0] = 9
        np.histogram(a, edges)[1][0] = -1
        return 0

    agree(change, *[[GRID, np.arange(4.0), n] for n in (1, 2)])


@pytest.mark.parametrize(
    ("error", "function"),
    [
        (OverflowError, lambda u, n: np.arange(n, n + 2, dtype="u1")),
        (OverflowError, lambda u, n: np.maximum.reduce(u, initial=n)),
        (OverflowError, lambda u, n: u.put([0], [n])),
        (OverflowError, lambda u, n: np.putmask(u, u > 0, [n, 1])),
        (OverflowError, lambda u, n: np.place(u, u > 0, n)),
        (OverflowError, lambda u, n: np.fill_diagonal(u.reshape(2, 2), [n, 1])),
        (ValueError, lambda u, n: np.add.reduce(u, where=u[None] > 0)),
        (ValueError, lambda u, n: np.delete(u, n > 0)),
        (ValueError, lambda u, n: np.delete(u, u[:3] > 0)),
        (ValueError, lambda u, n: np.trapezoid(u, np.outer(u, u), axis=0)),
        (TypeError, lambda u, n: np.add.reduce(u, where=u)),
        (TypeError, lambda u, n: np.argmax(u, out=np.zeros(()))),
        (TypeError, lambda u, n: np.std(u, out=np.zeros((), int))),
        (TypeError, lambda u, n: np.take(u, [0], out=np.zeros(1))),
        (TypeError, lambda u, n: np.matmul(u / 2, u, dtype=int)),
        (TypeError, lambda u, n: np.concatenate([u], out=u, dtype="u1")),
        (TypeError, lambda u, n: np.gradient(u > 0)),
        (TypeError, lambda u, n: np.arange(n, dtype=bool)),
        (ZeroDivisionError, lambda u, n: np.fft.fftfreq(4, n - 300)),
    ],
)
def test_numpys_errors_are_raised(error, function):
    for run in (function, fs.jit(function, on="reference")):
        with pytest.raises(error):
            run(BYTES.copy(), 300)


def test_a_range_whose_bounds_wrap_is_refused():
    between = lambda u, i, j: np.arange(u[i], u[j])
    agree(between, [BYTES, 0, 2], [BYTES, 0, 0])
    agree(lambda u: np.arange(u.view("i1")[0], -1, -1), [BYTES])
    for function in (lambda u: between(u, 2, 0), lambda u: np.arange(u[0], 0, -1)):
        with pytest.raises(fs.Unsupported, match="wrap round in uint8"):
            fs.jit(function, on="reference")(BYTES)


def test_values_that_numpy_may_overwrite_as_it_reads_them_are_refused():
    def assign(a, row):
        a[0][a[0] > 0] = a[row, :3]
        return 0

    agree(assign, [GRID, 1])
    for function in (lambda a: assign(a, 0), lambda a: np.fill_diagonal(a, a[::-1, 0])):
        with pytest.raises(fs.Unsupported, match="may overwrite"):
            fs.jit(function, on="reference")(GRID.copy())


def test_an_unsigned_diagonal_does_not_wrap():
    found = fs.jit(lambda k: np.triu_indices(3, k), on="reference")(np.uint8(0))
    assert_alike(found, np.triu_indices(3))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, n: a.sort(None),
        lambda a, n: np.sort(a, kind="stable", stable=True),
        lambda a, n: np.partition(a, PICKS),
        lambda a, n: np.lexsort((a[:1], a[:1].T)),
        lambda a, n: np.split(a, 2.5, 1),
        lambda a, n: np.quantile(a, a[None] * 0),
        lambda a, n: np.histogram_bin_edges(a, weights=a.T),
        lambda a, n: np.average(a, weights=a.T),
        lambda a, n: np.average(a[:n], 1),
        lambda a, n: np.gradient(a[0], n, edge_order=2),
        lambda a, n: np.add.at(a[0], [0, 1, 2, 3], a[1:2]),
        lambda a, n: np.unravel_index([n], ()),
        lambda a, n: np.kaiser(2, a[0, :2]),
        lambda a, n: np.mgrid[3:n, 0:2],
        lambda a, n: np.pad(a, 1, "edge", constant_values=None),
        lambda a, n: a[0].__setitem__(slice(2), [[n, 1]]),
    ],
)
def test_shapes_and_values_that_numpy_rejects_raise_its_error(function):
    with pytest.raises((TypeError, ValueError, ZeroDivisionError)), np.errstate(all="ignore"):
        function(GRID.copy(), 0)
    exactly(function, GRID, 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, n: np.insert(a, n, a[None, :1], 0),
        lambda a, n: np.pad(a, 1, constant_values=None),
        lambda a, n: (type(np.trim_zeros([n, 1])).__name__, type(np.diff([n, 1], 0)).__name__),
        lambda a, n: np.fft.fftn(a, axes=()) is a,
    ],
)
def test_odd_arguments_that_numpy_takes(function):
    exactly(function, GRID, 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, n: np.searchsorted(a[0], 1, sorter=np.arange(n - 4, n)),
        lambda a, n: np.dot(a, a[0], out=a[:, 0]),
        lambda a, n: np.partition(a[0, :n], 0),
        lambda a, n: np.tri(n - 1),
        lambda a, n: np.pad(a[:n], n, "mean"),
        lambda a, n: np.linspace(a[0], 1, n + 1, retstep=True),
    ],
)
def test_what_numpy_treats_apart_at_run_time_is_refused(function):
    with pytest.raises(fs.Unsupported):
        fs.jit(function, on="reference")(GRID.copy(), 0)
