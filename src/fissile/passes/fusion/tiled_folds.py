"""Finds the folds that are worth tiling, and gives each a `Generate` of its own.

    generate(m, j -> c = fold(n, k -> x[k, j]);  fold(n, k -> (x[k, j] - c) ** 2))
    ->  c = generate(m, j -> fold(n, k -> x[k, j]))
        generate(m, j -> fold(n, k -> (x[k, j] - c[j]) ** 2))

A fold is a *contraction* if a block of its results shares operands along two axes, whatever its
operators are. It runs *down columns* if neighbouring results read neighbouring items.
"""

from collections.abc import Callable
from typing import NamedTuple

from fissile.analysis.accesses import (
    CONTIGUOUS,
    INTERLEAVED,
    Layouts,
    fold_costs,
    indices_of,
    last_index,
    moving_axes,
    read_cost,
    reads_in,
)
from fissile.analysis.cost import short_extent
from fissile.analysis.loop_nests import rewrite_outside_kernels
from fissile.ir.array import (
    Bounded,
    Cond,
    Fold,
    Generate,
    Index,
    IndexVar,
    Lambda,
    Op,
    Prim,
    Program,
    build,
)
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of, inside, is_plain, replace_inside, substitute
from fissile.passes.loops.unroll_and_jam import can_share_loops

#: Fewer columns than this leave too many lanes idle.
_FEWEST_COLUMNS = 4


class TiledFold(NamedTuple):
    fold: Fold
    #: Of a contraction: the index that its rows run along. The last index gives its columns.
    row: IndexVar | None = None


def own_loops(element: Lambda) -> list[Op]:
    """The operations, other than branches, that run directly in `element`."""
    body = body_of(element)
    inner = {id_ for node in body if isinstance(node, Lambda) for id_ in node.ids}
    return [
        node
        for node in body
        if isinstance(node, Op) and not isinstance(node, Cond) and inner.isdisjoint(node.free)
    ]


def is_even(element: Lambda, fold: Op) -> bool:
    """Whether `fold` takes the same steps for each item, and its totals can be joined anywhere."""
    return (
        isinstance(fold, Fold)
        and not element.effects
        and element.ids[-1] in fold.free
        and is_plain(fold.combine)
        and all(
            node.free.isdisjoint(element.ids)
            for node in (*fold.element.extents, *fold.neutral, fold.combine)
        )
    )


def _row_of(element: Lambda, fold: Fold, layouts: Layouts) -> IndexVar | None:
    *leading, column = indices_of(element)
    steps = body_of(fold.element)
    reads = [read for read in reads_in(steps) if column.id in read.free]
    if (short_extent(column.extent) or _FEWEST_COLUMNS) < _FEWEST_COLUMNS:
        return None
    for row in reversed(leading):
        shared = [read for read in reads if row.id not in read.free]
        if not shared or row.id not in fold.free or short_extent(row.extent) is not None:
            continue
        own = [n for n in steps if column.id in n.free and not is_operand(n, element, fold, row)]
        if can_share_loops(fold.results, row) and all(
            _is_cheap_in_lanes(node, column, layouts) for node in own
        ):
            return row
    return None


def is_operand(node: Node, element: Lambda, fold: Fold, without: IndexVar) -> bool:
    """Whether the scalar `node` can be computed ahead of `fold`, for all values of `without`."""
    function = fold.element
    known = (fold.free | {function.ids[1]}) - {without.id}
    return (
        node.free <= (known if function.effects else known | {function.ids[0]})
        and function.ids[1] in node.free
        and not isinstance(node, Op | Lambda)
        and not node.rank
    )


def _is_cheap_in_lanes(node: Node, column: IndexVar, layouts: Layouts) -> bool:
    if isinstance(node, Index):
        return read_cost(layouts, node, column) <= INTERLEAVED
    border = isinstance(node, Bounded) or (isinstance(node, Prim) and node.op == "likely")
    return not (border or node.rank)


def _runs_down_columns(element: Lambda, fold: Fold, layouts: Layouts) -> bool:
    column, step = last_index(element), fold.element.params[0]
    assert isinstance(step, IndexVar)
    across, along = fold_costs(layouts, only(element, fold))
    return across <= along and any(
        read_cost(layouts, read, column) == CONTIGUOUS
        and set(moving_axes(read, step)) - set(moving_axes(read, column))
        for read in reads_in(body_of(fold.element))
    )


def only(element: Lambda, fold: Fold) -> Lambda:
    """`element`, with the totals of `fold` as its results."""
    return Lambda(element.token, element.params, (), fold.results)


def tiled_fold(element: Lambda, layouts: Layouts) -> TiledFold | None:
    """The last fold of `element` that is a contraction or runs down columns."""
    for fold in reversed(own_loops(element)):
        if not (isinstance(fold, Fold) and is_even(element, fold)):
            continue
        if any(node.rank for node in body_of(only(element, fold))):
            continue
        row = _row_of(element, fold, layouts)
        if row is not None or _runs_down_columns(element, fold, layouts):
            return TiledFold(fold, row)
    return None


def separate_folds(program: Program, layouts: Layouts) -> Program:
    return rewrite_outside_kernels(program, (Fold,), lambda op: _separated(op, layouts))


def _separated(op: Generate, layouts: Layouts) -> Generate:
    while (tiled := tiled_fold(op.element, layouts)) is not None:
        element = op.element
        needed = set(inside(tiled.fold.operands, element.ids))
        others = [
            loop
            for loop in own_loops(element)
            if isinstance(loop, Fold)
            and tiled.fold not in inside([loop], element.ids)  # that would take it along
            and (loop in needed or (element.ids[-1] in loop.free and is_even(element, loop)))
            and not loop.free.isdisjoint(element.ids[1:])
        ]
        if not others:
            break
        op = materialise(op, others[0], lambda stored: _separated(stored, layouts))
    return op


def materialise(
    op: Generate, loop: Op, improved: Callable[[Generate], Generate] = lambda stored: stored
) -> Generate:
    """`op`, with the results of `loop` read from arrays."""
    element = op.element
    used = tuple(index for index in indices_of(element) if index.id in loop.free)
    # An index that the loop does not use may have no value at all.
    extents = [index.extent for index in used]
    some = build.prim("less", build.ZERO, build.size(set(element.extents) - set(extents)))
    extents[0] = build.prim("select", some, extents[0], build.ZERO)
    token, at = build.token(), build.index_vars(extents)
    values = {element.ids[0]: token} | {old.id: new for old, new in zip(used, at)}
    stored = Generate(op.anchor, Lambda(token, at, (), substitute(loop.results, values)))
    stored.mark(loop.line)
    stored = improved(stored)
    reads = {old: Index(new, used) for old, new in zip(loop.results, stored.results)}
    rest = replace_inside(element, reads)
    # What waited for the loop's checks now waits for the array.
    made = Generate(op.anchor, replace_inside(rest, {loop: reads[loop.results[0]]}))
    made.mark(op.line)
    return made
