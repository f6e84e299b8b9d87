"""Counting into bins, each as one `permute`; and finding the bin of an item."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fissile.ir.array import build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Lacking, Unsupported
from fissile.ir.types import F64, I64, DType
from fissile.language.broadcasting import expand
from fissile.language.indices import checked_extent, integer, is_sequence, several
from fissile.language.operands import constant, node_of, promote, scalar, type_of
from fissile.language.ops import permutes
from fissile.language.ops.boundaries import FARTHEST
from fissile.language.ops.control import cond
from fissile.language.ops.producers import compute
from fissile.language.ops.scans import operator
from fissile.language.staging.tabulate import tabulate
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, Exp
from fissile.library.argument_checks import checked, demand, demand_equal, with_kind, with_rank
from fissile.library.arrays import as_array, known
from fissile.library.creation.ranges import arange
from fissile.library.data_types import result_type
from fissile.library.elementwise.elements import astype, where
from fissile.library.elementwise.ufuncs import greater, isfinite, maximum, minimum, rint
from fissile.library.reductions import basic
from fissile.library.reductions.cumulative import diff
from fissile.library.shape.manipulation import flip
from fissile.library.sorting.searching import searchsorted

__all__ = ["bincount", "digitize", "histogram", "histogram2d", "histogram_bin_edges"]

#: More than the roundings that go into an edge and into a position together.
_ROUNDINGS = 8
#: For an item: whether it is counted, and its bin.
Binning = Callable[[Any], tuple[Any, Any]]


def _require_matching(items: Any, weights: Any) -> None:
    if weights is None:
        return
    heavy = as_array(weights)
    if heavy.ndim != items.ndim:
        raise mistake(ValueError, f"`weights` has {heavy.ndim} axes, but the data has {items.ndim}")
    for pair in zip(heavy.extents, items.extents):
        demand_equal(*pair, "`weights` must have the shape of the data: {} is not {}")


def _tally(items: Any, weights: Any, length: Node, dtype: DType, binning: Binning) -> Any:
    """The total weight in each of `length` bins."""
    source, heavy = items.node, build.ONE if weights is None else weights.node
    _require_matching(items, weights)

    def element(at: Nodes) -> permutes.Write:
        keep, position = binning(Exp(build.index(source, at)))
        return node_of(keep), [node_of(position)], [build.index(heavy, at)]

    zeros = expand(build.const(0, dtype), (length,), scope.anchor())
    return Acc(permutes.write([zeros], source.shape, element, "any", operator("add", dtype))[0])


@scope.one_operation()
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    """How often each integer from 0 up occurs in `x`; or the sum of its `weights`, in `float64`."""
    items = astype(with_rank(with_kind(x, "biu", "`x`"), (1,), "`x`"), I64)
    heavy = None if weights is None else with_kind(weights, "biuf", "`weights`")
    least, most = minimum.reduce(items, initial=0), maximum.reduce(items, initial=-1)
    demand(least >= 0, "bincount takes no negative items, but there is {}", least)
    fewest = Exp(checked_extent(minlength, "`minlength`"))
    length = Exp(node_of(minimum(maximum(minimum(most, FARTHEST) + 1, fewest), FARTHEST)))
    # The test keeps the write safe even if another thread changes `x` after it was measured.
    binning = lambda item: ((item >= 0) & (item < length), item)
    return _tally(items, heavy, length.node, I64 if heavy is None else F64, binning)


def _limits(items: Any, given: Any) -> tuple[Any, Any]:
    """The outer edges of equal bins: weak, if they are Python's numbers."""
    low: Any
    high: Any
    if given is not None:
        count = len(given) if isinstance(given, tuple | list) else as_array(given).size
        demand(count == 2, "`range` must be a pair (lower, upper), but it has {} items", count)
        low, high = (constant(scalar(given[k], "a limit of `range`")) for k in (0, 1))
        demand(~greater(low, high), "`range` must rise, but it is ({}, {})", low, high)
    else:
        floats = items if items.dtype.kind == "f" else astype(items, F64)
        low = where(items.size == 0, 0, minimum.reduce(floats, None, initial=np.inf))
        high = where(items.size == 0, 1, maximum.reduce(floats, None, initial=-np.inf))
    demand(isfinite(low) & isfinite(high), "the range ({}, {}) is not finite", low, high)
    return where(low == high, low - 0.5, low), where(low == high, high + 0.5, high)


