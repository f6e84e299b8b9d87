"""Folds an array in the order of its memory, and transposes the totals, which are far fewer.

generate((n, m), (i, j) -> fold(p, k -> x[k, j, i]))
->  t = generate((m, n), (j, i) -> fold(p, k -> x[k, j, i]))
    generate((n, m), (i, j) -> t[j, i])
"""

from fissile.ir import build
from fissile.ir.array import Fold, Generate, Index, Lambda, Program
from fissile.ir.node import Node
from fissile.ir.walk import postorder, rewrite_program
from fissile.passes.accesses import Layouts, fold_costs, indices_of, per_item, reads_in
from fissile.passes.cost import short_extent
from fissile.passes.nests import Nests, in_kernel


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


def interchange(program: Program, layouts: Layouts) -> Program:
    if not any(isinstance(node, Fold) for node in postorder(program.roots)):
        return program
    nests = Nests(program.roots)

    def rule(node: Node) -> Node | None:
        if not isinstance(node, Generate) or in_kernel(nests.of(node)):
            return None
        if (turned := _better_order(node.element, layouts)) is None:
            return None
        totals, at = Generate(node.anchor, turned), build.index_vars(node.element.extents)
        source = tuple(at[node.element.params.index(index)] for index in turned.params)
        made = Generate(node.anchor, build.function(at, [Index(t, source) for t in totals.results]))
        totals.mark(node.line)
        made.mark(node.line)
        return made

    return rewrite_program(program, rule)
