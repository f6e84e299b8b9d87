"""NumPy's functions and index tricks that have no name in fissile's own namespace."""

import numpy as np
import pytest

import fissile as fs
from support.like_numpy import assert_alike, like_numpy
from support.likeness import exactly
from support.traced import call

M = np.array([[3.5, -1.5, 4, 1], [5, -np.inf, 2, 6], [5, 3, np.inf, -8.25]])
K = np.array([2, 0, 2, 1])


def with_diagonal(m, values):
    m = m.copy()
    np.fill_diagonal(m, values)
    return m


@pytest.mark.parametrize(
    "function",
    [
        lambda m, k: (np.fix(m), np.isposinf(m), np.isneginf(m), np.isreal(k * 1j)),
        lambda m, k: (np.iscomplex(k * 1j), np.iscomplexobj(m), np.isrealobj(m)),
        lambda m, k: (*np.triu_indices(len(k), 1), *np.tril_indices(len(m), -1, len(k))),
        lambda m, k: (with_diagonal(m, 7), with_diagonal(m.T, k[:2])),
        lambda m, k: m[np.ix_(k, k > 0)],
        lambda m, k: (np.compress(k > 1, m, 1), np.compress(k, m), np.extract(m > 2, m)),
        lambda m, k: (np.delete(m, k, 1), np.delete(m, -1), np.delete(m, slice(1, None), 0)),
        lambda m, k: np.delete(m, [3]),
        lambda m, k: np.delete(m, len(k), 0),
        lambda m, k: (np.insert(k, -1, 9.5), np.insert(m, k[3], 0, 1), np.insert(m, 3, k, 0)),
        lambda m, k: (np.insert(m, 1, k[:3], 1), np.insert(m, 2, k)),
        lambda m, k: np.insert(k, 5, 0),
        lambda m, k: (np.partition(m, 2)[:, 2], np.argpartition(m, -1, None)[-1]),
        lambda m, k: np.partition(k, 4),
        lambda m, k: np.lexsort((m[0], k)),
        lambda m, k: (np.union1d(k, m), np.intersect1d(k, m), np.setdiff1d(m, k)),
        lambda m, k: np.logspace(0, k[0], 3, base=2),
        lambda m, k: np.fromfunction(lambda i, j: i * 10 + j, m.shape, dtype=int),
        lambda m, k: np.apply_along_axis(lambda row, n: row[:2] * n, 0, m, 3),
        lambda m, k: np.apply_along_axis(np.max, 1, m),
        lambda m, k: np.ogrid[-1 : 1 : len(m) * 1j, : len(k)],
        lambda m, k: (np.hstack(m), np.vstack(m), np.column_stack(m), np.vstack(k), np.hstack(k)),
        lambda m, k: k.astype(np.float32) / np.sqrt(len(k)),
    ],
)
def test_it_agrees_with_numpy(function):
    like_numpy(lambda xp, m, k: function(m, k), M, K)


@pytest.mark.parametrize(
    "function",
    [
        lambda m, k: (np.asanyarray(m), np.asfortranarray(m), np.ascontiguousarray(k[0], float)),
        lambda m, k: (np.tri(*m.shape, k[3], int), *np.diag_indices(len(m))),
        lambda m, k: np.vectorize(lambda a, b: a if a > b else -a)(m, k),
        lambda m, k: np.vectorize(lambda a: a + 1)((m[0, 0], k[0])),
        lambda m, k: isinstance(np.vectorize(lambda a: a + 1)(k[0]), np.ndarray),
        lambda m, k: (np.mgrid[: len(m), 1 : k[0] : 3j], np.mgrid[1 : len(k)]),
        lambda m, k: (np.r_[0, k, 1 : len(m)], np.r_[m, m], np.r_[k, 0.5], np.c_[m.T, k]),
        lambda m, k: (np.maximum.reduce([m[0], k, m[1]]), np.abs([k[0], -k[3]])),
    ],
)
def test_what_numpy_does_not_dispatch_agrees_under_jit(function):
    assert_alike(call(function, M, K), function(M, K))


def test_the_parts_of_a_complex_array_follow_it_and_can_be_set():
    def parts(xp, k):
        z = xp.zeros(k.shape, complex)
        real = z.real
        z.real, z.imag = k, 2
        k = k.copy()
        k.real[0] = 7
        return z, real, k

    like_numpy(parts, K)
    with pytest.raises(ValueError, match="read-only"):
        fs.use(K).imag[0] = 1


def test_numpys_own_python_code_is_named_where_it_needs_a_known_value():
    with pytest.raises(fs.Unsupported, match="binary_repr") as caught:
        fs.map(lambda k: np.binary_repr(k), K)
    assert __file__ in str(caught.value)


def test_a_function_that_writes_to_its_row_is_refused():
    lowest = fs.jit(lambda m: np.apply_along_axis(lambda row: row.sort() or row[0], 0, m))
    with pytest.raises(fs.Unsupported, match="cannot assign"):
        lowest(np.eye(2))


def test_a_function_that_numpy_applies_inverts_pythons_bool_as_an_integer():
    exactly(lambda m: np.vectorize(lambda x: ~x, [int])(m > 2), M)
    exactly(lambda m: np.apply_along_axis(lambda row: ~(row[0].item() > 2), 0, m), M)
