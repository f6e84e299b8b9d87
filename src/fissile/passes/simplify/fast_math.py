"""What `fast_math=True` allows. Infinities and NaN keep their meaning.

a * b + c   ->  fma(a, b, c)
x[i] / s    ->  x[i] * (1 / s)       where s is the same for many i
a / sqrt(b) ->  a * rough_rsqrt(b) * (1 + e / 2)    where e is the error of the rough root
"""

from collections import Counter

from fissile.analysis.loop_nests import nests_of
from fissile.ir.array import Const, Prim, Program, build
from fissile.ir.array.build import prim
from fissile.ir.array.node import Node
from fissile.ir.array.walk import nodes_of, postorder, rewrite_program
from fissile.ir.types import F32, F64


def reciprocals(program: Program) -> Program:
    nests = nests_of(program)

    def rule(node: Node) -> Node | None:
        match node:
            case Prim("divide", dtype, (x, y)) if dtype in (F32, F64):
                if len(nests.of(y)) < len(nests.of(x)):
                    return prim("multiply", x, prim("divide", build.const(1, dtype), y))
        return None

    return rewrite_program(program, rule)


def _half_power(node: Node) -> tuple[Node, int]:
    """`node` as a power of the square root of its base."""
    match node:
        case Prim("sqrt", _, (base,)):
            return base, 1
        case Prim("power", _, (inner, Const() as exponent)):
            base, halves = _half_power(inner)
            if halves * exponent.value in (-3, -1, 1, 3):
                return base, round(halves * exponent.value)
        case Prim("multiply", _, (left, right)):
            for one, other in ((left, right), (right, left)):
                if isinstance(one, Prim) and one.op == "sqrt":
                    base, halves = _half_power(other)
                    if base is one.args[0] and halves > 0:
                        return base, halves + 1
    return node, 2


def _is_sum_of_squares(node: Node) -> bool:
    terms = postorder([node], lambda n: n.operands if isinstance(n, Prim) and n.op == "add" else ())
    return any(
        (isinstance(n, Prim) and n.op == "multiply" and n.args[0] is n.args[1]) for n in terms
    )


def _reciprocal_root(base: Node, halves: int) -> Node:
    """`base ** (-halves / 2)` for 1 or 3 halves, within 4 ULP."""

    def number(value: float) -> Node:
        return build.const(value, base.dtype)

    if halves == 3 and not _is_sum_of_squares(base):
        base = prim("add", base, number(0))  # -0.0 * sqrt(-0.0) is 0.0
    rough = prim("rough_rsqrt", base)
    if halves == 1:
        power, factors = rough, (prim("multiply", base, rough), rough)
    else:
        square = prim("multiply", rough, rough)
        power, factors = prim("multiply", square, rough), (base, square)
    error = prim("fma", prim("negative", factors[0]), factors[1], number(1))
    # At 0 and at infinity the error is no number, and `power` is right as it is.
    error = prim("select", prim("less", number(-0.25), error), error, number(-0.25))
    series = [1.0]
    for term in range(1, 2 if base.dtype == F32 else 5):
        series.append(series[-1] * (halves / 2 + term - 1) / term)
    factor = number(series.pop())
    while series:
        factor = prim("fma", factor, error, number(series.pop()))
    return prim("multiply", power, factor)


def reciprocal_roots(program: Program) -> Program:
    def rule(node: Node) -> Node | None:
        match node:
            case Prim("divide", dtype, (x, y)) if dtype in (F32, F64) and y.free:
                base, halves = _half_power(y)
                if halves in (1, 3) and (_is_rooted(y) or _is_sum_of_squares(base)):
                    return prim("multiply", x, _reciprocal_root(base, halves))
            case Prim("power", dtype) if dtype in (F32, F64):
                base, halves = _half_power(node)
                if halves in (-1, -3) and _is_sum_of_squares(base):
                    return _reciprocal_root(base, -halves)
        return None

    return rewrite_program(program, rule)


def _is_rooted(node: Node) -> bool:
    """Whether `node` takes a root by `sqrt`, which, unlike a power, has no value at -inf."""
    return any(isinstance(n, Prim) and n.op == "sqrt" for n in (node, *node.operands))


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
    uses = Counter(operand for node in nodes_of(program) for operand in node.operands)
    return rewrite_program(program, lambda node: contracted(node, uses))
