import numpy as np
import pytest

import fissile as fs
from fissile.language.notation import METHODS, NUMPY
from like_numpy import like_numpy
from traced import call, same, value

X = np.arange(6.0).reshape(2, 3)


def test_each_export_answers_numpys_function_of_its_name():
    for name in fs.library.__all__:
        ours, theirs = getattr(fs, name), getattr(np, name, None)
        if callable(theirs) and theirs is not ours:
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
        call(function, X)


def test_numpy_reads_a_computed_array_unless_it_is_being_traced():
    computed = fs.array(X)
    same(np.cumsum(computed), np.cumsum(X))
    same(value(np.concatenate([computed, fs.use(X)])), np.concatenate([X, X]))
    assert call(lambda: isinstance(np.cumsum(computed), fs.Acc))
    with pytest.raises(fs.Unsupported, match="array2string"):
        call(lambda: np.array2string(computed))


def test_fill():
    def filled(xp, x):
        x = x.copy()
        x[0].fill(7)
        return x

    like_numpy(filled, X)


def test_a_view_of_the_bits_follows_writes_and_is_read_only():
    def bits(xp, x):
        x = x.copy()
        seen = x.view(xp.int64)
        x[0] = -0.0
        return seen, seen[1, 1:], x[1, 2].view(xp.uint64), x.view()

    like_numpy(bits, X)
    with pytest.raises(ValueError, match="read-only"):
        fs.use(X).view(fs.int64)[0] = 1
    with pytest.raises(fs.Unsupported, match="own size"):
        fs.use(X).view(fs.uint8)
