"""Eight objectives for `derivatives.py`. Each is differentiated by its first argument.

fissile gets plain NumPy. The peers get the same formulas, with loops in the form that suits them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

F32 = np.float32


class Peer(NamedTuple):
    xp: Any
    #: `state = step(state, x)` for each `x` along the first axis of `xs`: `scan(step, state, xs)`.
    scan: Callable[[Callable[[Any, Any], Any], Any, Any], Any]
    #: `x` with a zero before and after each row and column.
    pad: Callable[[Any], Any]


class Objective(NamedTuple):
    plain: Callable[..., Any]
    #: It takes a `Peer` first.
    for_peers: Callable[..., Any]
    args: tuple[Any, ...]
    has_loop: bool = False


def _shared(f: Callable[..., Any], *args: Any) -> Objective:
    return Objective(partial(f, np), lambda peer, *args: f(peer.xp, *args), args)


def _logsumexp(xp: Any, x: Any) -> Any:
    top = xp.amax(x, -1)
    return top + xp.log(xp.exp(x - top[..., None]).sum(-1))


def _sigmoid(xp: Any, x: Any) -> Any:
    return 1 / (1 + xp.exp(-x))


def mixture(rng: np.random.Generator) -> Objective:
    """20,000 points in 8 dimensions, under 16 Gaussians with diagonal covariances."""

    def f(xp: Any, p: Any, x: Any) -> Any:
        weights, means, scales = p
        z = (x[:, None, :] - means) * xp.exp(-scales)
        each = weights - scales.sum(-1) - 0.5 * (z * z).sum(-1)
        return len(x) * _logsumexp(xp, weights) - _logsumexp(xp, each).sum()

    p = rng.normal(size=16), rng.normal(size=(16, 8)), rng.normal(size=(16, 8)) / 4
    return _shared(f, p, rng.normal(size=(20_000, 8)))


def regression(rng: np.random.Generator) -> Objective:
    """The logistic likelihood of 200,000 rows of 32 features."""

    def f(xp: Any, w: Any, x: Any, y: Any) -> Any:
        z = x @ w
        return (xp.log1p(xp.exp(z)) - y * z).sum() + 0.5 * (w * w).sum()

    y = rng.integers(0, 2, 200_000).astype(float)
    return _shared(f, rng.normal(size=32) / 8, rng.normal(size=(200_000, 32)), y)


def network(rng: np.random.Generator) -> Objective:
    """The cross-entropy of a 256-128-64-10 perceptron on a batch of 256, in float32."""

    def f(xp: Any, layers: Any, x: Any, labels: Any) -> Any:
        for w, b in layers[:-1]:
            x = xp.tanh(x @ w + b)
        z = x @ layers[-1][0] + layers[-1][1]
        return (_logsumexp(xp, z) - (z * labels).sum(-1)).mean()

    sizes = (256, 128), (128, 64), (64, 10)
    layers = [(rng.standard_normal(s, F32) / 12, np.zeros(s[1], F32)) for s in sizes]
    labels = np.eye(10, dtype=F32)[rng.integers(0, 10, 256)]
    return _shared(f, layers, rng.standard_normal((256, 256), F32), labels)


def lstm(rng: np.random.Generator) -> Objective:
    """100 steps of 64 units on a batch of 32, in float32."""

    def step(xp: Any, p: Any, state: Any, x: Any) -> Any:
        (w, u, b), (h, c, loss) = p, state
        z, n = x @ w + h @ u + b, h.shape[1]
        c = _sigmoid(xp, z[:, :n]) * c + _sigmoid(xp, z[:, n : 2 * n]) * xp.tanh(
            z[:, 2 * n : 3 * n]
        )
        h = _sigmoid(xp, z[:, 3 * n :]) * xp.tanh(c)
        return h, c, loss + (h * h).sum()

    def plain(p: Any, xs: Any, h: Any) -> Any:
        state = h, h.copy(), F32(0)
        for x in xs:
            state = step(np, p, state, x)
        return state[2]

    def for_peers(peer: Peer, p: Any, xs: Any, h: Any) -> Any:
        return peer.scan(partial(step, peer.xp, p), (h, h, h.sum()), xs)[2]

    p = tuple([rng.standard_normal(s, F32) / 8 for s in ((32, 256), (64, 256), (256,))])
    args = p, rng.standard_normal((100, 32, 32), F32), np.zeros((32, 64), F32)
    return Objective(plain, for_peers, args, True)


def nbody(rng: np.random.Generator) -> Objective:
    """The softened potential energy of 2,000 bodies."""

    def f(xp: Any, x: Any, mass: Any) -> Any:
        d = x[:, None, :] - x[None, :, :]
        return -(mass[:, None] * mass / xp.sqrt((d * d).sum(-1) + 0.01)).sum()

    return _shared(f, rng.normal(size=(2000, 3)), rng.random(2000))


def ode(rng: np.random.Generator) -> Objective:
    """Lotka and Volterra's four rates, against 10,000 steps of Runge and Kutta's method."""

    def slope(p: Any, u: Any, v: Any) -> Any:
        return u * (p[0] - p[1] * v), v * (p[2] * u - p[3])

    def step(p: Any, state: Any, seen: Any) -> Any:
        (u, v, loss), dt = state, 0.002
        a = slope(p, u, v)
        b = slope(p, u + dt / 2 * a[0], v + dt / 2 * a[1])
        c = slope(p, u + dt / 2 * b[0], v + dt / 2 * b[1])
        d = slope(p, u + dt * c[0], v + dt * c[1])
        u = u + dt / 6 * (a[0] + 2 * b[0] + 2 * c[0] + d[0])
        v = v + dt / 6 * (a[1] + 2 * b[1] + 2 * c[1] + d[1])
        return u, v, loss + (u - seen[0]) ** 2 + (v - seen[1]) ** 2

    def plain(p: Any, seen: Any) -> Any:
        state = seen[0, 0], seen[0, 1], 0 * seen[0, 0]
        for row in seen:
            state = step(p, state, row)
        return state[2]

    def for_peers(peer: Peer, p: Any, seen: Any) -> Any:
        return peer.scan(partial(step, p), (seen[0, 0], seen[0, 1], 0 * seen[0, 0]), seen)[2]

    return Objective(
        plain, for_peers, (np.array([1.5, 1, 1, 3]), 1 + rng.random((10_000, 2))), True
    )


def _laplacian(u: Any) -> Any:
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def wave(rng: np.random.Generator, steps: int = 1000) -> Objective:
    """The speeds on a grid of 200 by 200, against what one row hears in 1,000 steps, in float32."""

    def plain(speed: Any, u: Any, heard: Any) -> Any:
        old, loss, factor = u.copy(), F32(0), speed[1:-1, 1:-1] ** 2
        for row in heard:
            new = np.zeros_like(u)
            new[1:-1, 1:-1] = 2 * u[1:-1, 1:-1] - old[1:-1, 1:-1] + factor * _laplacian(u)
            old, u = u, new
            loss += ((u[2] - row) ** 2).sum()
        return loss

    def for_peers(peer: Peer, speed: Any, u: Any, heard: Any) -> Any:
        factor = speed[1:-1, 1:-1] ** 2

        def step(state: Any, row: Any) -> Any:
            old, u, loss = state
            new = peer.pad(2 * u[1:-1, 1:-1] - old[1:-1, 1:-1] + factor * _laplacian(u))
            return u, new, loss + ((new[2] - row) ** 2).sum()

        return peer.scan(step, (u, u, 0 * u[0, 0]), heard)[2]

    args = 0.4 + rng.random((200, 200), F32) / 10, np.pad(rng.standard_normal((198, 198), F32), 1)
    return Objective(plain, for_peers, (*args, rng.standard_normal((steps, 200), F32)), True)


def alignment(rng: np.random.Generator) -> Objective:
    """Soft dynamic time warping of two series of 400 points."""
    far = 1e9

    def soft_minimum(xp: Any, a: Any, b: Any, c: Any) -> Any:
        low = xp.minimum(xp.minimum(a, b), c)
        return low - xp.log(xp.exp(low - a) + xp.exp(low - b) + xp.exp(low - c))

    def plain(x: Any, y: Any, _: Any) -> Any:
        d = np.full((len(x) + 1, len(y) + 1), far)
        d[0, 0] = 0
        for i in range(len(x)):
            for j in range(len(y)):
                before = soft_minimum(np, d[i, j], d[i, j + 1], d[i + 1, j])
                d[i + 1, j + 1] = (x[i] - y[j]) ** 2 + before
        return d[-1, -1]

    def for_peers(peer: Peer, x: Any, y: Any, columns: Any) -> Any:
        """By antidiagonals, each of which is a vector operation."""
        xp, edge = peer.xp, x[:1] * 0 + far

        def step(state: Any, j: Any) -> Any:
            older, old = state
            cost = (x - y[xp.clip(j, 0, len(y) - 1)]) ** 2
            new = cost + soft_minimum(xp, older[:-1], old[:-1], old[1:])
            return old, xp.concatenate([edge, xp.where((j >= 0) & (j < len(y)), new, far)])

        first, second = (xp.concatenate([start, x * 0 + far]) for start in (edge * 0, edge))
        return peer.scan(step, (first, second), columns)[1][-1]

    columns = np.arange(799)[:, None] - np.arange(400)
    return Objective(plain, for_peers, (rng.normal(size=400), rng.normal(size=400), columns), True)


OBJECTIVES: dict[str, Callable[[np.random.Generator], Objective]] = {
    f.__name__: f for f in (mixture, regression, network, lstm, nbody, ode, wave, alignment)
}