def _equal_edges(items: Any, bins: Any, given: Any) -> tuple[Any, DType]:
    """The edges, rounded at every step as NumPy's are, so that each item falls in the same bin;
    and the narrowest type that has rounded them."""
    count = Exp(integer(bins, "`bins`"), weak=True)
    demand(count > 0, "`bins` must be positive, but it is {}", count)
    count = minimum(maximum(count, 1), FARTHEST)
    low, high = _limits(items, given)
    limits = promote(type_of(low), type_of(high))
    low, high = (Exp(node_of(astype(limit, limits.dtype))) for limit in (low, high))
    stored = promote(limits, type_of(items)).dtype

    def edge(at: Nodes) -> Any:
        k, step = Exp(at[0], weak=True), (high - low) / count
        rise = where(step == 0, astype(k, limits.dtype) / count * (high - low), k * step)
        return astype(where(k == count, high, rise + low), stored)

    edges = compute(tabulate((node_of(count + 1),), edge))
    message = f"the range is too narrow for {{}} bins of {stored}"
    demand(basic.sum(edges[:-1] >= edges[1:]) == 0, message, count)
    return edges, min(limits.dtype, stored, key=lambda dtype: dtype.itemsize)


def _edges(items: Any, bins: Any, given: Any) -> tuple[Any, DType | None]:
    """The edges; and if they are equally spaced, the type to whose precision they are so."""
    if isinstance(bins, str):
        message = f"the estimator {bins!r} is not supported: give a number of bins, or their edges"
        raise mistake(Lacking, message)
    edges = with_rank(bins, (0, 1), "`bins`")
    if not edges.ndim:
        return _equal_edges(items, bins, given)
    edges = with_kind(edges, "biuf", "`bins`")
    edges = edges if scope.scopes() else edges.copy()  # NumPy gives `bins` itself back
    demand(
        edges.shape[0] > 1,
        "`bins` must have at least two edges, not {}",
        edges.shape[0],
        error=Unsupported,
    )
    demand(basic.sum(edges[:-1] > edges[1:]) == 0, "the edges in `bins` must never fall")
    return edges, None


@scope.one_operation()
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    """The edges that `histogram` uses."""
    items = with_kind(a, "biuf", "the data")
    _require_matching(items, weights)
    edges = _edges(items, bins, range)[0]
    return edges if scope.scopes() else checked(edges)


@scope.one_operation()
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Any, Any]:
    """The count or weight of the items of `a` in each bin, and the bins' edges.

    `bins` is the edges, or a number of equal bins over `range`: by default, that of the items.
    A bin holds its left edge, and the last one its right edge too.
    """
    items = with_kind(a, "biuf", "the data")
    edges, precision = _edges(items, bins, range)
    heavy = None if weights is None else as_array(weights)
    wanted = I64 if heavy is None else heavy.dtype
    wide = np.promote_types(wanted, F64) if wanted.kind in "fc" else I64
    count = node_of(maximum(edges.shape[0] - 1, 0))
    totals = astype(_tally(items, heavy, count, wide, _binning(edges, precision)), wanted)
    if known(density, "`density`"):
        totals = totals / astype(edges[1:] - edges[:-1], F64) / basic.sum(totals)
    return totals, edges


