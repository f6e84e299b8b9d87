"""Which values of a step are kept for the way back, and which are computed again."""

from collections.abc import Mapping, Sequence

from fissile.ir.array import (
    Cond,
    Extent,
    Fold,
    Generate,
    Index,
    IndexVar,
    Lambda,
    Map,
    Op,
    Result,
    Tagged,
    Var,
)
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of, postorder
from fissile.ir.prims import PRIMITIVES
from fissile.transforms.distribution import is_looping
from fissile.transforms.reverse.sweep import COSTLY, Derivation
from fissile.transforms.shapes import is_broadcast, resolved
from fissile.transforms.tags import Rule


def residuals(
    roots: Sequence[Node],
    op: Op,
    function: Lambda,
    ids: frozenset[int],
    outside: frozenset[int],
    shared: Derivation,
    known: Mapping[Node, Node],
) -> list[Node]:
    """What to keep of one run of `function`, whose variables are `ids`, to compute `roots`.

    A loop keeps its state and what is costly, but no broadcast, which may never have been stored.
    Of an array that is updated in place, it keeps the items that were read. A branch keeps only
    those. `known` extents need no keeping.
    """
    ranks = {param.id: param.rank for param in function.params if isinstance(param, Var)}
    state = frozenset(ranks)
    original, kept = set(body_of(function)), []

    def is_kept(node: Node) -> bool:
        if _reads_volatile(node, shared):
            return not isinstance(op, Cond) or not shared.is_volatile(node)
        if isinstance(op, Cond):
            return False
        if isinstance(node, Index | Extent):
            return node.array in original and not state.isdisjoint(node.array.free)
        if isinstance(node, Var) or shared.is_volatile(node):
            return not isinstance(node, Var) or node.id in state
        # A row costs less to keep than the state from which it comes.
        is_row = 0 < node.rank < max([ranks.get(id_, 0) for id_ in node.free])
        if not (is_row or (node in original and _is_costly(node))):
            return False
        is_regular = all(ids.isdisjoint(resolved(extent, known).free) for extent in node.shape)
        return is_regular and not is_broadcast(node, ids)

    def operands(node: Node) -> Sequence[Node]:
        if node in known:
            return (known[node],)
        if ids.isdisjoint(node.free):
            return ()
        is_value = not isinstance(node, Op | Lambda | IndexVar)
        if is_value and node.free <= ids | outside and is_kept(node):
            kept.append(node)
            return ()
        return node.operands

    postorder(roots, operands)
    return kept


def _is_costly(node: Node) -> bool:
    match node:
        case Map():
            return PRIMITIVES[node.op].cost >= COSTLY
        case Result(Tagged(tag=tag)):
            return isinstance(tag, Rule)
        case Result(Generate() | Fold() as op):
            return is_looping(op)
        case Result(op):
            return not op.lambdas or (not node.rank and is_looping(op))
    return False


def _reads_volatile(node: Node, shared: Derivation) -> bool:
    if not shared.updated or isinstance(node, Extent):
        return False
    if not isinstance(node, Result):
        return any(shared.is_volatile(n) for n in node.operands if not isinstance(n, Op))
    op = node.op
    if isinstance(op, Tagged) and isinstance(value := op.values[node.position], Result):
        op = value.op
    inner = [each for function in op.lambdas for each in (function, *body_of(function))]
    used = {
        operand
        for user in (op, *inner)
        if not isinstance(user, Extent)
        for operand in user.operands
    }
    return any(
        shared.is_volatile(n) for n in used.difference(inner) if not isinstance(n, Op | Lambda)
    )
