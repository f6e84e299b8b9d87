"""Folds an array in the order of its memory, and transposes the totals, which are far fewer.

generate((n, m), (i, j) -> fold(p, k -> x[k, j, i]))
->  t = generate((m, n), (j, i) -> fold(p, k -> x[k, j, i]))
    generate((n, m), (i, j) -> t[j, i])

The total of a row whose items lie far apart is stored too, so that its fold can run down columns.
"""

from functools import partial

from fissile.analysis.accesses import (
    CONTIGUOUS,
    Layouts,
    fold_costs,
    indices_of,
    last_index,
    per_item,
    read_cost,
    reads_cost,
    reads_in,
)
from fissile.analysis.cost import short_extent
from fissile.analysis.loop_nests import rewrite_outside_kernels
from fissile.ir.array import Fold, Generate, Index, Lambda, Op, Program, build
from fissile.passes.fusion.tiled_folds import materialise, own_loops


def _reads_each_item_once(element: Lambda) -> bool:
    """Whether a long fold has a read that no two items share. A contraction packs its reads."""
    return any(
        {*element.ids[1:], fold.element.ids[-1]} <= read.free
        for fold in per_item(element)
        if isinstance(fold, Fold) and short_extent(fold.element.extents[-1]) is None
        for read in reads_in(per_item(fold.element))
    )


def _better_order(element: Lambda, layouts: Layouts) -> Lambda | None:
    if element.effects or not _reads_each_item_once(element):
        return None
    indices, limit = indices_of(element), min(fold_costs(layouts, element)) / 2
    for last in indices[:-1]:
        order = (*[index for index in indices if index is not last], last)
        turned = Lambda(element.token, order, (), element.results)
        if short_extent(last.extent) is None and fold_costs(layouts, turned)[0] <= limit:
            return turned
    return None


def _totals_transposed(op: Generate, layouts: Layouts) -> Generate:
    if (turned := _better_order(op.element, layouts)) is None:
        return op
    totals, at = Generate(op.anchor, turned), build.index_vars(op.element.extents)
    source = tuple(at[op.element.params.index(index)] for index in turned.params)
    made = Generate(op.anchor, build.function(at, [Index(t, source) for t in totals.results]))
    totals.mark(op.line)
    made.mark(op.line)
    return made


def _gathers_a_row(element: Lambda, loop: Op, layouts: Layouts) -> bool:
    """Whether `loop` is a long fold for each row, whose reads lie together across the rows."""
    if not isinstance(loop, Fold) or element.effects or element.ids[-1] in loop.free:
        return False
    step, steps = last_index(loop.element), per_item(loop.element)
    if short_extent(step.extent) is not None or any(node.rank for node in steps):
        return False
    return step.extent.free.isdisjoint(element.ids) and any(
        2 * reads_cost(layouts, steps, row) < reads_cost(layouts, steps, step)
        for row in indices_of(element)
        if short_extent(row.extent) is None
        and any(read_cost(layouts, read, row) == CONTIGUOUS for read in reads_in(steps))
    )


def _interchanged(op: Generate, layouts: Layouts) -> Generate:
    while rows := [f for f in own_loops(op.element) if _gathers_a_row(op.element, f, layouts)]:
        op = materialise(op, rows[0], partial(_totals_transposed, layouts=layouts))
    return _totals_transposed(op, layouts)


def interchange(program: Program, layouts: Layouts) -> Program:
    return rewrite_outside_kernels(program, (Fold,), partial(_interchanged, layouts=layouts))
