"""Unroll-and-jam: copies of an element for several values of one index, sharing their loops.

fold(n, k -> a[i, k] * b[k, j])  for i = 0, 1
->  fold(n, k -> (a[0, k] * b[k, j], a[1, k] * b[k, j]))
"""

from collections.abc import Sequence

from fissile.analysis.extents import short_extent
from fissile.analysis.loop_nests import can_share_loops, dependents
from fissile.ir.array import Fold, IndexVar, Lambda, Result, build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import substitute
from fissile.passes.fusion.horizontal import join_folds


def unrolled(element: Lambda, indices: Sequence[IndexVar]) -> Lambda:
    """`element` without the short `indices`. Each result becomes one for each of their values."""
    size, copies = len(element.roots), [element.roots]
    for index in indices:
        values = [build.const(k) for k in range(short_extent(index.extent) or 0)]
        jammed = jam(sum(copies, ()), index, values)
        copies = [each[k * size : (k + 1) * size] for k in range(len(copies)) for each in jammed]
    effects = len(element.effects)
    return element.replace(
        params=tuple([param for param in element.params if param not in indices]),
        effects=build.live_effects(effect for copy in copies for effect in copy[:effects]),
        results=tuple([copy[k] for k in range(effects, size) for copy in copies]),
    )


def jam(roots: Nodes, index: IndexVar, values: Sequence[Node]) -> list[Nodes]:
    """`roots` for each of `values` in place of `index`.

    The copies of a branch bind the same token, so the result is for lowering only.
    """
    if not can_share_loops(roots, index):
        return [substitute(roots, {index.id: value}) for value in values]
    copies: list[dict[Node, Node]] = [{index: value} for value in values]
    for node in dependents(roots, index):
        if isinstance(node, Fold):
            _join(node, copies)
        elif not (node is index or (isinstance(node, Result) and isinstance(node.op, Fold))):
            for copy in copies:
                copy[node] = build.remake(node, lambda operand: copy.get(operand, operand))  # noqa: B023
    return [tuple(copy.get(root, root) for root in roots) for copy in copies]


def _join(fold: Fold, copies: list[dict[Node, Node]]) -> None:
    own = fold.element
    effects = build.live_effects(copy.get(e, e) for copy in copies for e in own.effects)
    items = tuple(copy.get(item, item) for copy in copies for item in own.results)
    anchor = build.anchor(*[copy.get(fold.anchor, fold.anchor) for copy in copies])
    joined, positions = join_folds(
        anchor, Lambda(own.token, own.params, effects, items), [fold] * len(copies)
    )
    found = iter(positions)
    for copy in copies:
        copy.update({result: Result(joined, next(found)) for result in fold.results})
