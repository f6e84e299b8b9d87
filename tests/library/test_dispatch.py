import numpy as np
import pytest

import fissile as fs
from fissile.language.notation import METHODS, NUMPY
from support.like_numpy import like_numpy
from support.likeness import exactly
from support.traced import call, same, value

X = np.arange(6.0).reshape(2, 3)


def test_each_export_answers_numpys_function_of_its_name():
    for name in fs.library.__all__:
        ours, theirs = getattr(fs, name), getattr(np, name, None)
        if callable(theirs) and theirs is not ours and name != "where":  # it takes no records
            assert NUMPY[theirs] is ours, name


def test_each_method_has_a_meaning():
    for cls in (fs.Acc, fs.Exp, fs.Array):
        for name in dir(cls):
            member = getattr(cls, name)
            if getattr(getattr(member, "__code__", None), "co_freevars", ()) == ("name",):
                assert member.__closure__[0].cell_contents in METHODS, name


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sum(a=x, axis=0),
        lambda x: np.take(a=x, indices=[1], axis=1),
        lambda x: np.concatenate((X, x), axis=1),
        lambda x: np.where(X > 2, x, 0),
        lambda x: np.zeros(2, like=x),
        lambda x: np.array([x, x], ndmin=4, like=x),
        lambda x: X.T @ x,
        lambda x: np.divmod(x, 2),
        lambda x: (np.shape(x), np.ndim(x), np.size(x), np.size(x, 1), x.nbytes, x.itemsize),
        lambda x: x.astype(np.result_type(x, 1j)),
        lambda x: x[0, 1:2].item() * np.float32(2),
        lambda x: x.item(),
    ],
)
def test_numpys_own_functions_are_traced(function):
    like_numpy(lambda xp, x: function(x), X)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (np.array2string, "numpy.array2string"),
        (np.isnat, "isnat"),
        (lambda x: np.sort(x, order="age"), "numpy.sort"),
    ],
)
def test_what_we_lack_is_named_at_the_users_line(function, name):
    with pytest.raises(fs.Unsupported, match=rf"(?s){name}.*\.py:\d+"):
        fs.generate(1, lambda i: function(fs.use(X)))


def test_what_we_lack_is_numpys_own_under_jit():
    compiled = fs.jit(lambda x: np.nansum(x, where=x > 1) + np.subtract.reduce(x), on="reference")
    same(compiled(X), np.nansum(X, where=X > 1) + np.subtract.reduce(X))


def test_numpy_reads_a_computed_array_unless_it_is_being_traced():
    computed = fs.array(X)
    same(np.cumsum(computed), np.cumsum(X))
    same(value(np.concatenate([computed, fs.use(X)])), np.concatenate([X, X]))
    assert call(lambda: isinstance(np.cumsum(computed), fs.Acc))
    assert fs.jit(lambda: np.array2string(computed), on="reference")() == np.array2string(X)


def test_fill():
    def filled(xp, x):
        x = x.copy()
        x[0].fill(7)
        return x

    like_numpy(filled, X)


def test_a_view_of_the_bits_follows_writes():
    def bits(xp, x):
        x = x.copy()
        seen = x.view(xp.int64)
        x[0] = -0.0
        return seen, seen[1, 1:], x[1, 2].view(xp.uint64), x.view()

    like_numpy(bits, X)


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x, n: x[0] * [n, 1, x[1, 1]],
        lambda xp, x, n: x[0] == (0, 1, n),
        lambda xp, x, n: xp.add.reduce([x, x]),
        lambda xp, x, n: xp.real([x[0], x[1]]),
        lambda xp, x, n: xp.transpose([[x[0], x[1]]]),
        lambda xp, x, n: x.transpose(np.argsort([1, 0])),
        lambda xp, x, n: xp.transpose(x, range(2)),
        lambda xp, x, n: xp.rot90(x, 1, np.array([1, 0])),
        lambda xp, x, n: xp.tensordot(x, x, np.array([[0], [0]])),
        lambda xp, x, n: xp.broadcast_to(x, range(1, 4)),
        lambda xp, x, n: xp.zeros(xp.asarray([n, x.shape[1]])),
        lambda xp, x, n: xp.repeat(x[0, :0], []),
        lambda xp, x, n: xp.take(x, range(0)),
    ],
)
def test_any_sequence_serves_for_an_array_a_shape_or_axes(function):
    like_numpy(function, X, 2)


