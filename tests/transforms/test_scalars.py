"""The derivative of each primitive, and JAX's conventions where there is none."""

import numpy as np
import pytest

import fissile as fs
from fissile.ir.prims import PRIMITIVES
from fissile.language.elementwise import apply
from support.differences import check_derivatives, normal

#: Their derivatives move or pick values.
STRUCTURAL = {"select", "cast", "real", "imag", "complex"}
#: Only passes make these, or they give integers.
NEVER_ACTIVE = {"rough_rsqrt", "convert", "bitcast"}
INEXACT = {
    op: row
    for op, row in PRIMITIVES.items()
    if set(row.kinds) & set("fc") and row.result != "bool" and op not in STRUCTURAL | NEVER_ACTIVE
}


@pytest.mark.parametrize(
    ("op", "kind"),
    [(op, kind) for op, row in INEXACT.items() for kind in "fc" if kind in row.kinds],
)
def test_each_primitive_to_second_order(op, kind):
    row = INEXACT[op]
    assert row.derivative
    args = [normal(4, seed, float if kind == "f" else complex) for seed in range(row.arity)]
    if (kind == "f" and op in ("sqrt", "power", "arccosh")) or op.startswith("log"):
        args[0] = args[0] + 3
    elif op in ("arcsin", "arccos", "arctanh"):
        args[0] = args[0] / 3
    f = lambda *xs: fs.Acc(apply(op, *[x.node for x in xs]))
    check_derivatives(f, *args, order=2)


KINKS = {
    "abs": lambda xp, x: xp.abs(x),
    "maximum": lambda xp, x: xp.maximum(x, 0.0) + 3 * xp.minimum(x, x[::-1]),
    "clip": lambda xp, x: xp.clip(x, 0.0, 2.0),
    "max": lambda xp, x: xp.max(x) + 2 * xp.min(x * x),
    "prod": lambda xp, x: xp.prod(x) + xp.prod(x[1:]),
    "power": lambda xp, x: x**3.0 + xp.abs(x) ** 2.5 + 0.0 ** (x * x + 2),
    "hypot": lambda xp, x: xp.hypot(x, x + 1),
    "logaddexp": lambda xp, x: xp.logaddexp(0.0, x) + xp.logaddexp2(x, x[::-1]),
    "steps": lambda xp, x: (xp.sign(x) + xp.floor(x) + xp.round(x)) * x,
    "sort": lambda xp, x: xp.sort(x) ** 2 * xp.arange(5.0),
    "complex": lambda xp, x: xp.abs(xp.exp(1j * x) * x + 1) + xp.imag(xp.sqrt(x + 2j)),
}


@pytest.mark.parametrize("name", KINKS)
def test_kinks_and_ties_are_as_in_jax(name):
    jax = pytest.importorskip("jax")
    x = np.array([0.0, 2.0, -1.0, 2.0, 0.0])
    ours, theirs = (lambda x, xp=xp: KINKS[name](xp, x).sum() for xp in (np, jax.numpy))
    both = fs.jit(lambda x: (fs.grad(ours)(x), fs.hessian(ours)(x)), on="reference")
    with jax.enable_x64():
        expected = jax.jit(lambda x: (jax.grad(theirs)(x), jax.hessian(theirs)(x)))(x)
    for got, wanted in zip(both(x), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-12, atol=1e-12)


def test_a_complex_argument_has_the_gradient_that_jax_gives():
    gradient = fs.jit(fs.grad(lambda z: abs(z) ** 2), on="reference")
    assert gradient(3 + 4j) == pytest.approx(6 - 8j)


def unused_root(x):
    y = np.sqrt(x)
    return y.sum() if x.min() > 0 else x.sum()


def overwritten(x):
    y = np.log(x)
    y[0] = y[1] = 0
    return y.sum()


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: np.where(x > 0, np.sqrt(x) * np.log(x), 3 * x).sum(), [3, 3, 1]),
        (lambda x: fs.map(lambda v: np.sqrt(v) if v > 0 else 0.0, x).sum(), [0, 0, 0.5]),
        (lambda x: np.log(x)[x > 0].sum(), [0, 0, 1]),
        (unused_root, [1, 1, 1]),
        (overwritten, [0, 0, 1]),
    ],
)
def test_what_is_not_chosen_gives_nothing(f, expected):
    gradient = fs.jit(fs.grad(f), on="reference")
    np.testing.assert_array_equal(gradient(np.array([-1.0, 0.0, 1.0])), expected)


def test_a_given_rule_that_is_not_chosen_gives_nothing():
    f = lambda x: np.where(x > 0, fs.special.gammaln(x), 0).sum()
    found = fs.jit(fs.grad(f), on="reference")(np.array([-1.0, 0.0, 1.0]))
    np.testing.assert_allclose(found, [0, 0, -np.euler_gamma])


def test_a_row_of_nans_that_is_masked_leaves_a_product_alone():
    x, w = normal((4, 3)), normal((3, 2))
    x[1] = np.nan
    loss = lambda w, x: np.where(np.isnan(x[:, :1]), 0, x @ w).sum()
    expected = np.nansum(x, 0)[:, None] * np.ones(2)
    np.testing.assert_allclose(fs.jit(fs.grad(loss), on="reference")(w, x), expected)


def test_a_mask_hides_no_curvature_where_the_gradient_is_zero():
    f = lambda x: (np.where(x > 0, np.log(x), 0) ** 2).sum()
    hessian = fs.jit(fs.hessian(f), on="reference")(np.array([-1.0, 1.0]))
    np.testing.assert_array_equal(hessian, [[0, 0], [0, 2]])
