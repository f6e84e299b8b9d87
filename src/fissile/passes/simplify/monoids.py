"""Gives every fold and scan a neutral element, so that lanes and threads can start from it.

    fold(add, init, x)   ->  add(init, fold(add, neutral=-0.0, x))
    fold(f, init, x)     ->  some, v = fold(f on (some, value) pairs, neutral=(False, _), x)
                             f(init, v) if some else init

Afterwards a fold has no `init`: the seed is joined to its result, exactly once.
"""

from fissile.analysis.operators import neutral_of
from fissile.ir.array import (
    FALSE,
    TRUE,
    Fold,
    Lambda,
    Op,
    Program,
    Result,
    Scan,
    build,
)
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import apply, apply_if, nodes_of, redirect_program
from fissile.ir.types import BOOL


def optional(combine: Lambda) -> tuple[Lambda, Nodes]:
    """`combine` with one more field, which says whether there is a value; and its identity."""
    dtypes = [*[result.dtype for result in combine.results], BOOL]
    left, right = (tuple(build.var(dtype) for dtype in dtypes) for _ in range(2))
    either = tuple(build.prim("select", left[-1], a, b) for a, b in zip(left[:-1], right[:-1]))
    both = build.prim("bitwise_and", left[-1], right[-1])
    joined = apply_if(both, combine, left[:-1] + right[:-1], either)
    some = build.prim("bitwise_or", left[-1], right[-1])
    neutral = (*[build.const(0, dtype) for dtype in dtypes[:-1]], FALSE)
    return build.function(left + right, (*joined, some)), neutral


def _with_neutral(op: Fold | Scan) -> Nodes:
    element, combine, count = op.element, op.combine, len(op.outputs)
    plain = neutral_of(combine)
    neutral = op.neutral or plain
    flagged = not neutral
    if flagged:
        combine, neutral = optional(combine)
        element = Lambda(element.token, element.params, element.effects, (*element.results, TRUE))
    made: Op
    if isinstance(op, Scan):
        init = (*op.init, TRUE) if flagged and op.init else op.init
        made = Scan(op.anchor, init, neutral, element, combine, op.axis, op.reverse)
    else:
        commutative = op.commutative or bool(plain)
        made = Fold(op.anchor, (), neutral, element, combine, commutative, op.products)
    made.mark(op.line)
    results = made.results
    if isinstance(op, Scan) or not op.init:
        return results[:count]
    if flagged:
        return apply_if(results[-1], op.combine, op.init + results[:-1], op.init)
    return apply(op.combine, op.init + results, op.anchor)


def monoids(program: Program) -> Program:
    targets: dict[Node, Node] = {}
    for node in nodes_of(program):
        if isinstance(node, Fold | Scan):
            for position, value in enumerate(_with_neutral(node)):
                if value is not Result(node, position):
                    targets[Result(node, position)] = value
    return redirect_program(program, targets)
