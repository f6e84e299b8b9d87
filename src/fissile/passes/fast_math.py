"""What `fast_math=True` allows. Infinities and NaN keep their meaning.

a * b + c   ->  fma(a, b, c)
x[i] / s    ->  x[i] * (1 / s)       where s is the same for many i
"""

from collections import Counter

from fissile.ir import build
from fissile.ir.array import Prim, Program
from fissile.ir.build import prim
from fissile.ir.node import Node
from fissile.ir.types import F32, F64
from fissile.ir.walk import postorder, rewrite_program
from fissile.passes.nests import Nests


def reciprocals(program: Program) -> Program:
    nests = Nests(program.roots)

    def rule(node: Node) -> Node | None:
        match node:
            case Prim("divide", dtype, (x, y)) if dtype in (F32, F64):
                if len(nests.of(y)) < len(nests.of(x)):
                    return prim("multiply", x, prim("divide", build.const(1, dtype), y))
        return None

    return rewrite_program(program, rule)


def contracted(node: Node, uses: Counter[Node] | None = None) -> Node | None:
    """A sum with a product as one fused operation. Of two products, it takes the less used."""
    if not (isinstance(node, Prim) and node.op in ("add", "subtract") and node.dtype in (F32, F64)):
        return None
    sides = [k for k, arg in enumerate(node.args) if isinstance(arg, Prim) and arg.op == "multiply"]
    if not sides:
        return None
    side = min(reversed(sides), key=lambda k: uses[node.args[k]] if uses else 0)
    product, other = node.args[side], node.args[1 - side]
    if (
        product.free < node.free
        and product.free != other.free
        and len(product.free) < len(other.free)
    ):
        return None  # the product is computed outside the loop
    a, b = product.operands
    if node.op == "subtract":
        a, other = (prim("negative", a), other) if side else (a, prim("negative", other))
    return prim("fma", a, b, other)


def contract(program: Program) -> Program:
    uses = Counter(operand for node in postorder(program.roots) for operand in node.operands)
    return rewrite_program(program, lambda node: contracted(node, uses))
