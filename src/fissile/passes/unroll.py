"""Writes out folds over a short, constant axis, so that the lanes can run across the long one.

fold(3, k -> d[i, k] * d[i, k])   ->   d[i, 0] * d[i, 0] + d[i, 1] * d[i, 1] + d[i, 2] * d[i, 2]
"""

import itertools

from fissile.ir import build
from fissile.ir.array import Fold, Program, Result
from fissile.ir.node import Node, Nodes
from fissile.ir.walk import apply, body_of, rewrite_program
from fissile.passes.cost import short_extent, short_size, work

#: The most work that unrolling one fold may leave as straight code.
_MOST_WORK = 400


def unroll(program: Program) -> Program:
    unrolled: dict[Fold, Nodes | None] = {}

    def rule(node: Node) -> Node | None:
        if not (isinstance(node, Result) and isinstance(node.op, Fold)):
            return None
        if node.op not in unrolled:
            unrolled[node.op] = _written_out(node.op)
        results = unrolled[node.op]
        return results[node.position] if results else None

    return rewrite_program(program, rule)


def _written_out(fold: Fold) -> Nodes | None:
    size = short_size(fold.element.extents)
    if size is None:
        return None
    body = body_of(fold.element) + body_of(fold.combine)
    if size * sum(map(work, body)) > _MOST_WORK or any(node.rank for node in body):
        return None
    total = fold.neutral
    ranges = [range(short_extent(extent) or 0) for extent in fold.element.extents]
    for step, at in enumerate(itertools.product(*ranges)):
        item = apply(fold.element, [build.const(index) for index in at], fold.anchor)
        total = apply(fold.combine, total + item, fold.anchor) if step else item
    return total
