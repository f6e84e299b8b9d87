"""Twenty programs of loops, from as many fields, written as one writes for Numba.

`loops.py` compiles this same source with Numba and with fissile.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import prange
from numba.extending import register_jitable

Arguments = Callable[[np.random.Generator], tuple[Any, ...]]
#: By name: the program, and what makes its arguments.
PROGRAMS: dict[str, tuple[Callable[..., Any], Arguments]] = {}


def program(arguments: Arguments) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        PROGRAMS[function.__name__] = function, arguments
        return function

    return register


def _particles(rng, n=20_000, most=48):
    near = (np.arange(n)[:, None] + rng.integers(1, 200, (n, most))) % n
    return rng.random((n, 3)) * 30, near, rng.integers(most // 2, most, n)


@program(_particles)
def neighbour_forces(pos, near, counts):
    force = np.zeros_like(pos)
    for i in prange(len(pos)):
        for k in range(counts[i]):
            j = near[i, k]
            dx, dy, dz = pos[i, 0] - pos[j, 0], pos[i, 1] - pos[j, 1], pos[i, 2] - pos[j, 2]
            r2 = dx * dx + dy * dy + dz * dz
            if r2 < 400.0:
                s = 1.0 / r2
                s6 = s * s * s
                f = 24.0 * s * s6 * (2.0 * s6 - 1.0)
                force[i, 0] += f * dx
                force[i, 1] += f * dy
                force[i, 2] += f * dz
    return force


def _track(rng, steps=3000):
    move = np.eye(4) + 0.1 * np.eye(4, k=2)
    return rng.random((steps, 2)), move, np.eye(2, 4), 0.01 * np.eye(4), 0.5 * np.eye(2)


@program(_track)
def kalman(zs, F, H, Q, R):
    x, P = np.zeros(4), np.eye(4)
    out = np.empty((len(zs), 4))
    for t in range(len(zs)):
        x = F @ x
        P = F @ P @ F.T + Q
        K = P @ H.T @ np.linalg.inv(H @ P @ H.T + R)
        x = x + K @ (zs[t] - H @ x)
        P = (np.eye(4) - K @ H) @ P
        out[t] = x
    return out


@program(lambda rng: (rng.random((250, 250)),))
def floyd_warshall(weights):
    d = weights.copy()
    n = len(d)
    for k in range(n):
        for i in range(n):
            for j in range(n):
                if d[i, k] + d[k, j] < d[i, j]:
                    d[i, j] = d[i, k] + d[k, j]
    return d


def _sparse(rng, n=100_000):
    starts = np.concatenate([[0], np.cumsum(rng.integers(1, 30, n))])
    return starts, rng.integers(0, n, starts[-1]), rng.random(starts[-1]), rng.random(n)


@program(_sparse)
def sparse_rows(starts, columns, values, x):
    y = np.zeros(len(starts) - 1)
    for i in prange(len(y)):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        y[i] = total
    return y


@program(lambda rng: (rng.random((350, 350)),))
def elimination(matrix):
    a = matrix.copy()
    n = len(a)
    for k in range(n):
        p = k
        for i in range(k + 1, n):
            if abs(a[i, k]) > abs(a[p, k]):
                p = i
        for j in range(n):
            a[k, j], a[p, j] = a[p, j], a[k, j]
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            for j in range(k + 1, n):
                a[i, j] -= a[i, k] * a[k, j]
    return a


@program(lambda rng: (rng.random((300, 300)), rng.random((300, 300))))
def product_ikj(a, b):
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in prange(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


@program(lambda rng: (rng.random((1200, 24)),))
def pair_distances(x):
    n = len(x)
    d = np.zeros((n, n))
    for i in range(n):
        for j in range(i + 1, n):
            s = 0.0
            for k in range(x.shape[1]):
                s += (x[i, k] - x[j, k]) ** 2
            d[i, j] = math.sqrt(s)
            d[j, i] = d[i, j]
    return d


@program(lambda rng: (rng.normal(size=2_000_000), 256))
def histogram(x, bins):
    counts = np.zeros(bins, np.int64)
    for i in range(len(x)):
        b = int((x[i] + 4.0) * (bins / 8.0))
        if 0 <= b < bins:
            counts[b] += 1
    return counts


@program(lambda rng: (rng.random((400, 400)), 30))
def jacobi(start, steps):
    u, v = start.copy(), start.copy()
    for _ in range(steps):
        for i in prange(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                v[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
        u, v = v, u
    return u


@program(lambda rng: (rng.integers(0, 4, 1500), rng.integers(0, 4, 1500)))
def edit_distance(s, t):
    d = np.zeros((len(s) + 1, len(t) + 1), np.int64)
    for i in range(len(s) + 1):
        d[i, 0] = i
    for j in range(len(t) + 1):
        d[0, j] = j
    for i in range(1, len(s) + 1):
        for j in range(1, len(t) + 1):
            cost = 0 if s[i - 1] == t[j - 1] else 1
            d[i, j] = min(d[i - 1, j] + 1, d[i, j - 1] + 1, d[i - 1, j - 1] + cost)
    return d[len(s), len(t)]


@program(lambda rng: (400, 400, 100))
def mandelbrot(height, width, limit):
    image = np.zeros((height, width), np.int64)
    for i in prange(height):
        for j in range(width):
            cr, ci = -2.0 + 3.0 * j / width, -1.5 + 3.0 * i / height
            x, y, n = 0.0, 0.0, 0
            while n < limit and x * x + y * y <= 4.0:
                x, y = x * x - y * y + cr, 2.0 * x * y + ci
                n += 1
            image[i, j] = n
    return image


@program(lambda rng: (rng.random((50_000, 8)), rng.random((20, 8))))
def kmeans_step(points, centres):
    sums, counts = np.zeros_like(centres), np.zeros(len(centres), np.int64)
    for i in range(len(points)):
        best, least = 0, np.inf
        for c in range(len(centres)):
            d = 0.0
            for k in range(points.shape[1]):
                d += (points[i, k] - centres[c, k]) ** 2
            if d < least:
                best, least = c, d
        counts[best] += 1
        for k in range(points.shape[1]):
            sums[best, k] += points[i, k]
    return sums, counts


@register_jitable
def _tridiagonal(lower, diagonal, upper, right, x):
    n = len(right)
    c = np.empty(n)
    c[0], x[0] = upper[0] / diagonal[0], right[0] / diagonal[0]
    for i in range(1, n):
        m = diagonal[i] - lower[i] * c[i - 1]
        c[i] = upper[i] / m
        x[i] = (right[i] - lower[i] * x[i - 1]) / m
    for i in range(n - 2, -1, -1):
        x[i] -= c[i] * x[i + 1]


@program(lambda rng: (rng.random(200), 4 + rng.random((4000, 200)), rng.random((4000, 200))))
def tridiagonal_systems(off, diagonals, rights):
    out = np.empty_like(rights)
    for s in prange(len(rights)):
        _tridiagonal(off, diagonals[s], off, rights[s], out[s])
    return out


@program(lambda rng: (rng.normal(size=2_000_000), 1.0))
def peaks(x, floor):
    found = np.empty(len(x), np.int64)
    n = 0
    for i in range(1, len(x) - 1):
        if x[i] > floor and x[i] > x[i - 1] and x[i] > x[i + 1]:
            found[n] = i
            n += 1
    return found[:n]


@program(lambda rng: (rng.normal(size=(10_000, 64)), 100.0, 105.0))
def asian_option(shocks, spot, strike):
    total = 0.0
    for p in prange(len(shocks)):
        price, mean = spot, 0.0
        for t in range(shocks.shape[1]):
            price *= math.exp(0.0002 + 0.02 * shocks[p, t])
            mean += price
        total += max(mean / shocks.shape[1] - strike, 0.0)
    return total / len(shocks)


@program(lambda rng: (rng.integers(1, 100, 300), rng.integers(1, 1000, 300), 10_000))
def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1, np.int64)
    for i in range(len(weights)):
        for w in range(capacity, weights[i] - 1, -1):
            best[w] = max(best[w], best[w - weights[i]] + values[i])
    return best[capacity]


@program(lambda rng: (rng.random((500, 500)), rng.random((5, 5))))
def convolution(image, weights):
    h, w = weights.shape
    out = np.zeros((image.shape[0] - h + 1, image.shape[1] - w + 1))
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for a in range(h):
                for b in range(w):
                    out[i, j] += image[i + a, j + b] * weights[a, b]
    return out


def _chain(rng, states=48):
    return np.log(rng.random((states, states))), np.log(rng.random((1500, states)))


@program(_chain)
def viterbi(moves, evidence):
    steps, states = evidence.shape
    score, back = np.zeros((steps, states)), np.zeros((steps, states), np.int64)
    score[0] = evidence[0]
    for t in range(1, steps):
        for j in range(states):
            best, came = -np.inf, 0
            for i in range(states):
                s = score[t - 1, i] + moves[i, j]
                if s > best:
                    best, came = s, i
            score[t, j], back[t, j] = best + evidence[t, j], came
    path = np.zeros(steps, np.int64)
    path[-1] = np.argmax(score[-1])
    for t in range(steps - 1, 0, -1):
        path[t - 1] = back[t, path[t]]
    return path


def _graph(rng, n=100_000):
    return rng.integers(0, n, 2 * n), rng.integers(0, n, 2 * n), n


@register_jitable
def _root(parent, v):
    while parent[v] != v:
        parent[v] = parent[parent[v]]
        v = parent[v]
    return v


@program(_graph)
def components(sources, targets, n):
    parent = np.arange(n)
    count = n
    for e in range(len(sources)):
        a, b = _root(parent, sources[e]), _root(parent, targets[e])
        if a != b:
            parent[max(a, b)] = min(a, b)
            count -= 1
    return count


@program(lambda rng: (rng.integers(0, 256, (1000, 1000, 3), np.uint8),))
def colour_statistics(image):
    grey = np.empty(image.shape[:2], np.float64)
    bright, darkest = 0, 255.0
    for i in range(image.shape[0]):
        for j in range(image.shape[1]):
            g = 0.299 * image[i, j, 0] + 0.587 * image[i, j, 1] + 0.114 * image[i, j, 2]
            grey[i, j] = g
            if g > 200.0:
                bright += 1
            darkest = min(darkest, g)
    return grey, bright, darkest