def test_a_collective_operation_takes_run_time_indices_in_a_list():
    same(call(lambda x, n: fs.gather(x, [n, 0]), X[1], 2), X[1, [2, 0]])
    same(call(lambda x, n: fs.scatter(x, [n], [9]), X[1], 2), np.array([3.0, 4, 9]))
    same(call(lambda x, n: fs.fold_segments(fs.add, 0, x, [0, n, 3]), X[1], 2), np.array([7.0, 5]))


def test_an_empty_list_holds_integers_where_those_are_needed():
    same(call(lambda n: np.bincount([], minlength=n), 2), np.zeros(2, np.int64))
    same(call(lambda n: np.ix_([], [n])[0], 2), np.zeros((0, 1), np.int64))


@pytest.mark.parametrize("name", ["logaddexp", "logaddexp2"])
def test_a_sum_of_exponentials_reduces_and_accumulates(name):
    def totals(xp, x):
        ufunc = getattr(xp, name)
        return ufunc.reduce(x, 1), ufunc.reduce(x[:0]), ufunc.accumulate(x, 1)

    like_numpy(totals, np.array([[1000, 999, -np.inf], [-np.inf, -np.inf, 0.5]]), close=True)


def test_the_rank_of_a_vector_says_whether_it_is_zero():
    like_numpy(lambda xp, x: [xp.linalg.matrix_rank(v) for v in (x[0], x[0, :1])], X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: np.mean(x, [0]),
        lambda x, k: np.sum(x, keepdims=None),
        lambda x, k: np.clip(x, 0),
        lambda x, k: np.expand_dims(x),
        lambda x, k: np.repeat(x[0], k.astype(np.uint64)),
        lambda x, k: np.bitwise_or.at(k, [0], np.uint64(1)),
        lambda x, k: np.cov(k, dtype=int),
        lambda x, k: np.nan_to_num(x, nan=1j),
        lambda x, k: np.diff(x, prepend=None),
        lambda x, k: np.take(x, x),
        lambda x, k: np.triu(x[0, 0]),
        lambda x, k: np.add.accumulate(x, None),
        lambda x, k: np.copyto(k, x[0]),
        lambda x, k: np.add(x[0], 1, out=k),
        lambda x, k: np.sign(k > 0),
        lambda x, k: k.__iadd__(0.5),
    ],
)
def test_arguments_that_numpy_rejects_raise_its_error(function):
    with pytest.raises((TypeError, ValueError)):
        function(X, np.arange(3))
    exactly(function, X, np.arange(3))


def test_valid_arguments_of_any_size_are_compiled():
    def varied(x):
        return np.tile(x, (2**20, 2**20)).shape[0], np.average(x[0], weights=[1, 2, 3])

    assert not fs.explain(fs.jit(varied, on="cpu"), X).host_calls


@pytest.mark.parametrize(
    "function",
    [
        lambda x, p: (np.squeeze(p), np.reshape(p, ()), np.transpose(p), np.squeeze(x[0, 0])),
        lambda x, p: (np.expand_dims(x[0, 0], ()), np.linalg.tensordot(x, x)),
        lambda x, p: (np.sqrt(p, out=...), np.add.reduce(x[0], out=...)),
        lambda x, p: np.unique(x[0, 0, ...], return_inverse=True),
        lambda x, p: np.nan_to_num(x[0, 0, ...], copy=False),
    ],
)
def test_a_result_without_axes_is_an_array_where_numpys_is(function):
    exactly(function, X, 0.25)


@pytest.mark.parametrize(
    "function",
    [
        lambda u, n: np.union1d(u, n - 299),
        lambda u, n: np.concatenate([u, n], None, dtype=int),
        lambda u, n: np.linalg.matrix_rank(u) * u,
        lambda u, n: (np.round(n > 0), u.any().conj()),
        lambda u, n: (np.less(u, n, dtype=bool), np.less(u, -n, casting="safe")),
        lambda u, n: np.clip(n, 0, 2**70),
    ],
)
def test_pythons_numbers_are_typed_as_numpy_types_them(function):
    exactly(function, np.uint8([4, 0, 200]), 300)
