"""Declares native functions and variables, so that calls to them are typed.

@routine(POINTER, I64, returns=I64)
def item(k: Builder, items: Value, index: Value) -> None:
    k.ret(k.load(I64, items, index))
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import ModuleType

from fissile.backends.host.structs import Fields, Struct
from fissile.ir import kernel
from fissile.ir.kernel.builder import Builder, Operand, Value
from fissile.ir.types import POINTER, DType


@dataclass(frozen=True)
class Routine:
    """A C function. One without a `body` is found when the runtime is linked."""

    name: str
    params: tuple[DType, ...]
    returns: DType | None
    body: Callable[..., None] | None = None

    def __call__(self, k: Builder, *operands: Operand) -> Value:
        """Emits a call. A function that returns nothing gives 0."""
        args = [k.value(v, dtype) for v, dtype in zip(operands, self.params, strict=True)]
        assert tuple(arg.dtype for arg in args) == self.params, f"ill-typed call of {self.name}"
        if self.returns is not None:
            return k.call(self.name, self.returns, *args)
        k.do(self.name, *args)
        return k.const(0)

    def address(self, k: Builder) -> Value:
        return k.symbol(self.name)

    def build(self) -> kernel.Function:
        assert self.body is not None
        k = Builder(self.name, self.params, self.returns)
        self.body(k, *k.params)
        k.function.exported = self.name.startswith("fs_")
        return k.function


@dataclass(frozen=True)
class Variable:
    """A structure of which the process has one. It starts as zeros."""

    name: str
    layout: Struct

    def __call__(self, k: Builder) -> Fields:
        return self.layout(k.symbol(self.name))


def external(name: str, *params: DType, returns: DType | None = None) -> Routine:
    return Routine(name, params, returns)


def routine(
    *params: DType, returns: DType | None = None
) -> Callable[[Callable[..., None]], Routine]:
    """Defines a function. It is exported if its name starts with `fs_`."""

    def define(body: Callable[..., None]) -> Routine:
        name = body.__name__
        # The prefix keeps LLVM from taking a name for that of a C library function.
        return Routine(name if name.startswith("fs_") else f"native_{name}", params, returns, body)

    return define


def gathered(roots: Iterable[Routine], parts: Iterable[ModuleType]) -> kernel.Module:
    """`roots`, with those routines and variables of `parts` that they need."""
    found = [each for part in parts for each in vars(part).values()]
    pending = list(roots)
    routines = {each.name: each for each in found if isinstance(each, Routine) and each.body}
    variables = {each.name: each for each in found if isinstance(each, Variable)}
    module, seen = kernel.Module(), {each.name for each in pending}
    while pending:
        module.functions.append(function := pending.pop().build())
        for step in kernel.statements(function.body):
            is_symbol = isinstance(step, kernel.Let) and step.op == "symbol"
            name = getattr(step, "detail" if is_symbol else "callee", "")
            if name in variables:
                module.variables[name] = bytes(variables[name].layout.size)
            elif name in routines and name not in seen:
                seen.add(name)
                pending.append(routines[name])
    return module


def null(k: Builder) -> Value:
    return k.const(0, POINTER)
