"""Arithmetic on extents."""

from collections.abc import Sequence

from fissile.ir.kernel.builder import Operand, Value


def ceiling(total: Value, part: Operand) -> Value:
    return (total + part - 1) // part


def unravel(position: Value, extents: Sequence[Value]) -> list[Value]:
    indices = []
    for extent in reversed(extents[1:]):
        above = position // extent
        indices.append(position - above * extent)
        position = above
    return [position, *reversed(indices)] if extents else []
