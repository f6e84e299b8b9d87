"""Loop interchange: folds in the order of memory, and transposes the totals, which are fewer.

generate((n, m), (i, j) -> fold(p, k -> x[k, j, i]))
->  t = generate((m, n), (j, i) -> fold(p, k -> x[k, j, i]))
    generate((n, m), (i, j) -> t[j, i])
"""

from fissile.analysis.accesses import fold_costs, reads_in
from fissile.analysis.extents import short_extent
from fissile.analysis.layouts import Layouts
from fissile.analysis.loop_nests import indices_of, per_item
from fissile.ir.array import Fold, Generate, Index, Lambda, build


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


def interchanged(op: Generate, layouts: Layouts) -> Generate:
    if (turned := _better_order(op.element, layouts)) is None:
        return op
    totals, at = op.replace(element=turned), build.index_vars(op.element.extents)
    source = tuple(at[op.element.params.index(index)] for index in turned.params)
    return op.replace(element=build.function(at, [Index(t, source) for t in totals.results]))
