"""Computes `float16` in `float32`, and rounds after each operation, as NumPy does.

    a * b + c   ->   f16(f32(f16(f32(a) * f32(b))) + f32(c))

Afterwards a `float16` is only moved, selected, bitcast, or cast to and from `float32`.
"""

from fissile.ir.array import Prim, Program
from fissile.ir.array.build import cast, const, prim
from fissile.ir.array.node import Node
from fissile.ir.array.walk import rewrite_program
from fissile.ir.types import F16, F32, F64, U64

#: The bits of a `float64` significand that a `float32` lacks.
_EXTRA = (1 << 52 - 23) - 1


def widen_halves(program: Program) -> Program:
    return rewrite_program(program, _widened)


def _widened(node: Node) -> Node | None:
    match node:
        case Prim("select" | "bitcast"):
            return None
        case Prim("cast", dtype, (value,)) if F16 in (dtype, value.dtype):
            # An integer that `float32` would round is far too large for `float16` anyway.
            return cast(cast(_rounded_to_odd(value) if value.dtype == F64 else value, F32), dtype)
        case Prim(op, dtype, args) if args[0].dtype == F16:
            return cast(prim(op, *[cast(arg, F32) for arg in args]), dtype)
    return None


def _rounded_to_odd(value: Node) -> Node:
    """`value` cut to 24 bits, the last of which is set if any that were dropped was.

    Rounding that to `float16` gives what rounding `value` itself would.
    """
    bits, extra = prim("bitcast", value, dtype=U64), const(_EXTRA, U64)
    sticky = prim("add", prim("bitwise_and", bits, extra), extra)
    kept = prim("bitwise_and", prim("bitwise_or", bits, sticky), prim("invert", extra))
    return prim("bitcast", kept, dtype=F64)
