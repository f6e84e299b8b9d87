"""Each primitive that takes or gives complex numbers, on their parts."""

import operator
from collections.abc import Callable, Sequence

from fissile.ir.array.node import Nodes
from fissile.ir.types import DType, part_type
from fissile.passes.legalise.complex_numbers import functions
from fissile.passes.legalise.complex_numbers.arithmetic import Complex
from fissile.passes.legalise.elementary.value import Context, Scalar
from fissile.passes.machine import Maths

_FUNCTIONS = (
    "sqrt power exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh "
    "arcsin arccos arctan arcsinh arccosh arctanh"
)

_FORMULAS: dict[str, Callable[..., Complex | Scalar]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "absolute": abs,
    "minimum": Complex.minimum,
    "maximum": Complex.maximum,
    "equal": Complex.equals,
    "not_equal": lambda a, b: ~a.equals(b),
    "less": operator.lt,
    "less_equal": operator.le,
    "select": lambda condition, a, b: a.where(condition, b),
    "real": lambda z: z.re,
    "imag": lambda z: z.im,
    "complex": Complex,
    **{name: getattr(functions, name) for name in _FUNCTIONS.split()},
}

#: The formulas are the same for every target. The real functions in them are expanded later.
_PORTABLE = Maths(fast=False, fma=False, permute_bytes=0)


def _cast(value: Complex | Scalar, dtype: DType) -> Complex | Scalar:
    part = part_type(dtype)
    if isinstance(value, Scalar):
        re = value.cast(part)
        return Complex(re, re.like(0.0))
    if dtype.kind == "b":
        return ~value.equals(value.like(0.0))
    return value.cast(part) if dtype.kind == "c" else value.re.cast(dtype)


def on_parts(op: str, dtype: DType, args: Sequence[Nodes]) -> Nodes:
    """The parts of the result. A complex argument has two parts, and any other has one."""
    context = Context(_PORTABLE)
    values = [[Scalar(part, context) for part in parts] for parts in args]
    operands = [Complex(*parts) if len(parts) == 2 else parts[0] for parts in values]
    result = _cast(operands[0], dtype) if op == "cast" else _FORMULAS[op](*operands)
    return (result.re.node, result.im.node) if isinstance(result, Complex) else (result.node,)
