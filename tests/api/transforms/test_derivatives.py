"""`grad` and its kin, as users call them."""

from typing import NamedTuple

import numpy as np
import pytest

import fissile as fs
from support.differences import normal

X, Y = normal(4), normal(4, 1)


@pytest.fixture(autouse=True)
def _interpreted(monkeypatch):
    monkeypatch.setenv("FISSILE_DEVICE", "reference")


def close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-12, atol=1e-12)


def cubes(x):
    return (x**3).sum()


class Layer(NamedTuple):
    w: np.ndarray
    b: float


def test_a_gradient_has_the_nest_and_the_types_of_its_argument():
    f = lambda p, scale: (p["layer"].w * scale + p["layer"].b).sum()
    p = {"layer": Layer(X.astype(np.float32), 2.0), "unused": [Y]}
    found = fs.grad(f)(p, scale=3)
    assert found["layer"].w.dtype == np.float32
    close(found["layer"].w, [3] * 4)
    close(found["layer"].b, 4)
    close(found["unused"][0], np.zeros(4))


def test_several_arguments_and_auxiliary_data():
    f = lambda x, n, y: ((x * y).sum() * n, {"total": x.sum()})
    (value, aux), (dy, dx) = fs.value_and_grad(f, (2, 0), has_aux=True)(X, 2, Y)
    close([value, aux["total"]], [2 * X @ Y, X.sum()])
    close([dx, dy], [2 * Y, 2 * X])
    close(fs.grad(f, -1, has_aux=True)(X, 2, Y)[0], 2 * X)


def test_an_argument_is_told_from_the_same_value_elsewhere():
    close(fs.jit(lambda x: fs.grad(lambda y: (x * y).sum())(x))(X), X)
    close(fs.grad(lambda x: x * fs.grad(lambda y: x + y)(1.0))(1.0), 1)
    close(fs.grad(fs.grad(fs.grad(np.sin)))(0.5), -np.cos(0.5))


def test_a_gradient_inside_a_loop_and_inside_an_element():
    @fs.jit
    def descend(x, steps):
        for _ in range(steps):
            x = x - 0.25 * fs.grad(lambda v: (v * v).sum())(x)
        return x, fs.map(fs.grad(np.tanh), x)

    x, slopes = descend(X, 3)
    close([x, slopes], [X / 8, 1 / np.cosh(X / 8) ** 2])


def test_arguments_are_left_as_the_plain_call_leaves_them():
    def f(x, scratch):
        x *= 2
        scratch[:] = x * x
        return scratch.sum()

    x, scratch = X.copy(), np.zeros(4)
    close(fs.grad(f)(x, scratch), 8 * X)
    close([x, scratch], [2 * X, 4 * X * X])
    with pytest.raises(fs.Unsupported, match="may overlap"):
        fs.jit(lambda x: fs.grad(f)(x, x))(x)


def test_a_pullback_keeps_what_the_function_read():
    x, y = X.copy(), Y.copy()
    value, pullback, aux = fs.vjp(lambda x: ({"p": np.sin(x) * y}, x.sum()), x, has_aux=True)
    x[:] = y[:] = 0
    close([*value["p"], aux], [*np.sin(X) * Y, X.sum()])
    close(pullback({"p": X})[0], X * np.cos(X) * Y)
    close(fs.vmap(lambda row: pullback({"p": row})[0])(np.eye(4)), np.diag(np.cos(X) * Y))


def test_jvp():
    (value, place), (change, none) = fs.jvp(lambda x, s: (x * s, x.argmax()), (X, 2.0), (Y, 1.0))
    close([value, change], [2 * X, 2 * Y + X])
    assert (place, none) == (X.argmax(), None)


@pytest.mark.parametrize("rows", [2, 7])
def test_a_jacobian_has_the_axes_of_the_result_first(rows):
    a = normal((rows, 1, 2, 2))
    found = fs.jacobian(lambda x, a: np.tensordot(a, x * x))(X.reshape(2, 2), a)
    close(found, 2 * a * X.reshape(2, 2))


def test_jacobians_of_nests():
    (by_x, by_s), (_, of_s) = fs.jacobian(lambda x, s: (x * s, s * s), (0, 1))(X, 3.0)
    close(by_x, 3 * np.eye(4))
    close([*by_s, of_s], [*X, 6])


def test_hessians():
    close(fs.hessian(cubes)(X), np.diag(6 * X))
    (xx, xs), (sx, ss) = fs.hessian(lambda x, s: cubes(x) * s * s, (0, 1))(X, 2.0)
    close(xx, np.diag(24 * X))
    close([xs, sx], [12 * X * X] * 2)
    close(ss, 2 * cubes(X))


def test_stop_gradient():
    f = lambda x: (x * fs.stop_gradient({"x": x})["x"]).sum()
    close(fs.jit(f)(X), X @ X)
    close(fs.grad(f)(X), X)
    close(fs.hessian(f)(X), np.zeros((4, 4)))


@fs.custom_vjp
def softplus(x):
    return np.log(1 + np.exp(x))


softplus.defvjp(lambda x: (softplus(x), x), lambda x, g: (g / (1 + np.exp(-x)),))


def test_a_given_rule_serves_every_mode_and_order():
    assert softplus(0.0) == np.log(2)
    assert fs.grad(softplus)(1000.0) == 1
    slope = 1 / (1 + np.exp(-X))
    close(fs.jvp(softplus, (X,), (Y,))[1], slope * Y)
    close(fs.hessian(lambda x: softplus(x).sum())(X), np.diag(slope * (1 - slope)))
    close(fs.grad(lambda x: fs.map(softplus, x).sum())(X), slope)
    close(fs.grad(lambda x: fs.vmap(softplus)(x).sum())(X.reshape(2, 2)).ravel(), slope)


