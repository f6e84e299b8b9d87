"""The distinct items of an array, found by sorting it."""

from typing import Any, NamedTuple

from fissile.ir.array import FALSE, TRUE, build
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Lacking
from fissile.ir.types import I64
from fissile.language.indices import checked_axis
from fissile.language.mutation.views import reshape_node
from fissile.language.ops import permutes
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, new_array
from fissile.library.arrays import as_array
from fissile.library.creation.constructors import zeros_like
from fissile.library.elementwise.formulas import isnan
from fissile.library.indexing import parsing
from fissile.library.reductions.cumulative import cumsum
from fissile.library.selection.taking import rearranged
from fissile.library.shape.manipulation import ravel
from fissile.library.sorting.sorts import argsort, sort

__all__ = ["unique", "unique_all", "unique_counts", "unique_inverse", "unique_values"]


class UniqueAllResult(NamedTuple):
    values: Any
    indices: Any
    inverse_indices: Any
    counts: Any


class UniqueCountsResult(NamedTuple):
    values: Any
    counts: Any


class UniqueInverseResult(NamedTuple):
    values: Any
    inverse_indices: Any


def _heads(ordered: Node, equal_nan: bool) -> Node:
    """Whether each item is the first of a run of equal ones."""

    def element(at: Nodes) -> list[Node]:
        (index,) = at
        later = prim("likely", prim("less", ZERO, index))
        before = prim("select", later, prim("subtract", index, ONE), ZERO)
        pair = [build.pinned_read(index, ordered, [i]) for i in (index, before)]
        differs = prim("not_equal", *pair)
        if equal_nan:
            differs = prim("select", prim("bitwise_and", *map(isnan, pair)), FALSE, differs)
        return [prim("bitwise_or", prim("invert", later), differs)]

    return scope.results(build.generate(scope.anchor(), ordered.shape, element))[0]


def _run_lengths(starts: Node, total: Node) -> Node:
    def element(at: Nodes) -> list[Node]:
        following = prim("add", at[0], ONE)
        (end,) = build.branch(
            prim("likely", prim("less", following, starts.shape[0])),
            lambda token: [build.pinned_read(token, starts, [following])],
            lambda _: [total],
        )
        return [prim("subtract", end, build.index(starts, at))]

    return scope.results(build.generate(scope.anchor(), starts.shape, element))[0]


def _unique(x: Any, needs_order: bool, equal_nan: bool = False) -> UniqueAllResult:
    """Positions are found only if `needs_order`, as sorting the values alone is faster."""
    array = as_array(x)
    flat = ravel(array)
    order = argsort(flat).node if needs_order else None
    ordered = sort(flat).node if order is None else rearranged(flat.node, order)
    heads = _heads(ordered, equal_nan)
    starts = parsing.kept(heads)
    values, counts = Acc(rearranged(ordered, starts)), Acc(_run_lengths(starts, ordered.shape[0]))
    if order is None:
        return UniqueAllResult(values, None, None, counts)
    ranks = (cumsum(Acc(heads)) - 1).node

    def element(at: Nodes) -> permutes.Write:
        return TRUE, [build.index(order, at)], [build.index(ranks, at)]

    (inverse,) = permutes.write([zeros_like(flat, I64).node], order.shape, element, "none")
    inverse = reshape_node(inverse, array.extents)
    return UniqueAllResult(values, Acc(rearranged(order, starts)), new_array(inverse), counts)


def unique_values(x: Any, /) -> Any:
    """The distinct items of `x`, in rising order. Each NaN is distinct."""
    return _unique(x, needs_order=False).values


def unique_counts(x: Any, /) -> UniqueCountsResult:
    """`unique_values`, and how often each occurs."""
    found = _unique(x, needs_order=False)
    return UniqueCountsResult(found.values, found.counts)


def unique_inverse(x: Any, /) -> UniqueInverseResult:
    """`unique_values`, and the position among them of each item of `x`."""
    found = _unique(x, needs_order=True)
    return UniqueInverseResult(found.values, found.inverse_indices)


def unique_all(x: Any, /) -> UniqueAllResult:
    """`unique_values`, where each first occurs, the inverse, and the counts."""
    return _unique(x, needs_order=True)


def unique(
    x: Any,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """NumPy's form of `unique_all`, with the parts that are asked for. NaNs are one by default."""
    array = as_array(x)
    if axis is not None and (checked_axis(axis, array.ndim) or array.ndim > 1):
        message = "unique rows are not supported: pack each row into one key, and leave out `axis`"
        raise mistake(Lacking, message)
    values, *parts = _unique(array, return_index or return_inverse, equal_nan)
    asked = zip(parts, (return_index, return_inverse, return_counts), strict=True)
    extras = [part for part, wanted in asked if wanted]
    return (values, *extras) if extras else values
