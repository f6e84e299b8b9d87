"""Each of the examples beside the tool that people use for it today, on the CPU.

    python benchmarks/applications.py [NAME ...]

The goal is a geometric mean of twice the speed, and nothing under 0.8 of it.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from programs import numba_applications as loops
from scipy import sparse, spatial
from skimage import color, data, feature
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits

import fissile as fs
from fissile.bench.timing import time_repeatedly

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import canny
import fluids
import graphs
import kmeans
import matrix_product
import nbody
import option_pricing
import quickhull
import ray_tracer

MEAN, LEAST = 2.0, 0.8
ROUNDS, SECONDS = 3, 0.15
#: Long enough for the threads of OpenMP and BLAS to stop spinning.
PAUSE = 0.15


class Race(NamedTuple):
    peer: str
    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    agree: Callable[[Any, Any], Any]


def compiled(function: Callable[..., Any], *args: Any, fast_math: bool = False) -> Any:
    return partial(fs.jit(function, on="cpu", fast_math=fast_math), *args)


def within(tolerance: float, share: float = 1) -> Callable[[Any, Any], Any]:
    """Whether `share` of the items differ by at most `tolerance`."""
    return lambda a, b: np.mean(abs(np.array(a, float) - np.array(b, float)) <= tolerance) >= share


def scikit_canny(photo: Any) -> Any:
    return feature.canny(photo.astype(np.float32), canny.SIGMA, 10, 40, mode="nearest")


def canny_photograph() -> Race:
    photo = (255 * color.rgb2gray(data.retina())).astype(np.uint8)
    theirs = partial(scikit_canny, photo)
    return Race("scikit-image", compiled(canny.canny, photo), theirs, within(0, 0.9999))


def canny_video() -> Race:
    frames, detect = list(canny.pan(data.camera(), 30)), fs.jit(canny.canny, on="cpu")
    ours, theirs = lambda: list(fs.stream(detect, frames)), lambda: list(map(scikit_canny, frames))
    return Race("scikit-image", ours, theirs, within(0, 0.9999))


def stable_fluids() -> Race:
    fluid = jet = fluids.nozzles(512)
    step = fs.jit(fluids.step, on="cpu")
    for _ in range(100):
        fluid = step(fluid, jet)
    theirs = partial(loops.fluid_step, np.array(fluid), np.array(jet), 40)
    return Race("Numba", partial(step, fluid, jet, 40), theirs, within(1e-3))


def n_body() -> Race:
    stars = nbody.galaxies(4096)
    ours = compiled(nbody.leapfrog, stars, 0.01, 6, fast_math=True)
    theirs = partial(loops.leapfrog, *stars, nbody.SOFTENING, 0.01, 6)
    return Race("Numba", ours, theirs, lambda a, b: within(1e-3)(a[:2], b))


def ray_tracing() -> Race:
    def fields(vector: ray_tracer.Vector) -> list[Any]:
        return [vector.x, vector.y, vector.z]

    scene = ray_tracer.scene()
    rows = np.stack([*fields(scene.centre), scene.radius, *fields(scene.colour), scene.shine], 1)
    view = ray_tracer.EYE, ray_tracer.SUN, ray_tracer.HORIZON, ray_tracer.ZENITH
    vectors = np.array([fields(vector) for vector in view], np.float32)
    theirs = partial(loops.render, rows, vectors, ray_tracer.CLEARANCE, 720, 1280)
    return Race("Numba", compiled(ray_tracer.render, scene, 720, 1280), theirs, within(1, 0.999))


def social_network(nodes: int = 300_000) -> Any:
    """The novel's graph is too small to time. This random one has a few hubs, as it does."""
    rng = np.random.default_rng(0)
    ends = rng.permutation(nodes).astype(np.int32)[
        (nodes * rng.random((2, 5 * nodes)) ** 2).astype(int)
    ]
    matrix = sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), (nodes, nodes))
    return (matrix + matrix.T).sign()


def pagerank() -> Race:
    matrix = social_network()

    def theirs() -> Any:
        degree = np.diff(matrix.indptr)
        share, stranded = 0.85 / np.maximum(degree, 1), np.flatnonzero(degree == 0)
        rank, change = np.full(len(degree), 1 / len(degree)), np.inf
        while change > 1e-8:
            updated = matrix @ (rank * share) + (0.15 + 0.85 * rank[stranded].sum()) / len(rank)
            rank, change = updated, abs(updated - rank).sum()
        return rank

    ours = compiled(graphs.pagerank, graphs.Graph(matrix.indptr, matrix.indices))
    return Race("SciPy", ours, theirs, within(1e-12))


