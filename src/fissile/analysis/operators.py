"""What a combining function is: which primitives it applies, its identity, and if it rounds."""

from typing import Any

import numpy as np

from fissile.ir.array import Affine, Lambda, Prim, build
from fissile.ir.array.node import Nodes
from fissile.ir.array.walk import body_of
from fissile.ir.types import DType

_EXACT_OPS = frozenset(("minimum", "maximum", "select", "negative", "absolute"))


def identity(op: str, dtype: DType) -> Any:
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
            case Prim(op, dtype, args) if set(args) == pair and identity(op, dtype) is not None:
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
        build.const(identity(op, r.dtype), r.dtype) for op, r in zip(ops, combine.results) if op
    )


def rounds(combine: Lambda) -> bool:
    """Whether the result depends on how the operands are grouped."""
    return any(
        isinstance(node, Prim) and node.dtype.kind == "f" and node.op not in _EXACT_OPS
        for node in body_of(combine)
    )
