"""The vector loop that most steps of a sort are made of, and the bits of a count."""

from collections.abc import Callable

from fissile.ir.kernel.builder import Value
from fissile.ir.types import I64, U64
from fissile.lower.cpu.state import Lowering


def sweep(
    lw: Lowering, lane: Value, width: int, count: Value, visit: Callable[[Value], None]
) -> None:
    """Inside `width` lanes, visits each position below `count`."""
    k, whole = lw.k, count & -width
    with k.range(0, whole, width) as first:
        visit(first + lane)
        lw.poll()
    if width > 1:
        with k.when(lane < count - whole):
            visit(whole + lane)


def bit_length(value: Value) -> Value:
    """Of the 64 bits of `value`, read as unsigned."""
    return 64 - value.builder.op("leading_zeros", value.to(U64)).to(I64)
