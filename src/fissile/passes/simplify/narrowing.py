"""Does integer arithmetic in the fewest bits that its result needs, for more lanes in a register.

    uint8((77 * int32(r) + 150 * int32(g)) >> 8)  ->  uint8((77 * uint16(r) + 150 * uint16(g)) >> 8)
    uint8(minimum(int64(a) + int64(b), 255))      ->  uint8(minimum(uint16(a) + uint16(b), 255))

A cast demands only the low bits of its operand. That demand passes down through most operations.
The others need whole operands, so range analysis must show that those fit.
"""

from fissile.analysis.bounds.ranges import Ranges
from fissile.ir.array import Affine, Const, Prim, Program, build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import rewrite_program
from fissile.ir.types import DType, unsigned

#: The low bits of their results follow from the low bits of their operands.
_LOW_BITS = frozenset(
    (
        "add",
        "subtract",
        "multiply",
        "negative",
        "invert",
        "bitwise_and",
        "bitwise_or",
        "bitwise_xor",
    )
)
_DEEPEST = 32


def narrow_integers(program: Program) -> Program:
    ranges = Ranges()

    def rule(node: Node) -> Node | None:
        match node:
            case Prim("cast", to, (wide,)) if to.kind in "iu" and wide.dtype.kind in "iu":
                for size in [
                    size for size in (1, 2, 4) if to.itemsize <= size < wide.dtype.itemsize
                ]:
                    narrowing = _Narrowing(unsigned(size), ranges)
                    if (low := narrowing.low(wide, 8 * to.itemsize)) is not None:
                        return build.cast(low, to) if narrowing.gains else None
        return None

    return rewrite_program(program, rule)


class _Narrowing:
    def __init__(self, dtype: DType, ranges: Ranges) -> None:
        self.dtype, self.width, self.ranges = dtype, 8 * dtype.itemsize, ranges
        #: Whether it has met an operation that is not of `_LOW_BITS`. LLVM narrows those itself.
        self.gains = False
        self._done: dict[tuple[Node, int], Node | None] = {}

    def low(self, node: Node, bits: int, depth: int = 0) -> Node | None:
        """A value of the narrow type that agrees with `node` in its low `bits`."""
        if (node, bits) not in self._done:
            self._done[node, bits] = self._low(node, bits, depth + 1) if depth < _DEEPEST else None
        return self._done[node, bits]

    def _low(self, node: Node, bits: int, depth: int) -> Node | None:
        match node:
            case Const():
                return build.cast(node, self.dtype)
            case Prim("cast", _, (x,)) if x.dtype.kind in "biu":
                return build.cast(x, self.dtype)
            case Affine(terms, scales, offset):
                total = build.cast(build.const(offset), self.dtype)
                for term, scale in zip(terms, scales):
                    part = self._applied("multiply", (term, build.const(scale)), bits, depth)
                    if part is None:
                        return None
                    total = build.prim("add", total, part)
                return total
            case Prim(op, _, args) if op in _LOW_BITS:
                return self._applied(op, args, bits, depth)
            case Prim(op, _, args) if self._keeps(op, args, bits):
                self.gains |= op != "left_shift"
                return self._applied(op, args, self.width, depth)
        return None

    def _keeps(self, op: str, args: Nodes, bits: int) -> bool:
        """Whether `op` gives the same low `bits` on its operands cut down to the narrow type."""
        match op, args:
            case "left_shift" | "right_shift", (x, Const(value=count)) if 0 <= count < self.width:
                return op == "left_shift" or bits + count <= self.width or self._fits(x)
            case ("minimum" | "maximum", _) | ("floor_divide" | "remainder", (_, Const())):
                return all(map(self._fits, args))
        return False

    def _fits(self, node: Node) -> bool:
        low, high = self.ranges.of(node)
        return low >= 0 and high < 1 << self.width

    def _applied(self, op: str, args: Nodes, bits: int, depth: int) -> Node | None:
        parts = [part for arg in args if (part := self.low(arg, bits, depth)) is not None]
        return build.prim(op, *parts) if len(parts) == len(args) else None
