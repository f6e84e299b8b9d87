"""The functions that all sorts of a plan share, and the loop that most of them are made of."""

from collections.abc import Callable, Sequence

from fissile.ir.kernel.builder import Builder, Operand, Value
from fissile.ir.types import I64, POINTER, U64
from fissile.lower.cpu.state import Lowering


def call(
    lw: Lowering, name: str, write: Callable[..., Value | None], args: Sequence[Operand]
) -> Value:
    """Calls the function `name`, whose body `write(*parameters)` adds to the plan on first use.

    It gives the count that `write` returns, or else 0. The function doubles it, because 1 stands
    for a failure, which is passed on.
    """
    values = [lw.call, *[lw.k.value(arg) for arg in args]]
    if all(function.name != name for function in lw.plan.module.functions):
        caller = lw.k, lw.call
        lw.k = k = Builder(name, [POINTER, *[value.dtype for value in values[1:]]], I64)
        lw.call, k.function.exported = k.params[0], False
        lw.plan.module.functions.append(k.function)
        result = write(*k.params[1:])
        k.ret(0 if result is None else result.to(I64) << 1)
        lw.k, lw.call = caller
    status = lw.k.call(name, I64, *values)
    lw.fail_if(status.eq(1))
    return status >> 1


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
