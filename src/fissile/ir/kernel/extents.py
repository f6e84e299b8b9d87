"""Arithmetic on extents that are known only when the program runs."""

from collections.abc import Sequence

from fissile.ir.kernel.builder import Builder, Operand, Value
from fissile.ir.types import I64, U64


def product(k: Builder, values: Sequence[Value]) -> Value:
    total = k.const(1)
    for value in values:
        total = total * value
    return total


def ceiling(total: Value, part: Operand) -> Value:
    return (total + part - 1) // part


def evenly(total: Value, most: Operand, multiple: int = 1) -> Value:
    """The size of equal parts of `total`: at most `most`, before rounding up to `multiple`."""
    return ceiling(ceiling(total, ceiling(total, most)), multiple) * multiple


def unravel(position: Value, extents: Sequence[Value]) -> list[Value]:
    indices = []
    for extent in reversed(extents[1:]):
        above = position // extent
        indices.append(position - above * extent)
        position = above
    return [position, *reversed(indices)] if extents else []


def bits_for(count: Value) -> Value:
    """The least `n` for which `2 ** n` is at least `count`."""
    return 64 - count.builder.op("leading_zeros", (count - 1).max(0).to(U64)).to(I64)
