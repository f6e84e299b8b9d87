"""Programs written for NumPy or Numba, with `fs.jit` as the only change."""

import math

import numpy as np
import pytest

import fissile as fs
from support.agreement import assert_same
from support.programs.random_python import function, outcome


def jacobi(u, source, tolerance, most_steps):
    for step in range(most_steps):
        old = u.copy()
        u[1:-1, 1:-1] = 0.25 * (
            u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] + source[1:-1, 1:-1]
        )
        if np.max(np.abs(u - old)) < tolerance:
            return step
    return -1


def test_jacobi(on):
    solve = fs.jit(jacobi, on=on)
    for shape, most_steps in ((7, 9), 500), ((12, 5), 3), ((3, 3), 0):
        source, got = np.random.default_rng(0).random((2, *shape))
        expected = got.copy()
        assert solve(got, source, 1e-3, most_steps) == jacobi(expected, source, 1e-3, most_steps)
        assert_same(got, expected)


def jacobi_with_two_grids(u, steps):
    new = u.copy()
    for _ in range(steps):
        new[1:-1] = (u[:-2] + u[2:]) / 2
        u, new = new, u
    return u


def test_jacobi_with_two_grids(on):
    solve = fs.jit(jacobi_with_two_grids, on=on)
    for steps in range(4):
        got, expected = np.arange(9.0) ** 3, np.arange(9.0) ** 3
        assert_same(solve(got, steps), jacobi_with_two_grids(expected, steps))
        assert_same(got, expected)


def conjugate_gradient(a, b, tolerance=1e-10):
    x = np.zeros_like(b)
    r = b - a @ x
    p = r.copy()
    residual = r @ r
    steps = 0
    while np.sqrt(residual) > tolerance:
        if steps > 10 * len(b):
            raise RuntimeError(f"no convergence after {steps} steps")
        q = a @ p
        alpha = residual / np.dot(p, q)
        x += alpha * p
        r -= alpha * q
        residual, previous = r @ r, residual
        p = r + residual / previous * p
        steps += 1
    return x, steps


def test_conjugate_gradient(on):
    solve, rng = fs.jit(conjugate_gradient, on=on), np.random.default_rng(1)
    for n in (1, 6, 19):
        root, b = rng.random((n, n)), rng.random(n)
        a = root @ root.T + n * np.eye(n)
        x, steps = solve(a, b)
        np.testing.assert_allclose(x, np.linalg.solve(a, b), atol=1e-10)
        assert abs(steps - conjugate_gradient(a, b)[1]) <= 1
    with pytest.raises(RuntimeError, match="after 21 steps"):
        solve(np.array([[1.0, 5], [-5, 1]]), np.ones(2))


def k_means(points, k, most_steps=50):
    centres = points[:k].copy()
    for _ in range(most_steps):
        distances = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2)
        labels = np.argmin(distances, axis=1)
        moved = np.zeros(centres.shape)
        for j in range(k):
            members = points[labels == j]
            moved[j] = members.mean(axis=0) if len(members) > 0 else centres[j]
        if np.allclose(moved, centres):
            break
        centres = moved
    return centres, labels


def test_k_means(on):
    cluster, rng = fs.jit(k_means, on=on), np.random.default_rng(2)
    for n, k, dimensions in (40, 3, 2), (25, 4, 3):
        points = rng.normal(size=(n, dimensions)) + 4 * rng.integers(0, 2, (n, dimensions))
        (centres, labels), expected = cluster(points, k), k_means(points, k)
        np.testing.assert_allclose(centres, expected[0], atol=1e-12)
        assert_same(labels, expected[1])


def insertion_sort(x):
    x = x.copy()
    for i in range(1, len(x)):
        item, j = x[i], i
        while j > 0 and x[j - 1] > item:
            x[j] = x[j - 1]
            j -= 1
        x[j] = item
    return x


def edit_distance(x):
    a, b = x[::2], x[1::2]
    table = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    table[:, 0], table[0] = np.arange(len(a) + 1), np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            change = table[i - 1, j - 1] + (a[i - 1] != b[j - 1])
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, change)
    return table[-1, -1]


def sieve(x):
    is_prime = np.ones(3 * len(x) + 2, dtype=bool)
    is_prime[:2] = False
    for i in range(2, int(math.sqrt(len(is_prime))) + 1):
        if is_prime[i]:
            is_prime[i * i :: i] = False
    return np.nonzero(is_prime)[0]


def histogram(x):
    counts = np.zeros(4, np.int64)
    for item in x:
        if 0 <= item < 8:
            counts[item // 2] += 1
    return counts


@pytest.mark.parametrize("program", [insertion_sort, edit_distance, sieve, histogram])
def test_scalar_loops(on, program):
    compiled = fs.jit(program, on=on)
    for n in (0, 1, 17):
        x = np.random.default_rng(n).integers(-1, 9, n)
        assert_same(compiled(x), program(x))


def test_control_flow_for_each_element(on):
    table = np.arange(0, 90, 7)

    def position(key):
        low, high = 0, len(table)
        while low < high:
            middle = (low + high) // 2
            if table[middle] == key:
                return middle
            if table[middle] < key:
                low = middle + 1
            else:
                high = middle
        return -1

    def commonest_digit(n):
        assert n >= 0, f"{n} is negative"
        counts = np.zeros(3, np.int64)
        while n:
            n, digit = divmod(n, 3)
            counts[digit] += 1
        return max(counts[k] for k in range(3))

    compiled = fs.jit(lambda x: (fs.map(position, x), fs.map(commonest_digit, x)), on=on)
    x = np.arange(70)
    assert_same(compiled(x), tuple(np.array(list(map(f, x))) for f in (position, commonest_digit)))
    with pytest.raises(AssertionError, match="-1 is negative"):
        compiled(np.where(x == 41, -1, x))


@pytest.mark.parametrize("seed", range(100, 104))
def test_random_control_flow(on, seed, tmp_path):
    plain, source = function(seed, tmp_path)
    compiled, v = fs.jit(plain, on=on), np.array([3, 0, 4, 1])
    for a, b in np.random.default_rng(seed).integers(-3, 9, (12, 2)).tolist():
        assert outcome(compiled, a, b, v) == outcome(plain, a, b, v), f"{a}, {b}\n{source}"
