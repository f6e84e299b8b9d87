"""The derivatives of primitives. Most are a column of their table; the rest are here.

A cotangent `c` acts on a tangent `t` as `real(c * t)`, as in JAX. So one linear map serves both
directions for a holomorphic function, with no conjugate.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from fissile.ir.array import Const, Map, Prim, build
from fissile.ir.array.build import prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.prims import PRIMITIVES
from fissile.transforms.activity import no_rule
from fissile.transforms.building import plus, zero


def _binary(op: str, swapped: bool = False) -> Callable[["Term", Any], "Term"]:
    def method(self: "Term", other: Any) -> "Term":
        return Term(prim(op, *(self.node, self.like(other))[:: -1 if swapped else 1]))

    return method


class Term:
    """A scalar in a formula of the table. Each primitive is a method."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def like(self, other: Any) -> Node:
        return other.node if isinstance(other, Term) else build.const(other, self.node.dtype)

    def __getattr__(self, op: str) -> Callable[..., "Term"]:
        return lambda *others: Term(prim(op, self.node, *map(self.like, others)))

    def constant(self, value: float) -> "Term":
        return Term(self.like(value))

    def raised(self, exponent: "Term") -> "Term":
        """A power. The derivative of a small one takes no logarithm."""
        match exponent.node:
            case Const(value=1):
                return self
            case Const(value=2):
                return self * self
            case Const(value=3):
                return self * self * self
        return Term(prim("power", self.node, exponent.node))

    def where(self, condition: "Term", otherwise: Any) -> "Term":
        return Term(prim("select", condition.node, self.node, self.like(otherwise)))

    def __neg__(self) -> "Term":
        return Term(prim("negative", self.node))

    __add__ = __radd__ = _binary("add")
    __or__ = _binary("bitwise_or")
    __mul__ = __rmul__ = _binary("multiply")
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)


def _scaled(node: Prim | Map, seed: Node, args: Nodes, out: Node, position: int) -> Node:
    """`seed` times the partial derivative by the argument at `position`."""
    derivative = PRIMITIVES[node.op].derivative
    if not derivative:
        raise no_rule(node)
    term: Term = derivative[position](Term(seed), Term(out), *map(Term, args))
    return term.node


def _direction(z: Node, size: Node) -> Nodes:
    """The parts of `z / size`, or zeros."""
    safe = prim("select", prim("equal", size, zero(size)), build.const(1, size.dtype), size)
    return tuple([prim("divide", prim(part, z), safe) for part in ("real", "imag")])


def _choice(node: Prim | Map, args: Nodes, out: Node) -> Node | None:
    """Where the result is the first of the last two arguments, if `node` picks one."""
    if node.op == "select":
        return args[0]
    is_extreme = node.op in ("minimum", "maximum") and node.dtype.kind == "c"
    return prim("equal", args[0], out) if is_extreme else None


def tangent(node: Prim | Map, args: Nodes, out: Node, tangents: Sequence[Node | None]) -> Node:
    """That of `out`, which is the primitive of `node` on the scalars `args`."""
    full = [zero(arg) if given is None else given for arg, given in zip(args, tangents)]
    if (first := _choice(node, args, out)) is not None:
        return prim("select", first, *full[-2:])
    if node.op in ("cast", "real", "imag", "complex"):
        return prim(node.op, *full, dtype=node.dtype)
    if node.op == "absolute" and args[0].dtype.kind == "c":
        pairs = zip(_direction(args[0], out), ("real", "imag"))
        return plus(prim("multiply", unit, prim(part, full[0])) for unit, part in pairs)
    given = [(k, seed) for k, seed in enumerate(tangents) if seed is not None]
    return plus(_scaled(node, seed, args, out, k) for k, seed in given)


def cotangent(
    node: Prim | Map, args: Nodes, out: Node, seed: Node, position: int, is_masked: bool
) -> Node:
    """What the cotangent `seed` of `out` adds to that of the argument at `position`."""
    arg = args[position]
    if (first := _choice(node, args, out)) is not None:
        sides = (zero(seed), seed) if position == len(args) - 1 else (seed, zero(seed))
        return prim("select", first, *sides)
    match node.op:
        case "cast" | "real":
            return build.cast(seed, arg.dtype)
        case "imag":
            return prim("complex", zero(seed), prim("negative", seed))
        case "complex":
            return prim("negative", prim("imag", seed)) if position else prim("real", seed)
        case "absolute" if arg.dtype.kind == "c":
            real, imag = (prim("multiply", seed, unit) for unit in _direction(arg, out))
            product = prim("complex", real, prim("negative", imag))
        case _:
            product = _scaled(node, seed, args, out, position)
    if not is_masked or node.op in _BOUNDED or _is_by_constant(product, seed):
        return product
    return protected(product, seed)


def protected(product: Node, seed: Node) -> Node:
    """`product`, but zero where `seed` is, even if the other factor is not finite."""
    # Only a NaN is replaced, so that the product keeps its own derivative by a seed of zero.
    lost = prim("equal", seed, zero(seed)), prim("not_equal", product, product)
    return prim("select", build.conjunction(lost), zero(product), product)


#: Their partial derivatives are finite, whatever the operands are.
_BOUNDED = frozenset(["add", "subtract", "negative", "minimum", "maximum"])


def _is_by_constant(product: Node, seed: Node) -> bool:
    match product:
        case Prim("multiply" | "divide", _, (left, Const() as right)) if left is seed:
            return bool(0 < abs(right.value) < math.inf)
    return product is seed


def unmasked(value: Node) -> Node | None:
    """The plain product, if `value` is one that `cotangent` has protected from NaN."""
    match value:
        case Prim("select", _, (Prim("bitwise_and", _, tests), Const(value=0), product)):
            return product if prim("not_equal", product, product) in tests else None
    return None
