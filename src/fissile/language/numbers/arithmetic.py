"""The operators on Python's own numbers, when at least one is known only at run time."""

import operator
from collections.abc import Callable
from typing import Any

from fissile.ir.array import FALSE, TRUE, build
from fissile.ir.array.build import prim
from fissile.ir.array.node import Node
from fissile.ir.types import BOOL, C128, F64, DType
from fissile.language.elementwise import apply
from fissile.language.numbers import floats, integers
from fissile.language.numbers.floats import number
from fissile.language.numbers.integers import Integer, integer, is_huge
from fissile.language.numbers.unions import Alternative, union
from fissile.language.operands import PYTHON_TYPES, convert, operand, type_of
from fissile.language.trace import checks
from fissile.language.trace.checks import both, negated
from fissile.language.trace.scope import mistake

#: By the names in `operator`: the primitive, and whether it takes the operands the other way round.
_COMPARISONS = {
    "lt": ("less", False),
    "le": ("less_equal", False),
    "gt": ("less", True),
    "ge": ("less_equal", True),
    "eq": ("equal", False),
}
_BITWISE = {"and_": "bitwise_and", "or_": "bitwise_or", "xor": "bitwise_xor"}
_PLAIN = {"add": "add", "sub": "subtract", "mul": "multiply"}
_DIVISIONS = {"truediv": "divide", "floordiv": "floor_divide", "mod": "remainder"}
_ON_INTEGERS: dict[str, Callable[..., Integer]] = {
    "add": integers.add,
    "sub": integers.subtract,
    "mul": integers.multiply,
    "floordiv": integers.floor_divide,
    "mod": integers.remainder,
    "lshift": integers.left_shift,
    "rshift": integers.right_shift,
    "neg": integers.negative,
    "pos": lambda x: x,
    "abs": integers.absolute,
    "invert": integers.invert,
}


def python_function(name: str) -> Callable[..., Any]:
    return divmod if name == "divmod" else getattr(operator, name)


def operate(name: str, *values: Any) -> Any:
    """The operator that Python's `operator` calls `name`, or `divmod`."""
    operands = [operand(value) for value in values]
    types = [type_of(x).dtype for x in operands]
    kinds = {dtype.kind for dtype in types}
    if not kinds <= {"b", "i"}:
        try:
            python_function(name)(*[PYTHON_TYPES[dtype](1) for dtype in types])
        except TypeError as error:
            raise mistake(TypeError, str(error)) from None
    if name == "ne":
        return number(negated(_compare("eq", *operands)))
    if name in _COMPARISONS:
        return number(_compare(name, *operands))
    if kinds == {"b"} and name in _BITWISE:
        return number(prim(_BITWISE[name], *[convert(x, BOOL) for x in operands]))
    if kinds <= {"b", "i"}:
        return _on_integers(name, *operands)
    return _on_floats(name, C128 if "c" in kinds else F64, *operands)


def _on_integers(name: str, *operands: Any) -> Any:
    last = operands[-1]
    if name in ("mod", "floordiv") and is_huge(last) and last > 0 and last.bit_count() == 1:
        name, last = ("and_", last - 1) if name == "mod" else ("rshift", last.bit_length() - 1)
        operands = operands[0], last
    if name == "truediv" and any(map(is_huge, operands)):
        return _on_floats(name, F64, *operands)
    given = [integer(x) for x in operands]
    if name in _BITWISE:
        return integers.bitwise(_BITWISE[name], *given)
    if name == "truediv":
        return number(integers.true_divide(*given))
    if name == "divmod":
        a, b = given[0].whole(), given[1]
        return integers.floor_divide(a, b, name), integers.remainder(a, b, name)
    return _integer_power(*given) if name == "pow" else _ON_INTEGERS[name](*given)


def _integer_power(base: Integer, exponent: Integer) -> Any:
    """It is a float where the exponent is negative."""
    exponent = exponent.whole()
    if (is_fraction := integers.is_negative(exponent)) is FALSE:
        return integers.power(base, exponent)
    with checks.only_where(is_fraction):
        fraction = floats.power(integers.to_float(base.whole()), integers.to_float(exponent))
    if is_fraction is TRUE:
        return fraction
    with checks.only_where(negated(is_fraction)):
        whole = integers.power(base, exponent)
    return union(
        [Alternative(negated(is_fraction), whole), Alternative(is_fraction, fraction, True)]
    )


def _on_floats(name: str, dtype: DType, *operands: Any) -> Any:
    nodes = [convert(x, dtype) for x in operands]
    if name in _PLAIN:
        return number(apply(_PLAIN[name], *nodes))
    if name in _DIVISIONS:
        return number(floats.divide(_DIVISIONS[name], name, *nodes))
    match name:
        case "divmod":
            quotient = number(floats.divide("floor_divide", name, *nodes))
            return quotient, number(apply("remainder", *nodes))
        case "pow":
            return number(floats.complex_power(*nodes)) if dtype == C128 else floats.power(*nodes)
        case "abs":
            size = floats.complex_absolute if dtype == C128 else lambda x: apply("absolute", x)
            return number(size(*nodes))
        case "neg":
            return number(apply("negative", *nodes))
    return number(*nodes)


def _compare(name: str, left: Any, right: Any) -> Node:
    op, is_swapped = _COMPARISONS[name]
    a, b = (right, left) if is_swapped else (left, right)
    kinds = [type_of(x).dtype.kind for x in (a, b)]
    if "i" not in kinds:
        dtype = BOOL if kinds == ["b", "b"] else C128 if "c" in kinds else F64
        return apply(op, convert(a, dtype), convert(b, dtype))
    whole, other = (a, b) if kinds[0] == "i" else (b, a)
    if "c" in kinds:
        z = convert(other, C128)
        is_real = floats.is_zero(prim("imag", z))
        return both(is_real, floats.compare_with_int(op, prim("real", z), whole, False))
    if "f" in kinds:
        return floats.compare_with_int(op, convert(other, F64), whole, kinds[0] == "i")
    for side, (constant, rest) in enumerate(((a, b), (b, a))):
        if is_huge(constant):
            integer(rest).require_fitting()
            return build.const(op != "equal" and (constant > 0) == bool(side), BOOL)
    return integers.compare(op, integer(a), integer(b))