def breadth_first() -> Race:
    matrix = social_network()

    def agree(hops: Any, tree: Any) -> Any:
        order, parents = tree
        below_parents = np.array_equal(hops[order[1:]], hops[parents[order[1:]]] + 1)
        return below_parents and hops[0] == 0 and np.sum(hops >= 0) == len(order)

    ours = compiled(graphs.breadth_first, graphs.Graph(matrix.indptr, matrix.indices), 0)
    return Race("SciPy", ours, partial(sparse.csgraph.breadth_first_order, matrix, 0), agree)


def convex_hull() -> Race:
    points = np.random.default_rng(0).random((1_000_000, 2))
    ours = compiled(quickhull.quickhull, quickhull.Point(*points.T.copy()))
    agree = lambda a, b: sorted(zip(*a)) == sorted(map(tuple, points[b.vertices]))
    return Race("SciPy", ours, partial(spatial.ConvexHull, points), agree)


def k_means() -> Race:
    points = np.ascontiguousarray(load_digits().data)
    start = points[:10] + np.random.default_rng(0).random((10, 64))  # so that no distances tie
    theirs = partial(KMeans(10, init=start, tol=0).fit, points)
    agree = lambda a, b: np.array_equal(a[1], b.labels_) and np.allclose(a[0], b.cluster_centers_)
    return Race("scikit-learn", compiled(kmeans.kmeans, points, start), theirs, agree)


def monte_carlo() -> Race:
    problem = option_pricing.Market(), np.linspace(80, 120, 9), 50_000, 252
    generators = numba.typed.List(np.random.default_rng(0).spawn(numba.get_num_threads()))
    ours = compiled(option_pricing.call_prices, 0, *problem)
    agree = lambda a, b: np.all(abs(np.array(a) - b)[:, 0] < 6 * b[:, 1])
    return Race("Numba", ours, partial(loops.call_prices, generators, *problem), agree)


def product(way: Callable[..., Any], peer: str, theirs: Callable[..., Any]) -> Race:
    a, b = np.random.default_rng(0).random((2, 1000, 1000), np.float32)
    return Race(peer, compiled(way, a, b, fast_math=True), partial(theirs, a, b), within(1e-2))


RACES: dict[str, Callable[[], Race]] = {
    "canny": canny_photograph,
    "canny-video": canny_video,
    "fluids": stable_fluids,
    "nbody": n_body,
    "ray-tracer": ray_tracing,
    "pagerank": pagerank,
    "breadth-first": breadth_first,
    "quickhull": convex_hull,
    "kmeans": k_means,
    "option-pricing": monte_carlo,
    "product-operator": partial(product, matrix_product.with_operator, "NumPy", np.matmul),
    "product-broadcast": partial(product, matrix_product.broadcast_and_sum, "NumPy", np.matmul),
    "product-tiled": partial(product, matrix_product.tiled_by_hand, "Numba", loops.tiled_product),
}


def best(call: Callable[[], Any]) -> float:
    time.sleep(PAUSE)
    return 1000 * min(time_repeatedly(call, SECONDS))


def main(names: list[str]) -> int:
    if not set(names) <= set(RACES):
        sys.exit(f"The names are: {' '.join(RACES)}")
    print(f"{'':32}{'fissile':>11}{'peer':>11}{'speed-up':>10}")
    ratios, all_right = [], True
    for name in names or RACES:
        race = RACES[name]()
        right = bool(race.agree(race.ours(), race.theirs()))
        ours, theirs = np.min([(best(race.ours), best(race.theirs)) for _ in range(ROUNDS)], axis=0)
        ratios.append(theirs / ours)
        all_right &= right
        times = f"{ours:8.1f} ms{theirs:8.1f} ms{theirs / ours:10.2f}"
        print(f"{name:19}{race.peer:13}{times}{'' if right else '  WRONG'}", flush=True)
    mean = statistics.geometric_mean(ratios)
    met = all_right and mean >= MEAN and min(ratios) >= LEAST
    print(f"Geometric mean {mean:.2f}, least {min(ratios):.2f}: {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
