"""Writes out folds over a short, constant axis, so that the lanes can run across the long one.

fold(3, k -> d[i, k] * d[i, k])   ->   d[i, 0] * d[i, 0] + d[i, 1] * d[i, 1] + d[i, 2] * d[i, 2]
"""

import itertools
from collections.abc import Iterator

from fissile.analysis.cost import work
from fissile.analysis.extents import short_extent, short_size
from fissile.analysis.loop_nests import in_kernel, is_even, nests_of, own_loops
from fissile.ir.array import Fold, Generate, Program, Result, build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import apply, body_of, rewrite_program

#: The most work that unrolling one fold may leave as straight code.
_MOST_WORK = 400
#: More folds than this fill enough lanes when these run across them.
_MOST_FOLDS = 9


def unroll(program: Program) -> Program:
    unrolled: dict[Fold, Nodes | None] = {}

    nests = nests_of(program)

    def rule(node: Node) -> Node | None:
        if isinstance(node, Generate) and not in_kernel(nests.of(node)):
            return _item_by_item(node)
        if not (isinstance(node, Result) and isinstance(node.op, Fold)):
            return None
        if node.op not in unrolled:
            unrolled[node.op] = _written_out(node.op)
        results = unrolled[node.op]
        return results[node.position] if results else None

    return rewrite_program(program, rule)


def _items(op: Fold | Generate) -> Iterator[Nodes]:
    """The element of `op`, whose extents are short, at each index in row-major order."""
    for at in itertools.product(*[range(short_extent(e) or 0) for e in op.element.extents]):
        yield apply(op.element, [build.const(index) for index in at], op.anchor)


def _written_out(fold: Fold) -> Nodes | None:
    size = short_size(fold.element.extents)
    if size is None:
        return None
    body = body_of(fold.element) + body_of(fold.combine)
    if size * sum(map(work, body)) > _MOST_WORK or any(node.rank for node in body):
        return None
    total = fold.neutral
    for step, item in enumerate(_items(fold)):
        total = apply(fold.combine, total + item, fold.anchor) if step else item
    return total


def _item_by_item(op: Generate) -> Generate | None:
    """A short array of long folds, as folds of their own, which are then joined as siblings."""
    element = op.element
    size, loops = short_size(element.extents), own_loops(element)
    if not size or size > _MOST_FOLDS or not loops or not all(is_even(element, f) for f in loops):
        return None
    items = list(_items(op))

    def chosen(at: Nodes) -> Nodes:
        position, found = build.ravel(at, element.extents), items[0]
        for number, item in enumerate(items[1:], 1):
            here = build.prim("equal", position, build.const(number))
            found = tuple(build.prim("select", here, new, old) for new, old in zip(item, found))
        return found

    return build.generate(op.anchor, element.extents, chosen)
