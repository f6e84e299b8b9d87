"""Gives every fold and scan a neutral element, so that lanes and threads can start from it.

    fold(add, init, x)   ->  add(init, fold(add, neutral=-0.0, x))
    fold(f, init, x)     ->  some, v = fold(f on (some, value) pairs, neutral=(False, _), x)
                             f(init, v) if some else init

Afterwards a fold has no `init`: the seed is joined to its result, exactly once.
"""

from typing import Any

import numpy as np

from fissile.ir.array import (
    FALSE,
    TRUE,
    Affine,
    Fold,
    Lambda,
    Op,
    Prim,
    Program,
    Result,
    Scan,
    build,
)
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import apply, apply_if, postorder, redirect_program
from fissile.ir.types import BOOL, DType


def _identity(op: str, dtype: DType) -> Any:
    if dtype.kind == "c":
        return complex(-0.0, -0.0) if op == "add" else None
    if op in ("minimum", "maximum"):
        if dtype.kind == "f":
            return np.inf if op == "minimum" else -np.inf
        return np.iinfo(dtype).max if op == "minimum" else np.iinfo(dtype).min
    if op == "bitwise_and":
        return ~dtype.type(0)
    # -0.0 is the identity of addition: 0.0 + -0.0 is 0.0.
    return {"add": -0.0, "multiply": 1, "bitwise_or": 0, "bitwise_xor": 0}.get(op)


def operators(combine: Lambda) -> list[str | None]:
    """For each field: the commutative primitive that joins it to itself alone, if one does."""
    count = len(combine.results)
    found: list[str | None] = []
    for position, result in enumerate(combine.results):
        pair = {combine.params[position], combine.params[position + count]}
        match result:
            case Prim(op, dtype, args) if set(args) == pair and _identity(op, dtype) is not None:
                found.append(op)
            case Affine(terms, (1, 1), 0) if set(terms) == pair:
                found.append("add")
            case _:
                found.append(None)
    return found


def neutral_of(combine: Lambda) -> Nodes:
    """The identity of `combine`, if each field has one of `operators`; otherwise empty."""
    ops = operators(combine)
    if None in ops or combine.effects:
        return ()
    return tuple(
        build.const(_identity(op, r.dtype), r.dtype) for op, r in zip(ops, combine.results) if op
    )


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
        made = Fold(op.anchor, (), neutral, element, combine, op.commutative or bool(plain))
    made.mark(op.line)
    results = made.results
    if isinstance(op, Scan) or not op.init:
        return results[:count]
    if flagged:
        return apply_if(results[-1], op.combine, op.init + results[:-1], op.init)
    return apply(op.combine, op.init + results, op.anchor)


def monoids(program: Program) -> Program:
    targets: dict[Node, Node] = {}
    for node in postorder(program.roots):
        if isinstance(node, Fold | Scan):
            for position, value in enumerate(_with_neutral(node)):
                if value is not Result(node, position):
                    targets[Result(node, position)] = value
    return redirect_program(program, targets)
