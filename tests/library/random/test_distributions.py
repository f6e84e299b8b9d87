"""The draws follow SciPy's distributions. The keys are fixed, so the tests never vary."""

import numpy as np
import pytest
from scipy import stats

import fissile as fs

KEY, COUNT, UNLIKELY = fs.random.key(7), 200_000, 1e-4


def jit(function):
    return fs.jit(function, on="cpu")


def assert_follows(draws, distribution):
    """Pearson's test, on some forty bins of about equal probability."""
    edges = np.unique(distribution.ppf(np.linspace(0.002, 0.998, 40)))
    edges = edges[distribution.sf(edges) > 0]
    expected = np.diff([0, *distribution.cdf(edges), 1]) * draws.size
    counts = np.bincount(np.searchsorted(edges, draws), minlength=len(expected))
    assert stats.chisquare(counts, expected).pvalue > UNLIKELY


def test_exponential():
    assert_follows(jit(lambda key: fs.random.exponential(key, COUNT))(KEY), stats.expon())


def test_gamma():
    draws = jit(lambda key, a: fs.random.gamma(key, a, COUNT))
    for a in (0.05, 0.7, 1.0, 3.5, 1e6):
        assert_follows(draws(KEY, a), stats.gamma(a))
    assert not draws(KEY, 0.0).any()


def test_poisson():
    draws = jit(lambda key, lam: fs.random.poisson(key, lam, COUNT))
    for lam in (0.1, 4.0, 9.99, 10.0, 77.0, 1e9):
        assert_follows(draws(KEY, lam), stats.poisson(lam))
    assert not draws(KEY, 0.0).any()


def test_binomial():
    draws = jit(lambda key, n, p: fs.random.binomial(key, n, p, COUNT))
    for n, p in [(1, 0.3), (19, 0.5), (20, 0.5), (100, 0.93), (1000, 0.2), (10**9, 4e-9)]:
        assert_follows(draws(KEY, n, p), stats.binom(n, p))
    for n, p in [(0, 0.5), (5, 0.0), (5, 1.0)]:
        assert (draws(KEY, n, p) == n * p).all()


def test_parameters_give_the_shape(on):
    draws = fs.run(fs.random.binomial(KEY, np.array([[3], [400]]), [0, 0.5, 1]), on=on)
    assert draws[:, ::2].tolist() == [[0, 3], [0, 400]]
    assert 150 < draws[1, 1] < 250


def run(x):
    return fs.run(x, on="reference")


def test_permutation():
    order = run(fs.random.permutation(KEY, 50))
    assert sorted(order) == list(range(50)) != order.tolist()
    rows = np.arange(100).reshape(50, 2)
    np.testing.assert_array_equal(run(fs.random.permutation(KEY, rows)), rows[order])


def test_choice():
    p = np.array([0, 1, 0, 3, 4, 0])
    counts = np.bincount(run(fs.random.choice(KEY, 6, 800, p=p)), minlength=6)
    assert not counts[p == 0].any()
    assert stats.chisquare(counts[p > 0], p[p > 0] * 100).pvalue > UNLIKELY
    assert set(run(fs.random.choice(KEY, [5, 7], (4, 5))).flat) == {5, 7}
    assert sorted(run(fs.random.choice(KEY, 6, 3, replace=False, p=p))) == [1, 3, 4]
    assert len(set(run(fs.random.choice(KEY, 9, (2, 4), replace=False)).flat)) == 8
    heavy = np.where(np.arange(400) < 200, 1e6, 1)
    assert run(fs.random.choice(KEY, 400, 100, replace=False, p=heavy)).max() < 200


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: fs.random.gamma(KEY, -1.0), "`a` must be"),
        (lambda: fs.random.gamma(KEY, np.array([1, np.nan])), "`a` must be"),
        (lambda: fs.random.poisson(KEY, np.array([np.inf])), "`lam` must be"),
        (lambda: fs.random.binomial(KEY, 3, np.array([1.5])), "`p` must be"),
        (lambda: fs.random.binomial(KEY, -3, 0.5), "`n` must be"),
        (lambda: fs.random.choice(KEY, 0), "nothing to choose"),
        (lambda: fs.random.choice(KEY, 2, p=[0, 0]), "nothing to choose"),
        (lambda: fs.random.choice(KEY, 3, p=[1, 1]), "one weight"),
        (lambda: fs.random.choice(KEY, 3, 4, replace=False), "4 of 3"),
    ],
)
def test_bad_parameters(draw, message):
    with pytest.raises(ValueError, match=message):
        run(draw())
