"""Unroll-and-jam: copies of an element for several values of one index, sharing their loops.

fold(n, k -> a[i, k] * b[k, j])  for i = 0, 1
->  fold(n, k -> (a[0, k] * b[k, j], a[1, k] * b[k, j]))
"""

from collections.abc import Sequence

from fissile.ir.array import TRUE, Cond, Fold, For, IndexVar, Lambda, Op, Result, build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import inside, substitute
from fissile.passes.fusion.horizontal import join_folds


def can_share_loops(roots: Nodes, index: IndexVar) -> bool:
    """Whether every loop that depends on `index` runs the same steps for each of its values."""
    for node in _dependent(roots, index):
        if isinstance(node, Fold):
            if index.id in node.combine.free or any(
                index.id in e.free for e in node.element.extents
            ):
                return False
        elif isinstance(node, Cond):
            if any(isinstance(inner, Fold | For) for inner in _in_branches(node)):
                return False
        elif node.rank or isinstance(node, Op):
            return False
    return True


def _in_branches(branch: Cond) -> list[Node]:
    sides = branch.lambdas
    roots = [root for side in sides for root in side.effects + side.results]
    return inside(roots, [id_ for side in sides for id_ in side.ids])


def _dependent(roots: Nodes, index: IndexVar) -> list[Node]:
    return [node for node in inside(roots, [index.id]) if index.id in node.free]


def jam(roots: Nodes, index: IndexVar, values: Sequence[Node]) -> list[Nodes]:
    """`roots` for each of `values` in place of `index`.

    The copies of a branch bind the same token, so the result is for lowering only.
    """
    if not can_share_loops(roots, index):
        return [substitute(roots, {index.id: value}) for value in values]
    copies: list[dict[Node, Node]] = [{index: value} for value in values]
    for node in _dependent(roots, index):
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
    anchor = build.after([copy.get(fold.anchor, fold.anchor) for copy in copies], TRUE)
    joined, positions = join_folds(
        anchor, Lambda(own.token, own.params, effects, items), [fold] * len(copies)
    )
    found = iter(positions)
    for copy in copies:
        copy.update({result: Result(joined, next(found)) for result in fold.results})
