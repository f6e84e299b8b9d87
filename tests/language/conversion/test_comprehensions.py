"""Lists and iterators of run-time length, and what Python's functions say of run-time values."""

import itertools

import numpy as np
import pytest

import fissile as fs
from support.traced import agrees_with_python, call, traced

X = np.array([[3.0, 1], [4, 1], [5, 9], [2, 6], [5, 3]])


def over_the_indices(x, n):
    total = 0
    for i, j in np.ndindex(x.shape):
        total += x[i, j] * i
    for (i, j), item in np.ndenumerate(x[:n]):
        total = total * 2 + item * j - i
    for i, item in itertools.product(range(n), x[0]):
        total = total * 2 + item * i
    return total


def counting(x, n):
    count = 0
    return np.array([count := count + n for _ in x]), count


def kinds(x, n):
    values = x, x[0, 0], n
    return [
        (np.isscalar(v), np.iterable(v), hasattr(v, "__len__"), hasattr(v, "shape"), type(v) is int)
        for v in values
    ]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: np.array([row.sum() if row[0] > n else 0 for row in x]),
        lambda x, n: np.array([[abs(a - b).max() for a in x] for b in x[:n]]),
        lambda x, n: np.stack([(a * i, b) for i, (a, b) in enumerate(x)], axis=1),
        lambda x, n: np.concatenate([x[k] * k for k in range(n)]),
        lambda x, n: np.mean([row * n for row in x], axis=0),
        lambda x, n: [row[0] for row in x][1:][-n],
        lambda x, n: (sorted(x[:, 1], reverse=True)[n], sorted([x[0, 0], x[n, 1], 2.5])),
        lambda x, n: range(2, len(x))[-n],
        over_the_indices,
        counting,
        kinds,
        lambda x, n: np.array([row for row in x if row[0] > n]),
    ],
)
def test_it_agrees_with_python(function):
    agrees_with_python(function, [(X, 1), (X, 3)])


def test_a_list_of_run_time_length_is_returned_as_an_array():
    assert call(lambda x: [row[0] for row in x], X).tolist() == X[:, 0].tolist()


@pytest.mark.any_width
def test_k_means_as_it_is_usually_written(on):
    def k_means(points, k):
        centres = points[:k]
        for _ in range(10):
            labels = np.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1)
            centres = np.array([points[labels == j].mean(axis=0) for j in range(k)])
        return centres

    np.testing.assert_allclose(fs.jit(k_means, on=on)(X, 3), k_means(X, 3))


class Point:
    def __init__(self, x):
        self.x = x

    def __abs__(self):
        return self.x if self.x > 0 else -self.x


def test_an_operator_method_and_a_run_time_key():
    agrees_with_python(lambda n: (abs(Point(n)), {-1: 5, 2: 6}[n]), [(-1,), (2,)])


def positives(x):
    for k in range(2):
        if x[0, k] > 0:
            _ = yield k


@pytest.mark.parametrize(
    ("function", "error", "cause"),
    [
        (lambda x: sum(positives(x)), TypeError, "generator keeps Python's.*fs.cond"),
    ],
)
def test_what_cannot_be_converted_is_refused(function, error, cause):
    with pytest.raises(error, match=cause) as caught:
        traced(function, X)
    assert __file__ in str(caught.value)