def test_a_rule_with_fixed_arguments_in_a_loop():
    clipped = fs.custom_vjp(lambda limit, x, y: x, nondiff_argnums=(0,))
    clipped.defvjp(
        lambda limit, x, y: (x, None), lambda limit, _, g: (np.clip(g, -limit, limit), None)
    )

    def f(x, steps):
        for step in range(steps):
            x = 10 * clipped(step + 1.0, x, x)
        return x.sum()

    close(fs.grad(f)(X, 3), np.ones(4))


def outside(x):
    return np.sin(x)


def test_outside_code_needs_a_rule():
    sine = fs.foreign(np.sin, reference=outside)
    with pytest.raises(fs.Unsupported, match=r"outside has no derivative(.|\n)*test_derivatives"):
        fs.grad(lambda x: sine(x).sum())(X)
    close(fs.grad(lambda x: (x * sine(fs.stop_gradient(x))).sum())(X), np.sin(X))
    ruled = fs.custom_vjp(sine)
    ruled.defvjp(lambda x: (sine(x), np.cos(x)), lambda slope, g: (slope * g,))
    close(fs.grad(lambda x: ruled(x).sum())(X), np.cos(X))


def closing_over(x):
    scaled = fs.custom_vjp(lambda y: x * y)
    scaled.defvjp(lambda y: (x * y, None), lambda _, g: (g,))
    return scaled(x).sum()


def with_rule(bwd):
    f = fs.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), bwd)
    return lambda x: f(x).sum()


def changing(p):
    p["x"] = 2 * p["x"]
    return p["x"].sum()


def widening(x, first):
    for _ in range(len(x)):
        first = np.sin(first * x)
    return first.sum()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fs.grad(cubes)(np.arange(3)), TypeError, "argument 0 holds int64"),
        (lambda: fs.grad(cubes)(2), TypeError, "argument 0 holds int64"),
        (lambda: fs.grad(np.sin)(X), TypeError, "scalar result, not an array of rank 1"),
        (lambda: fs.grad(lambda x: (x, x))(1.0), TypeError, "has_aux=True"),
        (lambda: fs.grad(lambda x: x * 1j)(1.0), TypeError, "not complex128"),
        (lambda: fs.grad(lambda x: x.argmax())(X), TypeError, "not int64"),
        (lambda: fs.grad(lambda x: None)(X), TypeError, "scalar result, not None"),
        (lambda: fs.grad(cubes, has_aux=True)(X), TypeError, "must return a pair"),
        (lambda: fs.grad(cubes, 1)(X), TypeError, "the call has 1 by position"),
        (lambda: fs.grad(cubes, (0, 0))(X), ValueError, "twice"),
        (lambda: fs.grad(cubes, "x"), TypeError, "`argnums` must be an integer"),
        (lambda: fs.grad(X), TypeError, "takes a function"),
        (lambda: fs.jvp(cubes, X, Y), TypeError, "must be tuples"),
        (lambda: fs.jvp(cubes, (X,), (Y[:1],)), ValueError, r"shape \(4,\), .* not \(1,\)"),
        (lambda: fs.jvp(cubes, (X,), (1.0,)), ValueError, "must have 1 axes"),
        (lambda: fs.jvp(cubes, (X,), (Y.astype("f4"),)), TypeError, "must be float64"),
        (lambda: fs.jvp(cubes, (X,), (Y, Y)), TypeError, "must have the structure"),
        (lambda: fs.vjp(np.sin, X)[1](Y[:3]), ValueError, "a cotangent must have shape"),
        (lambda: fs.jacobian(np.sin)(X + 1j), TypeError, "no single Jacobian"),
        (lambda: fs.jacobian(lambda x: x > 0)(X), TypeError, "not bool"),
        (lambda: fs.grad(fs.custom_vjp(cubes))(X), TypeError, "call its defvjp"),
        (lambda: fs.grad(with_rule(lambda _, g: g))(X), TypeError, "a tuple of 1 cotangents"),
        (lambda: fs.grad(with_rule(lambda _, g: (g[1:],)))(X), ValueError, "must have shape"),
        (lambda: fs.grad(closing_over)(X), fs.Unsupported, "make the value a differentiable"),
        (lambda: fs.grad(lambda x: x.view("i8").view("f8").sum())(X), fs.Unsupported, "bits"),
        (lambda: fs.grad(changing)({"x": X}), fs.Unsupported, "cannot change the dict"),
        (lambda: fs.grad(widening)(X, Y[:1]), fs.Unsupported, "goes from 1 to 4 items"),
        (lambda: fs.grad(lambda x: fs.generate(4, lambda i: x[i + 1]).sum())(X), IndexError, "4"),
    ],
)
def test_bad_input_is_named_at_the_users_line(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert "test_derivatives.py" in str(caught.value)


def test_a_state_that_shrinks_is_refused_before_its_cotangent_is_judged(on):
    def shrinking(a, b, steps):
        for _ in range(steps):
            a = b[: len(a)]
        return a

    def pulled(a, b, steps, seed):
        return fs.vjp(lambda a, b: shrinking(a, b, steps), a, b)[1](seed)

    jitted = fs.jit(pulled, on=on)
    with pytest.raises(fs.Unsupported, match="goes from 2 to 1 items"):
        jitted(X[:2], Y[:1], 2, X[:1])
    with pytest.raises(ValueError, match="a cotangent must have shape"):
        jitted(X[:2], Y, 2, X[:1])
    close(jitted(X[:2], Y, 2, X[:2])[1], [*X[:2], 0, 0])
