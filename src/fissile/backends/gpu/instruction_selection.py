"""Each primitive in C, defined for every operand. Operands are names or literals."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fissile.backends.gpu.dialects import Dialect
from fissile.ir.errors import CompilerError
from fissile.ir.types import BOOL, F16, F32, POINTER, DType, short_name, unsigned


class Term(NamedTuple):
    text: str
    dtype: DType
    constant: Any = None

    def __format__(self, _: str) -> str:
        return self.text

    @property
    def type(self) -> str:
        return short_name(self.dtype)

    @property
    def bits(self) -> int:
        return 8 * self.dtype.itemsize


Spelling: TypeAlias = Callable[..., str]


def literal(d: Dialect, value: Any, dtype: DType) -> str:
    if dtype == POINTER:
        return "((GLOBAL char*)0)"
    if dtype == BOOL:
        return "true" if value else "false"
    if dtype.kind == "f":
        if dtype == F16 or not math.isfinite(value):
            bits = unsigned(dtype.itemsize)
            return from_bits(literal(d, np.array(value, dtype).view(bits), bits), dtype)
        text = float(value).hex().replace("0000000p", "p") + ("f" if dtype == F32 else "")
    else:
        suffix = ("U" if dtype.kind == "u" and dtype.itemsize >= 4 else "") + (
            d.long if dtype.itemsize == 8 else ""
        )
        least = dtype.kind == "i" and int(value) == np.iinfo(dtype).min
        text = f"{int(value) + 1}{suffix} - 1" if least else f"{int(value)}{suffix}"
    return f"({text})" if text.startswith("-") else text


def to_bits(x: Term) -> str:
    """An unsigned integer of the same size."""
    if x.dtype.kind == "f" and x.dtype != F16:
        return f"{x.type}_bits({x})"
    return f"(u{x.bits}){x}"


def from_bits(bits: str, dtype: DType) -> str:
    name = short_name(dtype)
    return f"{name}_of({bits})" if dtype.kind == "f" and dtype != F16 else f"({name}){bits}"


def _wide(x: Term) -> str:
    """In a type whose arithmetic wraps."""
    wanted = f"u{max(32, x.bits)}"
    return x.text if x.type == wanted else f"({wanted}){x}"


def _arithmetic(sign: str) -> Spelling:
    def spell(d: Dialect, a: Term, b: Term) -> str:
        if a.dtype.kind == "f":
            return f"{a} {sign} {b}"
        return f"({a.type})({_wide(a)} {sign} {_wide(b)})"

    return spell


def _infix(sign: str) -> Spelling:
    return lambda d, a, b: f"{a} {sign} {b}"


def _function(name: str) -> Spelling:
    def spell(d: Dialect, *args: Term) -> str:
        suffix = d.single if args[0].dtype == F32 else ""
        return f"{name}{suffix}({', '.join(arg.text for arg in args)})"

    return spell


def _negative(d: Dialect, x: Term) -> str:
    return f"-{x}" if x.dtype.kind == "f" else f"({x.type})(0 - {_wide(x)})"


def _absolute(d: Dialect, x: Term) -> str:
    if x.dtype.kind == "f":
        return _function("fabs")(d, x)
    return x.text if x.dtype.kind == "u" else f"{x} < 0 ? {_negative(d, x)} : {x}"


def _extreme(beats: str) -> Spelling:
    def spell(d: Dialect, a: Term, b: Term) -> str:
        if b.constant is not None:
            a, b = b, a
        ordinary = a.dtype.kind != "f" or (a.constant is not None and not np.isnan(a.constant))
        return f"{a} {beats} {b}{'' if ordinary else f' || {a} != {a}'} ? {a} : {b}"

    return spell


def _shift(sign: str) -> Spelling:
    def spell(d: Dialect, x: Term, count: Term) -> str:
        keeps_sign = sign == ">>" and x.dtype.kind == "i"
        shifted = f"({x.type})({x.text if keeps_sign else _wide(x)} {sign} {count})"
        if count.constant is not None and 0 <= count.constant < x.bits:
            return shifted
        past = f"({x.type})({x} >> {x.bits - 1})" if keeps_sign else "0"
        return f"{to_bits(count)} < {x.bits} ? {shifted} : {past}"

    return spell


def _truncated(sign: str) -> Spelling:
    def spell(d: Dialect, x: Term, y: Term) -> str:
        if x.dtype.kind == "f":
            raise CompilerError("emit: a float remainder was not expanded")
        if y.constant is not None and y.constant not in (0, -1):
            return f"{x} {sign} {y}"
        awkward = f"{y} == 0" + (f" || {y} == -1" if x.dtype.kind == "i" else "")
        instead = _arithmetic("*")(d, x, y) if sign == "/" else "0"  # right for 0 and for -1
        return f"{awkward} ? {instead} : {x} {sign} {y}"

    return spell


def _floored(sign: str) -> Spelling:
    def spell(d: Dialect, x: Term, y: Term) -> str:
        plain = _truncated(sign)(d, x, y)
        if y.constant is not None and y.constant > 0 and int(y.constant).bit_count() == 1:
            shift = int(y.constant).bit_length() - 1
            return f"{x} >> {shift}" if sign == "/" else f"{x} & ({y} - 1)"
        if x.dtype.kind == "u":
            return plain
        rounded_up = f"({x} ^ {y}) < 0 && ({_truncated('%')(d, x, y)}) != 0"
        return f"({plain}) + ({rounded_up} ? {-1 if sign == '/' else y.text} : 0)"

    return spell


def _leading_zeros(d: Dialect, x: Term) -> str:
    return f"zeros64({x})" if x.bits == 64 else f"zeros32({x}) - {32 - x.bits}"


def _saturated(d: Dialect, x: Term, dtype: DType) -> str:
    limits = np.iinfo(dtype)
    least, past = (literal(d, float(end), x.dtype) for end in (limits.min, limits.max + 1))
    low, high = (literal(d, end, dtype) for end in (limits.min, limits.max))
    inside = f"({short_name(dtype)}){x}"
    return f"{x} != {x} ? 0 : {x} <= {least} ? {low} : {x} >= {past} ? {high} : {inside}"


def _cast(d: Dialect, x: Term, dtype: DType) -> str:
    if POINTER in (x.dtype, dtype):
        return f"(GLOBAL char*){x}" if dtype == POINTER else f"(i64){x}"
    if F16 in (x.dtype, dtype):
        if F32 not in (x.dtype, dtype):
            raise CompilerError(f"emit: a cast from {x.dtype} to {dtype} was not widened")
        return f"widened({x})" if x.dtype == F16 else f"narrowed({x})"
    if dtype == BOOL:
        return f"{x} != 0"
    if x.dtype.kind == "f" and dtype.kind != "f":
        return _saturated(d, x, dtype)
    return f"({short_name(dtype)}){x}"


#: Primitives that get their result type after their operand.
CONVERSIONS: dict[str, Spelling] = {
    "cast": _cast,
    "bitcast": lambda d, x, dtype: from_bits(to_bits(x), dtype),
    "convert": lambda d, x, dtype: f"({short_name(dtype)}){x}",
}

SPELLINGS: dict[str, Spelling] = {
    "add": _arithmetic("+"),
    "subtract": _arithmetic("-"),
    "multiply": _arithmetic("*"),
    "divide": _infix("/"),
    "quotient": _truncated("/"),
    "fmod": _truncated("%"),
    "floor_divide": _floored("/"),
    "remainder": _floored("%"),
    "negative": _negative,
    "absolute": _absolute,
    "minimum": _extreme("<"),
    "maximum": _extreme(">"),
    "bitwise_and": _infix("&"),
    "bitwise_or": _infix("|"),
    "bitwise_xor": _infix("^"),
    "invert": lambda d, x: f"!{x}" if x.dtype == BOOL else f"~{x}",
    "left_shift": _shift("<<"),
    "right_shift": _shift(">>"),
    "equal": _infix("=="),
    "not_equal": _infix("!="),
    "less": _infix("<"),
    "less_equal": _infix("<="),
    "select": lambda d, condition, yes, no: f"{condition} ? {yes} : {no}",
    "rough_rsqrt": _function("rsqrt"),
    "leading_zeros": _leading_zeros,
    "likely": lambda d, x: x.text,
    "any": lambda d, x: x.text,
    "from_lane": lambda d, x, lane: f"__shfl_sync(0xffffffffU, {x}, (i32){lane} & 31)",
    "ballot": lambda d, x: f"__ballot_sync(0xffffffffU, {x})",
    "popcount": lambda d, x: f"ones32({x})",
    **{
        name: _function(name)
        for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fma")
    },
}
