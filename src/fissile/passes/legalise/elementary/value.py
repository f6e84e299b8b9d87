"""Scalar nodes with operators, so that an expansion reads like its formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fissile.ir.array import TRUE, Const, Lambda, Lookup, While, build
from fissile.ir.array.node import Node
from fissile.ir.types import DType, unsigned
from fissile.passes.machine import Maths


@dataclass(frozen=True)
class Context:
    """One run of the pass."""

    maths: Maths
    #: Interning cannot share work that holds a branch, as each branch has a fresh token.
    shared: dict[tuple[object, ...], Any] = field(default_factory=dict)


class Format(NamedTuple):
    """The layout of a binary floating-point type."""

    width: int
    fraction_bits: int
    bias: int

    @property
    def tiny(self) -> float:
        """The smallest normal number."""
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, which is left in the low bits."""
        return 1.5 * 2.0**self.fraction_bits

    @property
    def fraction_mask(self) -> int:
        return (1 << self.fraction_bits) - 1

    @property
    def sign_mask(self) -> int:
        return 1 << self.width - 1


_FORMATS = {4: Format(32, 23, 127), 8: Format(64, 52, 1023)}

Operand: TypeAlias = "Scalar | float | Fraction"
Pin: TypeAlias = Callable[["Scalar"], "Scalar"]


def _operator(op: str, swap: bool = False) -> Callable[[Scalar, Operand], Scalar]:
    def method(self: Scalar, other: Operand) -> Scalar:
        return self.like(other).prim(op, self) if swap else self.prim(op, other)

    return method


@dataclass(frozen=True, eq=False)
class Scalar:
    """A scalar node. Python numbers beside it take its type."""

    node: Node
    context: Context

    __add__ = _operator("add")
    __radd__ = _operator("add", swap=True)
    __sub__ = _operator("subtract")
    __rsub__ = _operator("subtract", swap=True)
    __mul__ = _operator("multiply")
    __rmul__ = _operator("multiply", swap=True)
    __truediv__ = _operator("divide")
    __rtruediv__ = _operator("divide", swap=True)
    __and__ = _operator("bitwise_and")
    __or__ = _operator("bitwise_or")
    __xor__ = _operator("bitwise_xor")
    __lshift__ = _operator("left_shift")
    __rshift__ = _operator("right_shift")
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("less", swap=True)
    __ge__ = _operator("less_equal", swap=True)
    equals = _operator("equal")
    differs = _operator("not_equal")
    copysign = _operator("copysign")

    def __neg__(self) -> Scalar:
        return self.prim("negative")

    def __abs__(self) -> Scalar:
        return self.prim("absolute")

    def __invert__(self) -> Scalar:
        return self.prim("invert")

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def maths(self) -> Maths:
        return self.context.maths

    @property
    def format(self) -> Format:
        return _FORMATS[self.dtype.itemsize]

    @property
    def double(self) -> bool:
        return self.dtype.itemsize == 8

    @property
    def ulps(self) -> int:
        """The error allowed in a function of this value."""
        return 4 if self.maths.fast else 1 if self.double else 2

    @property
    def permute_items(self) -> int:
        """The longest table of this type that is read without a gather."""
        return self.maths.permute_bytes // self.dtype.itemsize

    def wrap(self, node: Node) -> Scalar:
        return Scalar(node, self.context)

    def like(self, other: Operand) -> Scalar:
        if isinstance(other, Scalar):
            return other
        if self.dtype.kind == "f":
            return self.wrap(build.const(float(other), self.dtype))
        number = int(other) % (1 << 8 * self.dtype.itemsize) if self.dtype.kind == "u" else other
        return self.wrap(build.const(number, self.dtype))

    def prim(self, op: str, *others: Operand) -> Scalar:
        return self.wrap(build.prim(op, self.node, *[self.like(other).node for other in others]))

    def cast(self, dtype: DType) -> Scalar:
        return self.wrap(build.cast(self.node, dtype))

    def bitcast(self, dtype: DType) -> Scalar:
        return self.wrap(build.prim("bitcast", self.node, dtype=dtype))

    @property
    def bits(self) -> Scalar:
        return self.bitcast(unsigned(self.dtype.itemsize))

    @property
    def as_float(self) -> Scalar:
        return self.bitcast(np.dtype(f"f{self.dtype.itemsize}"))

    @property
    def sign_bit(self) -> Scalar:
        return self.bits & self.format.sign_mask

    def flipped(self, sign_bit: Scalar) -> Scalar:
        return (self.bits ^ sign_bit).as_float

    def truncated(self, dropped: int) -> Scalar:
        """This float with its lowest `dropped` bits cleared."""
        return (self.bits & -(1 << dropped)).as_float

    def at_most(self, limit: Operand) -> Scalar:
        """One instruction. NaN stays if it is this value."""
        return select(self > limit, limit, self)

    def at_least(self, limit: Operand) -> Scalar:
        return select(self < limit, limit, self)

    def sqrt(self) -> Scalar:
        return self.prim("sqrt")

    def lookup(self, table: tuple[float, ...]) -> Scalar:
        """The float of this width at this position, modulo the length of `table`."""
        dtype = np.dtype(f"f{self.dtype.itemsize}")
        if isinstance(self.node, Const):
            return self.wrap(build.const(table[self.node.value % len(table)], dtype))
        return self.wrap(Lookup(dtype, _packed(table, dtype), self.node))


