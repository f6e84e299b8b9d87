"""`int`, `float`, `complex` and `round` at run time, and the methods of `int` and `float`."""

from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

from fissile.ir.array import TRUE, Const, Lookup, build
from fissile.ir.array.build import ZERO, const, prim
from fissile.ir.array.node import Node
from fissile.ir.errors import Lacking
from fissile.ir.types import C128, F64, I64, U64, DType
from fissile.language.elementwise import apply
from fissile.language.notation import METHODS, NUMPY
from fissile.language.numbers import floats, integers
from fissile.language.numbers.floats import number
from fissile.language.numbers.integers import Integer, integer
from fissile.language.operands import PYTHON_TYPES, convert, scalar, type_of
from fissile.language.trace import checks
from fissile.language.trace.ranges import IntRange
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, Exp, Traced

_ARGUMENT = "the argument of this function of Python's"
_TENS = b"".join([const(10 ** min(k, 18)).bits for k in range(32)])


def class_of(value: Any) -> type:
    """The class that the scalar `value` would have without `jit`."""
    dtype, weak = type_of(value)
    return PYTHON_TYPES[dtype] if weak else dtype.type


def real(value: Any) -> Node:
    """`float(value)`."""
    found = scalar(value, _ARGUMENT)
    dtype, weak = type_of(found)
    is_array = isinstance(found, Acc) and not found.is_scalar
    if dtype.kind == "c" and (weak or is_array) and not getattr(found, "is_union", False):
        raise mistake(TypeError, "must be real number, not complex: take .real or abs()")
    return convert(found, F64)


def whole(value: Any) -> Integer:
    """`operator.index(value)`."""
    found = scalar(value, _ARGUMENT)
    dtype, weak = type_of(found)
    if dtype.kind not in "iu" and not (weak and dtype.kind == "b"):
        name = class_of(found).__name__
        raise mistake(TypeError, f"'{name}' object cannot be interpreted as an integer")
    return integer(found)


def to_int(value: Any, /, *, rounding: str = "trunc") -> Integer:
    found = scalar(value, _ARGUMENT)
    is_whole = type_of(found).dtype.kind in "biu"
    return integer(found) if is_whole else floats.to_integer(real(found), rounding)


def to_float(value: Any) -> Exp:
    return number(real(value))


def to_complex(real: Any = 0, imag: Any = 0) -> Any:
    parts = [scalar(part, "a part of a complex number") for part in (real, imag)]
    if any(type_of(part).dtype.kind == "c" for part in parts):
        first, second = [number(convert(part, C128)) for part in parts]
        return first if type(imag) is int and not imag else first + second * 1j
    return number(apply("complex", *[convert(part, F64) for part in parts]))


def to_numpy(dtype: DType, value: Any) -> Exp:
    """`np.int32(value)` and the like, which take a Python float through `int`."""
    if type_of(value) == (C128, True) and dtype.kind in "iuf":
        raise mistake(TypeError, f"np.{dtype.name} takes a real number, not a Python complex")
    if type_of(value) == (F64, True) and dtype.kind in "iu" and dtype != U64:
        value = to_int(value)
    return Exp(convert(value, dtype))


def round_(number: Any, ndigits: Any = None) -> Any:
    found = scalar(number, "the number to round")
    dtype, weak = type_of(found)
    if dtype.kind == "c" or (dtype.kind == "b" and not weak):
        raise mistake(TypeError, f"type {class_of(found).__name__} doesn't define __round__ method")
    if ndigits is None:
        return to_int(found, rounding="rint")
    if not weak:
        return NUMPY[np.round](found, ndigits)
    places = whole(ndigits).node
    if dtype != F64:
        return _round_integer(integer(found), places)
    if isinstance(places, Const) and abs(places.value) > floats.MOST_DECIMALS:
        message = f"round keeps at most {floats.MOST_DECIMALS} places in a kernel: scale the number"
        raise mistake(Lacking, message)
    return floats.number(floats.round_to(real(found), places))


def _round_integer(x: Integer, decimals: Node) -> Integer:
    places = prim("negative", prim("minimum", prim("maximum", decimals, const(-20)), ZERO))
    if places is ZERO:
        return x
    if isinstance(places, Const):
        scale = integer(10 ** min(places.value, 19))
    else:
        is_large = prim("less_equal", const(19), places)
        bits = prim("select", is_large, integer(10**19).bits, Lookup(I64, _TENS, places))
        scale = Integer(bits, IntRange(1, 10**19), TRUE, is_large)
    x = x.whole()
    quotient, rest = integers.floor_divide(x, scale).whole(), integers.remainder(x, scale).whole()
    other = Integer(prim("subtract", scale.bits, rest.bits), IntRange(0, 10**19))
    halves = [build.cast(each.bits, U64) for each in (other, rest)]
    is_odd = prim("not_equal", prim("bitwise_and", quotient.bits, const(1)), ZERO)
    is_up = prim("select", is_odd, prim("less_equal", *halves), prim("less", *halves))
    nearest = integers.add(quotient, integer(Exp(is_up)))
    is_kept = integer(Exp(prim("less", places, const(20))))
    return integers.multiply(integers.multiply(nearest, is_kept), scale)


def _is_integer(x: Traced) -> Any:
    if x.dtype.kind != "f":
        return True
    node = real(x)
    is_whole = prim("equal", prim("floor", node), node)
    return number(checks.both(is_whole, checks.negated(floats.is_infinite(node))))


def _as_integer_ratio(x: Traced) -> Any:
    if x.dtype.kind == "f":
        raise mistake(Lacking, "as_integer_ratio has no kernel for floats: use math.frexp")
    return integer(x), 1


def _textual(x: Traced, *args: Any, **options: Any) -> Any:
    raise mistake(Lacking, "a kernel makes no strings or bytes: convert the result of the call")


_METHODS: dict[str, Callable[..., Any]] = {
    "as_integer_ratio": _as_integer_ratio,
    "bit_count": lambda x: integers.bit_count(integer(x)),
    "bit_length": lambda x: integers.bit_length(integer(x)),
    "hex": _textual,
    "is_integer": _is_integer,
    "to_bytes": _textual,
}


def _named(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """A method that has no kernel is found again on the host by its name."""

    def call(*args: Any, **options: Any) -> Any:
        return function(*args, **options)

    call.__name__ = name
    return call


def number_attribute(holder: Traced, name: str) -> Any:
    """One of `values.NUMBER_ATTRIBUTES`."""
    holder = holder._unwrapped()
    cls = np.ndarray if holder.ndim else class_of(holder)
    if not hasattr(cls, name):
        raise mistake(AttributeError, f"'{cls.__name__}' object has no attribute '{name}'")
    if name in _METHODS:
        return MethodType(_named(_METHODS[name], name), holder)
    return 1 if name == "denominator" else integer(holder) if holder.weak else holder


METHODS["number_attribute"] = number_attribute
