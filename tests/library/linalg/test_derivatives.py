"""The derivatives of the factorisations, against differences."""

import numpy as np
import pytest

import fissile as fs
from support.differences import check_derivatives, normal

la = np.linalg


def positive(a):
    return a @ a.conj().mT + 1


def spectral(a):
    values, vectors = la.eigh(positive(a))
    return values, abs(vectors) ** 2, (vectors * values[..., None, :] ** 2) @ vectors.conj().mT


def singular(a):
    u, s, vh = la.svd(a, full_matrices=False)
    return s, abs(u) ** 2, abs(vh) ** 2, u @ vh


CASES = {
    "solve": (la.solve, (2, 3, 3), (3,)),
    "solve-stretched": (la.solve, (1, 3, 3), (2, 3, 2)),
    "inv": (la.inv, (2, 3, 3)),
    "det": (la.det, (2, 3, 3)),
    "slogdet": (la.slogdet, (3, 3)),
    "cholesky": (
        lambda a: (la.cholesky(positive(a)), la.cholesky(positive(a), upper=True)),
        (3, 4),
    ),
    "eigh": (spectral, (2, 3, 3)),
    "eigvalsh": (lambda a: la.eigvalsh(positive(a)), (3, 3)),
    "qr-tall": (la.qr, (4, 3)),
    "qr-wide": (la.qr, (2, 4)),
    "svd-tall": (singular, (4, 3)),
    "svd-wide": (singular, (2, 4)),
    "norms": (lambda a: (la.norm(a, 2), la.norm(a, "nuc"), la.norm(a)), (4, 3)),
    "pinv": (la.pinv, (4, 2)),
    "lstsq": (lambda a, b: la.lstsq(a, b)[:2], (5, 2), (5,)),
    "matrix_power": (lambda a: la.matrix_power(a, -2), (3, 3)),
}


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("name", CASES)
def test_against_differences(name, dtype):
    f, *shapes = CASES[name]
    order = 2 if dtype is float and name in ("solve", "inv", "slogdet", "eigvalsh") else 1
    check_derivatives(f, *[normal(s, k + 3, dtype) for k, s in enumerate(shapes)], order=order)


def test_a_singular_matrix_has_a_determinant_with_a_gradient():
    gradient = fs.jit(fs.grad(la.det), on="reference")
    np.testing.assert_allclose(gradient(np.array([[1.0, 2], [2, 4]])), [[4, -2], [-2, 1]])


def test_repeated_eigenvalues_have_a_gradient():
    gradient = fs.jit(fs.grad(lambda a: (la.eigvalsh(a) ** 2).sum()), on="reference")
    np.testing.assert_allclose(gradient(np.eye(3)), 2 * np.eye(3))


def test_the_gradients_for_a_hermitian_matrix_are_those_of_jax():
    jax = pytest.importorskip("jax")
    a, weights = positive(normal((3, 4))), normal((3, 3), 1)

    def f(a, xp=np):
        return (xp.linalg.cholesky(a) * weights).sum() + (xp.linalg.eigh(a)[1] ** 2 * weights).sum()

    with jax.enable_x64():
        expected = jax.jit(jax.grad(lambda a: f(a, jax.numpy)))(a)
    np.testing.assert_allclose(fs.jit(fs.grad(f), on="reference")(a), expected, rtol=1e-9)


def test_a_factor_that_is_not_unique_is_refused():
    gradient = fs.jit(fs.grad(lambda a: la.svd(a).U.sum()), on="reference")
    with pytest.raises(fs.Unsupported, match="full_matrices=False"):
        gradient(normal((4, 2)))