@cache
def _packed(table: tuple[float, ...], dtype: DType) -> bytes:
    return np.array(table, dtype).tobytes()


def select(condition: Scalar, then: Operand, otherwise: Operand) -> Scalar:
    """At least one of the choices is a `Scalar`."""
    typed = then if isinstance(then, Scalar) else otherwise
    assert isinstance(typed, Scalar)
    return condition.prim("select", typed.like(then), typed.like(otherwise))


def mul_add(a: Scalar, b: Operand, c: Operand) -> Scalar:
    """`a * b + c`, rounded once where the target can."""
    return a.prim("fma", b, c) if a.maths.fma else a * b + c


def polynomial(x: Scalar, coefficients: Sequence[Operand]) -> Scalar:
    """Lowest degree first. A long one runs as two chains in `x * x`, for half the latency."""
    if len(coefficients) > 7:
        square = x * x
        odd, even = _horner(square, coefficients[1::2]), _horner(square, coefficients[2::2])
        return mul_add(mul_add(even, x, odd), x, coefficients[0])
    return _horner(x, coefficients)


def _horner(x: Scalar, coefficients: Sequence[Operand]) -> Scalar:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = mul_add(total, x, coefficient)
    return total


def unless(
    rare: Scalar, usual: Sequence[Scalar], otherwise: Callable[[Pin], Sequence[Scalar]]
) -> list[Scalar]:
    """`usual`, which is always computed, or `otherwise(pin)` where `rare` holds.

    Only what depends on a value that went through `pin` stays inside the branch.
    """
    if isinstance(rare.node, Const):
        return list(otherwise(lambda value: value) if rare.node.value else usual)

    def slow(token: Node) -> list[Node]:
        def pin(value: Scalar) -> Scalar:
            if isinstance(value.node, Const):
                return value
            return value.wrap(build.pin(token, value.node))

        return [value.node for value in otherwise(pin)]

    results = build.branch(rare.node, slow, lambda _: [value.node for value in usual])
    return [rare.wrap(result) for result in results]


def loop(
    start: Sequence[Scalar], test: Callable[..., Scalar], step: Callable[..., Sequence[Scalar]]
) -> list[Scalar]:
    """The state after `state = step(*state)` while `test(*state)`."""

    def function(body: Callable[..., Sequence[Scalar]]) -> Lambda:
        params = tuple(build.var(value.dtype) for value in start)
        results = body(*map(start[0].wrap, params))
        return build.function(params, [result.node for result in results])

    init = tuple(value.node for value in start)
    repeated = While(TRUE, init, function(lambda *state: [test(*state)]), function(step))
    return [start[0].wrap(result) for result in repeated.results]
