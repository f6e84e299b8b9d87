"""The examples that compute numbers, against independent implementations."""

import networkx as nx
import numpy as np
from scipy import spatial, stats
from skimage import data
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits

import fissile as fs
import graphs
import kmeans
import matrix_product
import option_pricing
import quickhull


def novel_with_strangers():
    novel = nx.les_miserables_graph()
    novel.add_node("a hermit")
    novel.add_edge("a reader", "another reader")
    matrix = nx.to_scipy_sparse_array(novel)
    return novel, graphs.Graph(matrix.indptr, matrix.indices)


def test_pagerank(device):
    novel, graph = novel_with_strangers()
    wanted = nx.pagerank(novel, weight=None, tol=1e-13, max_iter=500)
    found = fs.jit(graphs.pagerank, on=device)(graph)
    np.testing.assert_allclose(found, [wanted[name] for name in novel], rtol=1e-5)


def test_breadth_first_search(device):
    novel, graph = novel_with_strangers()
    search = fs.jit(graphs.breadth_first, on=device)
    for source in ("Napoleon", "Valjean", "a hermit", "a reader"):
        wanted = nx.single_source_shortest_path_length(novel, source)
        found = search(graph, list(novel).index(source))
        assert found.tolist() == [wanted.get(name, -1) for name in novel]


def test_quickhull(device):
    compiled = fs.jit(quickhull.quickhull, on=device)

    def hull(points):
        return np.transpose(compiled(quickhull.Point(*np.array(points, float).T.copy()))).tolist()

    rng = np.random.default_rng(0)
    circle = np.exp(1j * rng.permutation(50)).view(float).reshape(-1, 2)
    with_ties = [rng.integers(0, 7, (30, 2)) for _ in range(10)]
    for points in (np.argwhere(~data.horse()[::4, ::4]), circle, *with_ties):
        wanted = points[spatial.ConvexHull(points).vertices].tolist()
        first = wanted.index(min(wanted))
        assert hull(points) == wanted[first:] + wanted[:first]
    assert hull([[1, 1], [2, 2], [0, 0]]) == [[0, 0], [2, 2]]
    assert hull([[3, 4], [3, 4]]) == [[3, 4]]


def test_kmeans(device):
    points = load_digits().data[:300]
    start = points[:10] + np.random.default_rng(0).random((10, 64))  # so that no distances tie
    wanted = KMeans(10, init=start, tol=0).fit(points)
    centres, labels = fs.jit(kmeans.kmeans, on=device)(points, start)
    assert wanted.n_iter_ > 3
    assert labels.tolist() == wanted.labels_.tolist()
    np.testing.assert_allclose(centres, wanted.cluster_centers_, atol=1e-9)


def test_option_prices(device):
    market, strikes = option_pricing.Market(90.0, 0.03, 0.3, 2.0), np.array([70.0, 90, 120])
    spot, rate, volatility, years = market
    paths, dates, discount = 40_000, 7, np.exp(-rate * years)
    price = fs.jit(option_pricing.call_prices, on=device)
    asian, european = price(1, market, strikes, paths, dates)

    spread = volatility * np.sqrt(years)
    d1 = np.log(spot / (discount * strikes)) / spread + spread / 2
    black_scholes = spot * stats.norm.cdf(d1) - discount * strikes * stats.norm.cdf(d1 - spread)
    assert np.all(abs(european.price - black_scholes) < 4 * european.error)

    shocks = np.random.default_rng(0).normal(0, spread / np.sqrt(dates), (paths, dates))
    prices = spot * np.exp(np.cumsum(shocks + (rate * years - spread**2 / 2) / dates, axis=1))
    payoffs = discount * np.maximum(prices.mean(axis=1) - strikes[:, None], 0)
    np.testing.assert_allclose(asian.error, stats.sem(payoffs, axis=1), rtol=0.1)
    assert np.all(abs(asian.price - payoffs.mean(axis=1)) < 6 * asian.error)


def test_the_three_matrix_products(device):
    rng = np.random.default_rng(0)
    for way in matrix_product.WAYS:
        multiply = fs.jit(way, on=device, fast_math=True)
        for rows, depth, columns in ((16, 8, 128), (13, 37, 71)):
            a = rng.integers(-9, 9, (rows, depth)).astype(np.float32)
            b = rng.integers(-9, 9, (depth, columns)).astype(np.float32)
            np.testing.assert_array_equal(multiply(a, b), a @ b, strict=True)
