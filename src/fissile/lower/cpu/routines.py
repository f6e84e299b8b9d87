"""Functions that the kernels of a plan share, such as the steps of sorts and transforms."""

from collections.abc import Callable, Sequence

from fissile.ir.kernel.builder import Builder, Operand, Value
from fissile.ir.types import I64, POINTER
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