@scope.one_operation()
def histogram2d(
    x: Any,
    y: Any,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: Any = None,
) -> tuple[Any, Any, Any]:
    """The count or weight, in `float64`, of the points in each cell of a grid, and its edges.

    `bins` and `range` are as for `histogram`: one for both axes, or a pair.
    """
    given = [with_rank(with_kind(v, "biuf", "a coordinate"), (1,), "a coordinate") for v in (x, y)]
    demand_equal(given[0].extents[0], given[1].extents[0], "`x` has {} items, but `y` has {}")
    points = [astype(v, np.result_type(*[v.dtype for v in given])) for v in given]
    is_pair = is_sequence(bins) and len(several(bins) if isinstance(bins, Acc) else bins) == 2
    sides = list(
        zip(
            points,
            several(bins) if is_pair else (bins, bins),
            (None, None) if range is None else several(range),
            strict=True,
        )
    )
    grids = [_grid(v, count, span) for v, count, span in sides]
    (across, _), (along, _) = grids
    rows, columns = (maximum(edges.shape[0] - 1, 0) for edges in (across, along))

    def cell(k: Any) -> tuple[Any, Any]:
        (keep, row), (also, column) = (_binning(*grid)(v[k]) for grid, v in zip(grids, points))
        return keep & also, row * columns + column

    heavy = None if weights is None else astype(with_kind(weights, "biuf", "`weights`"), F64)
    totals = _tally(
        arange(points[0].size), heavy, node_of(rows * columns), I64 if heavy is None else F64, cell
    )
    totals = astype(totals.reshape(rows, columns), F64)
    if known(density, "`density`"):
        totals = totals / diff(across)[:, None] / diff(along) / basic.sum(totals)
    return totals, across, along


def _grid(points: Any, bins: Any, span: Any) -> tuple[Any, DType | None]:
    """`_edges` for `histogram2d`, in which the limits alone decide the type of the edges."""
    if span is None:
        return _edges(points, bins, span)
    dtype = result_type(*several(span), 1.0)
    edges, precision = _edges(astype(points, dtype), bins, span)
    return edges, precision if np.can_cast(points.dtype, dtype) else None


def _binning(edges: Any, precision: DType | None) -> Binning:
    count = maximum(edges.shape[0] - 1, 0)

    def by_arithmetic(item: Any) -> tuple[Any, Any]:
        item, low, high = astype(item, edges.dtype), edges[0], edges[count]
        x, start, stop = (
            astype(each, np.promote_types(each.dtype, np.float32)) for each in (item, low, high)
        )
        position = (x - start) / (stop - start) * count
        guess = astype(where(position > 0, where(position < count, position, count - 1), 0), I64)
        guess = minimum(guess, count - 1)

        def by_the_edges() -> Any:
            """Rounding may have put the guess one bin out."""
            found = guess - (item < edges[guess]) + (item >= edges[guess + 1])
            return minimum(maximum(found, 0), count - 1)

        # How far rounding can move an edge or a position, in bins.
        form = np.finfo(precision)
        reach = maximum(maximum(abs(start), abs(stop)), float(form.tiny) * count)
        doubt = _ROUNDINGS * float(form.eps) * count * (1 + reach / (stop - start))
        is_clear = abs(position - rint(position)) > doubt
        return (low <= item) & (item <= high), cond(is_clear, lambda: guess, by_the_edges)

    def by_search(item: Any) -> tuple[Any, Any]:
        passed = searchsorted(edges, item, side="right")
        return (passed > 0) & (item <= edges[count]), minimum(passed, count) - 1

    return by_search if precision is None else by_arithmetic


@scope.one_operation()
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    """The bin of each item, given edges that rise or fall. Bins hold their `right` or left edge."""
    items = with_kind(x, "biuf", "`x`")
    edges = with_rank(with_kind(bins, "biuf", "`bins`"), (1,), "`bins`")
    before, after = edges[:-1], edges[1:]
    # As in NumPy, the first two edges that differ decide, and a NaN there counts as a fall.
    count = before.shape[0]
    differ, rise = (where(x, arange(count), count) for x in (before != after, before < after))
    falls = basic.min(differ, initial=count) < basic.min(rise, initial=count)
    turns = where(falls, before < after, before > after)
    demand(basic.sum(turns) == 0, "`bins` must only rise or only fall")
    rising = compute(where(falls, flip(edges), edges))
    if edges.dtype.kind == "f":
        is_nan = rising != rising
        message = "NumPy's search is not defined for `bins` with a NaN below a number: drop the NaN"
        is_sorted = basic.sum(is_nan[:-1] & ~is_nan[1:]) == 0
        scope.require(node_of(is_sorted), scope.site(Unsupported, message))
    found = searchsorted(rising, items, side="left" if known(right, "`right`") else "right")
    return where(falls, edges.shape[0] - found, found)
