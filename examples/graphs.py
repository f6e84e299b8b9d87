"""PageRank and breadth-first search on who meets whom in Les Misérables, as Knuth recorded it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import networkx as nx
from matplotlib.figure import Figure

import fissile as fs
from command_line import parse


class Graph(NamedTuple):
    """Undirected. The neighbours of node `v` are `neighbours[offsets[v] : offsets[v + 1]]`."""

    offsets: Any
    neighbours: Any


def pagerank(graph: Graph, damping: float = 0.85, tolerance: float = 1e-8) -> Any:
    degree = fs.diff(graph.offsets)
    nodes = len(degree)
    rank, change = fs.full(nodes, 1 / nodes), fs.inf
    while change > tolerance:
        given = rank / fs.maximum(degree, 1)
        received = fs.fold_segments(fs.add, 0, given[graph.neighbours], offsets=graph.offsets)
        stranded = fs.sum(fs.where(degree == 0, rank, 0))
        updated = damping * received + (1 - damping + damping * stranded) / nodes
        rank, change = updated, fs.sum(abs(updated - rank))
    return rank


def breadth_first(graph: Graph, source: int) -> Any:
    """The number of edges from `source` to each node, or -1 where there is no way.

    A small frontier reaches out to its neighbours. It is quicker to look for a large one.
    """
    offsets, neighbours = graph
    degree = fs.diff(offsets)
    hops = fs.full(len(degree), -1, fs.int32).at[source].set(0)
    frontier, level = fs.full(1, source), 0

    def is_next(v: fs.Exp) -> Any:
        return hops[v] < 0 and any(
            hops[w] == level for w in neighbours[offsets[v] : offsets[v + 1]]
        )

    while len(frontier):
        if fs.sum(degree[frontier]) > len(neighbours) // 8:
            frontier = fs.flatnonzero(fs.generate(len(hops), is_next))
        else:
            near = fs.expand(lambda v: degree[v], lambda v, k: neighbours[offsets[v] + k], frontier)
            frontier = fs.unique(near[hops[near] < 0])
        level += 1
        hops[frontier] = level
    return hops


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(__doc__, arguments, "graphs.png")
    novel = nx.les_miserables_graph()
    names, matrix = list(novel), nx.to_scipy_sparse_array(novel)
    graph = Graph(matrix.indptr, matrix.indices)
    rank = fs.jit(pagerank, on=options.on)(graph)
    hops = fs.jit(breadth_first, on=options.on)(graph, names.index("Napoleon"))

    leaders = [names[node] for node in rank.argsort()[:-9:-1]]
    figure = Figure((10, 8), layout="tight")
    axes = figure.add_subplot(title="Area: PageRank. Colour: steps from Napoleon.")
    style = {"node_size": 3e4 * rank, "node_color": hops, "cmap": "Set3", "edge_color": "silver"}
    labels = {name: name for name in [*leaders, "Napoleon"]}
    nx.draw(novel, nx.spring_layout(novel, weight=None, seed=1), axes, labels=labels, **style)
    figure.savefig(options.out)
    print(f"By rank: {', '.join(leaders)}. Wrote {options.out}")


if __name__ == "__main__":
    main()
