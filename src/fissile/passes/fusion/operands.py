"""The operands of a contraction: what a block of its results computes once and shares.

fold(n, k -> exp(a[i, k]) * b[k, j])     exp(a[i, k]) for all j, and b[k, j] for all i
"""

from fissile.ir.array import Fold, Index, IndexVar, Lambda, Op
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of
from fissile.passes.fusion.tiled_folds import is_operand


def operands_of(element: Lambda, fold: Fold, without: IndexVar) -> list[Node]:
    """The largest parts of a step that read memory, and are the same for all values of an index."""
    steps, reading = body_of(fold.element), set[Node]()
    for node in steps:
        if isinstance(node, Index) or not reading.isdisjoint(node.operands):
            reading.add(node)
    ahead = {node for node in steps if is_operand(node, element, fold, without)}
    users = [node for node in steps if node not in ahead and not _is_part(node, without, ahead)]
    used = [operand for user in users for operand in user.operands] + [*fold.element.results]
    return [node for node in dict.fromkeys(used) if node in ahead and node in reading]


def _is_part(node: Node, without: IndexVar, ahead: set[Node]) -> bool:
    """Whether `node` is in a branch or a loop that is itself computed ahead."""
    return without.id not in node.free and isinstance(node, Op | Lambda) and bool(ahead)
