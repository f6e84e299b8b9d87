"""The part of `fs.linalg` that calls LAPACK, against NumPy's, which dispatches to it."""

import numpy as np
import pytest

import fissile as fs
from support.likeness import like_numpy, reals, refuses

la = np.linalg
types = pytest.mark.parametrize("dtype", [np.int16, np.float32, np.complex128])


def definite(*shape, dtype=np.float64):
    a = reals(*shape, shape[-1], dtype=dtype)
    return a @ a.conj().mT + 50 * np.eye(shape[-1], dtype=dtype)


@pytest.mark.any_width
def test_factorisations_between_kernels_and_in_a_loop(on):
    def inverse_iteration(a, steps):
        v = a[0] + 1
        for _ in range(steps):
            v = la.solve(a * 2, v)
            v = v / la.norm(v)
        return v, la.det(a), la.eigh(a).eigenvalues[::-1]

    like_numpy(inverse_iteration, (definite(4), 3), (definite(6), 2), on=on)


@types
def test_square_matrices(dtype):
    def factors(a, b):
        spectra = *la.eigh(a), la.eigvalsh(a, "U"), *la.slogdet(a), la.det(a)
        solved = la.solve(a, b), la.solve(a, b[:, 0]), la.inv(a), la.matrix_power(a, -2)
        return *spectra, *solved, la.cholesky(a), la.cholesky(a, upper=True)

    like_numpy(factors, *[(definite(*s, dtype=dtype), reals(s[-1], 2)) for s in [(3,), (2, 4)]])


@types
def test_matrices_of_any_shape(dtype):
    def factors(a):
        qr = *la.qr(a), *la.qr(a, "complete"), la.qr(a, mode="r")
        svd = *la.svd(a), *la.svd(a, full_matrices=False), la.svdvals(a)
        norms = [la.matrix_norm(a, ord=order, keepdims=order == 2) for order in (2, -2, "nuc")]
        return *qr, *svd, *norms, la.pinv(a), la.matrix_rank(a)

    like_numpy(factors, *[(reals(*s, dtype=dtype),) for s in [(5, 3), (2, 2, 4)]])


def test_ranks_tolerances_and_least_squares():
    def fitted(a, b, rtol):
        ranks = la.matrix_rank(a), la.matrix_rank(a, rtol=rtol), la.matrix_rank(a, 0.5)
        return *ranks, la.pinv(a, rtol=rtol), *la.lstsq(a, b), *la.lstsq(a, b[:, 0], rtol)

    nearly = np.diag([4, 1, 1e-3, 0])
    like_numpy(fitted, (nearly, reals(4, 2), 0.01), (reals(6, 3), reals(6, 1), 1e-9))
    like_numpy(lambda x: la.norm(x, 2, (2, 0), True), (reals(2, 3, 4),))
    like_numpy(lambda a, n: la.matrix_power(a, n), *[(definite(3), n) for n in (-3, 0, 2)])


def test_explain_names_lapack():
    shown = fs.explain(fs.jit(lambda a: fs.linalg.inv(a + 1), on="cpu"), np.eye(2))
    assert "function=LAPACK through numpy.linalg.inv)" in str(shown)


@pytest.mark.parametrize("on", ["reference", "cpu"], indirect=True)
def test_a_failure_has_the_users_line(on):
    refuses(la.LinAlgError, "inv: Singular matrix", lambda a: la.inv(a), np.ones((2, 2)), on=on)
    refuses(la.LinAlgError, "square, not 2 by 3", lambda a: la.inv(a), np.ones((2, 3)), on=on)


def test_mistakes():
    a = np.eye(2)
    refuses(la.LinAlgError, "at least 2 axes", lambda a: la.det(a[0]), a)
    refuses(la.LinAlgError, "not positive definite", lambda a: la.cholesky(-a), a)
    refuses(ValueError, "right side has 1", lambda a: la.solve(a, a[0, :1]), a)
    refuses(TypeError, "float16", lambda a: la.qr(a), np.float16(a))
    refuses(ValueError, "`mode`", lambda a: la.qr(a, "sideways"), a)
    refuses(fs.Unsupported, "stack", lambda a: fs.generate(2, lambda i: la.svdvals(a * i)[0]), a)
