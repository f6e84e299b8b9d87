"""`fs.linalg`, and the products and diagonals that NumPy has in its main namespace."""

import itertools

import numpy as np
import pytest

import fissile as fs
from support.agreement import sample
from support.likeness import exactly, like_numpy, reals, refuses

types = pytest.mark.parametrize("dtype", [np.int16, np.float32, np.complex128])


@types
def test_products_of_each_pair_of_ranks(dtype):
    def products(a, b):
        return np.dot(a, b), np.inner(a, b), np.outer(a, b), np.kron(a, b), np.vdot(a, a + 1)

    shapes = itertools.product([(), (3,), (2, 3), (2, 1, 3)], [(), (3,), (3, 3), (2, 3, 3)])
    like_numpy(products, *[(reals(*a, dtype=dtype), reals(*b, dtype=dtype)) for a, b in shapes])


@types
def test_cross(dtype):
    def crossed(a, b):
        moved = np.cross(a.T, b, axisa=0, axisc=0), np.linalg.cross(a.T, a.T[::-1], axis=0)
        return np.cross(a, b), np.cross(b, a[0]), *moved, np.linalg.outer(b, a[0])

    like_numpy(crossed, (reals(4, 3, dtype=dtype), reals(3, dtype=dtype)))


@types
def test_diagonals(dtype):
    def diagonals(a, k):
        read = np.diagonal(a, k), np.diagonal(a, k, 2, 0), np.linalg.diagonal(a, offset=k)
        sums = np.trace(a, k), np.linalg.trace(a, offset=k), a.trace(), a.diagonal(1)
        return *read, *sums, np.diag(a[0], k), np.diag(a[0, 0], k), np.diag(a[0, 0, :0], k)

    like_numpy(diagonals, *[(reals(2, 3, 4, dtype=dtype), k) for k in (-5, -1, 0, 2, 4)])


def test_identity():
    got = fs.jit(lambda n: (fs.identity(n), fs.identity(2, bool)), on="reference")(3)
    np.testing.assert_array_equal(got[0], np.identity(3), strict=True)
    np.testing.assert_array_equal(got[1], np.identity(2, bool), strict=True)


@types
@pytest.mark.parametrize("keepdims", [False, True])
def test_norms(dtype, keepdims):
    def norms(x):
        la, keep, ends = np.linalg, {"keepdims": keepdims}, (1, -1, np.inf, -np.inf)
        vectors = [la.norm(x, order, 1, **keep) for order in (None, 0, 2, 3, 0.5, *ends)]
        matrices = [la.norm(x, order, (2, 0), **keep) for order in (None, "fro", *ends)]
        whole = [la.norm(x, **keep), la.norm(x[0], 1, **keep), la.norm(x[0, 0], 1, **keep)]
        standard = [la.vector_norm(x, axis=(0, 2), ord=1, **keep), la.matrix_norm(x, **keep)]
        return vectors + matrices + whole + standard

    like_numpy(norms, (reals(2, 3, 4, dtype=dtype),))


def test_the_norm_of_halves_does_not_overflow_early():
    assert fs.run(fs.linalg.norm(np.float16([300, 400])), on="reference") == 500


def test_matrix_powers():
    def powers(a, n):
        return [np.linalg.matrix_power(a, k) for k in (n, 0, 1, 6)]

    like_numpy(powers, *[(sample((2, 3, 3), np.int64), n) for n in (0, 1, 2, 5, 12)])
    like_numpy(lambda a, n: np.linalg.matrix_power(a, n), (np.diag([np.inf, 1]), 1))


def test_mistakes():
    a, la = sample((2, 3)), np.linalg
    refuses(ValueError, "not an order", lambda a: la.norm(a, 3), a)
    refuses(ValueError, "not an order", lambda a: la.norm(a[0], "fro"), a)
    refuses(ValueError, "not 2 by 3", lambda a: la.matrix_power(a, 2), a)
    refuses(
        fs.Unsupported, "inverse", lambda a, n: la.matrix_power(a[:, 1:] > 0, n), a, np.array(-1)
    )
    refuses(fs.Unsupported, "vectors of 2 items", lambda a: np.cross(a.T, a.T), a)
    refuses(ValueError, "two axes", lambda a: np.trace(a[0]), a)
    refuses(ValueError, "", lambda a: np.dot(a, a), a)
    refuses(ValueError, "", lambda a: np.dot(a[0], a[0, :1]), a)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_first_power_is_the_matrix_itself_also_in_a_loop(on, count):
    def marked(a, count):
        for k in range(count):
            np.linalg.matrix_power(a, k)[0] += 1
        return a

    exactly(marked, sample((3, 3), np.int64), count, on=on)
