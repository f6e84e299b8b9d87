"""A host call in a transformed function happens once, as in the plain call."""

import io
import queue
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.special

import fissile as fs
from fissile.transforms.reverse import checkpoints
from support.differences import normal

X = normal(3)


@pytest.fixture(autouse=True)
def _interpreted(monkeypatch):
    monkeypatch.setenv("FISSILE_DEVICE", "reference")


def quiet(x, say=lambda *_: None):
    say("start")
    for i in range(len(x)):
        x = np.sin(x * x[i])
        if x[i] > 0:
            say("positive", i)
            x[i] = x[i] ** 2
    while abs(x).sum() < 2:
        say("small")
        x = 2 * x + x * x
    return x.sum()


def loud(x):
    return quiet(x, print)


def pulled_twice(f, x):
    _, pullback = fs.vjp(f, x)
    return pullback(2.0)[0] + pullback(1.0)[0]


TRANSFORMS = {
    "grad": lambda f, x: fs.grad(f)(x),
    "jvp": lambda f, x: fs.jvp(f, (x,), (x,))[1],
    "hessian": lambda f, x: fs.hessian(f)(x),
    "vjp": pulled_twice,
    "vjp under jit": fs.jit(pulled_twice),
    "vmap": lambda f, x: fs.vmap(fs.grad(f))(x[None]),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_function_prints_once(name, capsys, monkeypatch):
    monkeypatch.setattr(checkpoints, "TAPE_BYTES", 1)
    loud(X)
    expected = capsys.readouterr().out
    assert {"positive", "small"} <= set(expected.split())
    found = TRANSFORMS[name](loud, X)
    assert capsys.readouterr().out == expected
    np.testing.assert_allclose(found, TRANSFORMS[name](quiet, X), rtol=1e-12)


def test_a_draw_before_the_loop_is_a_constant():
    def f(x, random):
        scale = random.normal()
        for _ in range(len(x)):
            x = x * scale
        return x.sum()

    draws, random = np.random.default_rng(0).normal(size=2), np.random.default_rng(0)
    gradient = fs.grad(lambda x: f(x, random))
    np.testing.assert_allclose([gradient(X)[0], gradient(X)[0]], draws**3)


def test_a_draw_that_the_way_back_needs_is_refused():
    random = np.random.default_rng(0)

    def f(x):
        for _ in range(len(x)):
            x = x * random.normal()
        return x.sum()

    with pytest.raises(fs.Unsupported, match=r"make this host call again(.|\n)*random.normal"):
        fs.grad(f)(X)


def test_a_host_call_on_the_path_is_refused():
    def f(x):
        return float(repr(float(x[0]))) * x[1]

    with pytest.raises(fs.Unsupported, match="has no derivative"):
        fs.grad(f)(X)


def test_a_value_that_goes_through_the_host_and_back_is_refused():
    waiting = queue.Queue()

    def f(x):
        for item in x:
            waiting.put(item)
        return waiting.get() * x[1]

    with pytest.raises(fs.Unsupported, match="get has no derivative"):
        fs.grad(f)(X)


def test_state_changes_once_and_carries_derivatives():
    model, losses = SimpleNamespace(weight=0.0, calls=0), []

    def f(x):
        model.calls += 1
        model.weight = 3 * x[0]
        print(x)
        loss = model.weight * x[1]
        losses.append(loss)
        return loss

    np.testing.assert_allclose(fs.grad(f)(X), [3 * X[1], 3 * X[0], 0])
    assert (model.calls, model.weight, losses) == (1, 3 * X[0], [3 * X[0] * X[1]])


@fs.custom_vjp
def airy(x):
    return scipy.special.airy(x)[0]


airy.defvjp(lambda x: (airy(x), x), lambda x, g: (g * scipy.special.airy(x)[1],))


def test_a_rule_may_call_a_pure_function_on_the_host(monkeypatch):
    def f(x):
        for _ in range(len(x)):
            x = airy(x)
        return x.sum()

    monkeypatch.setattr(checkpoints, "TAPE_BYTES", 1)
    expected = [(f(X + step) - f(X - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(fs.grad(f)(X), expected, rtol=1e-6)


def test_a_rule_with_effects_is_refused():
    noisy = fs.custom_vjp(lambda x: x)
    noisy.defvjp(lambda x: (x, None), lambda _, g: (print(g), g)[1:])
    with pytest.raises(fs.Unsupported, match="cannot have effects"):
        fs.grad(noisy)(1.0)


def test_vmap_makes_host_calls_in_the_order_of_the_batch():
    random = np.random.default_rng(0)
    noisy = fs.vmap(lambda x: x + random.normal(size=2))
    with pytest.raises(ValueError, match="the batch is empty"):
        fs.vmap(lambda x: x + random.binomial(9, 0.5, size=2))(X[:0])
    assert noisy(X[:0]).shape == (0, 2)
    np.testing.assert_allclose(noisy(X), X[:, None] + np.random.default_rng(0).normal(size=(3, 2)))


def test_a_value_that_is_read_back_from_an_outer_list_keeps_its_derivative():
    kept = []

    def f(x):
        kept.append(x[0])
        return kept[-1] * x[1]

    assert fs.grad(f)(np.array([2.0, 3.0])).tolist() == [3, 2]
    assert kept == [2]


def test_a_written_argument_cannot_be_reached_by_another_name():
    def reads_it(x):
        def loss(w):
            w[0] *= 2
            return (w * x).sum()

        return fs.grad(loss)(x)

    def writes_it(x):
        def loss(w):
            x[0] = 0
            return (w * w).sum()

        return fs.grad(loss)(x)

    for f in reads_it, writes_it:
        with pytest.raises(fs.Unsupported, match="by another name"):
            fs.jit(f, on="reference")(np.ones(2))


def test_a_value_that_goes_through_the_host_is_no_constant():
    waiting, text = queue.SimpleQueue(), io.StringIO()

    def through_a_queue(w):
        waiting.put(doubled := w * 2)
        waiting.put(doubled)
        return (waiting.get() * 1).sum() + w[0]

    def through_a_file(w):
        print(w[0], file=text)
        return float(text.getvalue()) + w[1]

    for f in through_a_queue, through_a_file:
        with pytest.raises(fs.Unsupported, match="no derivative"):
            fs.jit(fs.grad(f), on="reference")(np.ones(2))
