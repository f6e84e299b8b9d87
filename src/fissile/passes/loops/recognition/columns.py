"""A loop whose independent steps each work down a column, as operations on all columns at once.

    for j:  r = q @ a[:, j];  a[:, j] -= r * q
    ->      r = generate(j -> fold(i -> q[i] * a[i, j]));  permute((i, j) -> a[i, j] - r[j] * q[i])

It is loop distribution, and then an interchange, after which the lanes run along the rows.
"""

from functools import partial

from fissile.analysis.accesses import reads_in
from fissile.analysis.dependence.steps import Step, is_loop
from fissile.analysis.loop_nests import own_loops
from fissile.analysis.versions import is_single_write, target_of
from fissile.ir.array import (
    Bounded,
    Check,
    Fold,
    For,
    Generate,
    Index,
    Lambda,
    Op,
    Permute,
    Result,
    build,
)
from fissile.ir.array.build import ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, substitute
from fissile.passes.building import Code, call, versioned


def _parts(step: Step) -> list[Op]:
    return [op for op in step.body if isinstance(op, Op) and step.home(op) is step.function]


def runs_down_columns(step: Step) -> bool:
    """Whether memory favours lanes across the steps, and each operation can take all of them."""
    parts = _parts(step)
    if step.scalars or not all(_can_widen(step, op) for op in parts):
        return False
    return sum(_votes(step, op) for op in parts if is_loop(op)) > 0


def _can_widen(step: Step, op: Op) -> bool:
    if not isinstance(op, Generate | Fold | Permute):
        return False
    element, own = op.element, step.function.ids
    if len(element.params) != 1 or own_loops(element):
        return False
    if not all(node.free.isdisjoint(own) for node in (*element.extents, *op.lambdas[1:])):
        return False
    if not isinstance(op, Permute):
        return True
    versions = {version for at in step.arrays for version in step.versions(at)}
    return op.collisions == "none" and versions.issuperset(op.defaults)


def _votes(step: Step, op: Op) -> int:
    """The accesses that are contiguous across the steps, less those that are so within one."""
    element, [index], total = op.lambdas[0], step.indices, 0
    accesses = [read.indices for read in reads_in(body_of(element))]
    for subscripts in accesses + ([target_of(op)] if isinstance(op, Permute) else []):
        *leading, last = (step.values.of(subscript).free for subscript in subscripts)
        if any(element.ids[-1] in free for free in leading):
            total += index.id in last
        if any(index.id in free for free in leading):
            total -= element.ids[-1] in last
    return total


def can_distribute(step: Step) -> bool:
    """Whether only its operations and reads take its arrays, and no check is for one step alone."""
    body = step.function

    def is_plain(node: Node) -> bool:
        if isinstance(node, Check | Bounded) and step.home(node) is body:
            return node.free.isdisjoint(body.ids[1:])
        if node.rank:
            return isinstance(node, Result) or node in step.state
        takes_array = any(x.rank and not x.free.isdisjoint(body.ids) for x in node.operands)
        return not takes_array or isinstance(node, Index | Permute)

    return all(map(is_plain, step.body))


def across_columns(op: For) -> Code:
    """`op`, whose steps are independent, run down columns and can be distributed."""
    has_steps = prim("less", ZERO, op.body.extents[0])
    return versioned(op, has_steps, partial(_distributed, op), lambda _: Code((), op.init))


def _distributed(op: For, anchor: Node) -> Code:
    body, step = op.body, Step(op.body)
    [index], parts, private = step.indices, _parts(step), set[Node]()
    done: dict[Node, Node] = {body.token: anchor, **dict(zip(step.state, op.init))}

    def new(node: Node) -> Node:
        return done.get(node, node)

    def widened(element: Lambda, is_single: bool = False) -> Lambda:
        """`element`, with the step as its last index. A single item needs no index of its own."""
        token, at = build.token(), build.index_vars((*element.extents[is_single:], index.extent))
        code = call(element, (ZERO,) if is_single else at[:-1], token)
        effects, results = len(code.effects), code.effects + code.results
        roots: Nodes = substitute(results, {index.id: at[-1]})
        return Code(roots[:effects], roots[effects:]).as_function(token, at)

    for node in step.body:
        if node in done:
            continue
        if isinstance(node, Index) and node.array in private:
            done[node] = Index(new(node.array), (*map(new, node.indices), index))
            continue
        made = build.remake(node, new)
        if node in parts:
            match made:
                case Fold():
                    totals = made.results
                    made = Generate(anchor, widened(build.function((), totals)))
                    assert isinstance(node, Fold)
                    done |= {x: Index(y, (index,)) for x, y in zip(node.results, made.results)}
                case Generate(_, element):
                    assert isinstance(node, Generate)
                    made = Generate(anchor, widened(element))
                    private.update(node.results)
                case Permute(element=element):
                    wide = widened(element, is_single_write(made))
                    made = made.replace(anchor=anchor, element=wide)
        done[node] = made.mark(node.line)
    return Code(tuple(map(new, body.effects)), tuple(map(new, body.results)))
