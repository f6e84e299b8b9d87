"""Does integer arithmetic in the fewest bits that its result needs, for more lanes in a register.

uint8((77 * int32(r) + 150 * int32(g)) >> 8)  ->  uint8((77 * uint16(r) + 150 * uint16(g)) >> 8)
"""

from fissile.ir.array import Const, Prim, Program, build
from fissile.ir.array.node import Node
from fissile.ir.array.walk import rewrite_program
from fissile.ir.types import DType, unsigned

#: The low bits of their results follow from the low bits of their operands.
_LOW_BITS = frozenset(("add", "subtract", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor"))
_DEEPEST = 32


def _low_part(root: Node, dtype: DType) -> Node | None:
    """`root` cut down to `dtype`, if all of its arithmetic can be done there."""
    done: dict[Node, Node | None] = {}

    def narrowed(node: Node, depth: int) -> Node | None:
        match node:
            case Const():
                return build.cast(node, dtype)
            case Prim("cast", _, (x,)) if x.dtype.kind in "biu":
                return build.cast(x, dtype)
            case Prim(op, _, args) if op in _LOW_BITS and depth < _DEEPEST:
                for arg in args:
                    if arg not in done:
                        done[arg] = narrowed(arg, depth + 1)
                parts = [part for arg in args if (part := done[arg]) is not None]
                return build.prim(op, *parts) if len(parts) == len(args) else None
        return None

    return narrowed(root, 0)


def narrow_integers(program: Program) -> Program:
    def rule(node: Node) -> Node | None:
        match node:
            case Prim("cast", to, (Prim("right_shift", wide, (x, Const() as count)),)):
                size = 2 * to.itemsize
                if to.kind in "iu" and size < wide.itemsize and 0 <= count.value <= size * 4:
                    low = _low_part(x, unsigned(size))
                    if low is not None:
                        shift = build.const(count.value, low.dtype)
                        return build.cast(build.prim("right_shift", low, shift), to)
        return None

    return rewrite_program(program, rule)
