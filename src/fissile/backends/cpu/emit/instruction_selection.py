"""Each primitive in LLVM instructions, on scalars or vectors, defined for every operand."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fissile.backends.cpu.emit import halves
from fissile.backends.cpu.emit.text import FunctionText, Register, constant, type_of, vector
from fissile.ir.errors import CompilerError
from fissile.ir.types import BOOL, F16, F32, F64, I32, I64, POINTER, U8, U32, DType, signed

Spelling: TypeAlias = Callable[..., Register]


def _like(model: Register, value: object) -> Register:
    return constant(value, model.dtype, model.width)


def _by_kind(floating: str, signed_: str, unsigned_: str | None = None) -> Spelling:
    def spell(f: FunctionText, left: Register, right: Register) -> Register:
        kind = left.dtype.kind
        op = floating if kind == "f" else signed_ if kind == "i" else unsigned_ or signed_
        return f.binary(op, left, right)

    return spell


def _intrinsic(name: str) -> Spelling:
    return lambda f, *args: f.intrinsic(name, *args)


def _negative(f: FunctionText, x: Register) -> Register:
    if x.dtype.kind == "f":
        return f.pure(f"fneg {x}", x.dtype, x.width)
    return f.binary("sub", _like(x, 0), x)


def _absolute(f: FunctionText, x: Register) -> Register:
    if x.dtype.kind == "u":
        return x
    return f.intrinsic("fabs", x) if x.dtype.kind == "f" else f.intrinsic("abs", x, _FALSE)


_FALSE = constant(False, BOOL)


def _extreme(name: str, beats: str) -> Spelling:
    def spell(f: FunctionText, a: Register, b: Register) -> Register:
        if a.dtype.kind != "f":
            return f.intrinsic(("s" if a.dtype.kind == "i" else "u") + name, a, b)
        if b.constant is not None:
            a, b = b, a
        best = f.select(f.binary(f"fcmp {beats}", a, b), a, b)  # one instruction; NaN gives b
        if a.constant is not None and not np.isnan(a.constant):
            return best
        if a.width:  # or else LLVM joins the two selections, and loses that instruction
            best = f.intrinsic("arithmetic.fence", best)
        return f.select(f.binary("fcmp uno", a, a), a, best)

    return spell


def _shift(left: bool) -> Spelling:
    def spell(f: FunctionText, x: Register, count: Register) -> Register:
        bits = x.dtype.itemsize * 8
        op = "shl" if left else "ashr" if x.dtype.kind == "i" else "lshr"
        if count.constant is not None and 0 <= count.constant < bits:
            return f.binary(op, x, count)
        if op == "ashr":
            return f.binary(op, x, f.intrinsic("umin", count, _like(x, bits - 1)))
        return f.select(f.binary("icmp ult", count, bits), f.binary(op, x, count), _like(x, 0))

    return spell


def _through_floats(f: FunctionText, x: Register, y: Register, dtype: DType) -> Register:
    """A truncated quotient, which is exact while the operands fit the significand of `dtype`."""
    ratio = f.binary("fdiv", cast(f, x, dtype), cast(f, y, dtype))
    return f.convert("fptosi" if x.dtype.kind == "i" else "fptoui", ratio, x.dtype)


def _plain_quotient(f: FunctionText, x: Register, y: Register) -> Register:
    """`y` is neither 0 nor -1. Processors have no vector integer division, but do divide floats."""
    op = "sdiv" if x.dtype.kind == "i" else "udiv"
    size = x.dtype.itemsize
    if not x.width or (y.constant is not None and size < 8):
        return f.binary(op, x, y)
    if size < 8:
        return _through_floats(f, x, y, F64 if size == 4 else F32)
    if not f.target.has("avx2"):
        return f.binary(op, x, y)
    converts = f.target.has("avx512dq")

    def through_floats() -> Register:
        if converts:
            return _through_floats(f, x, y, F64)
        return cast(f, _through_floats(f, cast(f, x, I32), cast(f, y, I32), F64), x.dtype)

    magnitude = f.binary("or", _absolute(f, x), _absolute(f, y))
    is_wide = f.binary("icmp ugt", magnitude, 1 << 52 if converts else (1 << 31) - 1)
    return _unless_any(f, is_wide, through_floats, lambda: f.binary(op, x, y))


def _unless_any(
    f: FunctionText, lanes: Register, usual: Callable[[], Register], rare: Callable[[], Register]
) -> Register:
    """The value of `usual`, or that of `rare` if any of `lanes` holds."""
    labels, end, arms = (f.label(), f.label()), f.label(), []
    f.fork(f.any(lanes), *labels, expected=False)
    for label, arm in zip(labels, (rare, usual)):
        f.start(label)
        with f.scope():
            value = arm()
        arms.append(f"[{value.name}, %{f.block}]")
        f.jump(end)
    f.start(end)
    joined = f.assign(f"phi {value.type} {', '.join(arms)}", value.dtype, value.width)
    # LLVM's SCCP would take exponential time to carry ranges down a chain of these.
    return f.assign(f"freeze {joined}", value.dtype, value.width)


def _quotient(f: FunctionText, x: Register, y: Register) -> Register:
    if y.constant is not None and y.constant not in (0, -1):
        if _is_power_of_two(y):
            return f.binary("sdiv" if x.dtype.kind == "i" else "udiv", x, y)
        return _plain_quotient(f, x, y)
    awkward = f.binary("icmp eq", y, 0)
    if x.dtype.kind == "i":
        awkward = f.binary("or", awkward, f.binary("icmp eq", y, -1))
    quotient = _plain_quotient(f, x, f.select(awkward, _like(y, 1), y))
    return f.select(awkward, f.binary("mul", x, y), quotient)  # x * y is right for 0 and for -1


def _is_power_of_two(y: Register) -> bool:
    return y.constant is not None and y.constant > 0 and int(y.constant).bit_count() == 1


def _truncated(f: FunctionText, x: Register, y: Register) -> tuple[Register, Register]:
    if x.dtype.kind == "f":
        raise CompilerError("emit: a float remainder was not expanded")
    quotient = _quotient(f, x, y)
    rest = f.binary("sub", x, f.binary("mul", quotient, y))
    if y.constant is None or y.constant == 0:
        rest = f.select(f.binary("icmp eq", y, 0), y, rest)
    return quotient, rest


def _floored(f: FunctionText, x: Register, y: Register) -> tuple[Register, Register]:
    if _is_power_of_two(y) and x.dtype.kind != "f":
        op = "ashr" if x.dtype.kind == "i" else "lshr"
        divisor = int(y.constant)
        return f.binary(op, x, divisor.bit_length() - 1), f.binary("and", x, divisor - 1)
    quotient, rest = _truncated(f, x, y)
    if x.dtype.kind == "u":
        return quotient, rest
    opposite = f.binary("icmp slt", f.binary("xor", rest, y), 0)
    rounded_up = f.binary("and", opposite, f.binary("icmp ne", rest, 0))
    return (
        f.select(rounded_up, f.binary("sub", quotient, 1), quotient),
        f.select(rounded_up, f.binary("add", rest, y), rest),
    )


def _saturated(f: FunctionText, x: Register, dtype: DType) -> Register:
    limits, real = np.iinfo(dtype), x.dtype.type
    past = real(limits.max + 1)
    top = min(float(np.nextafter(past, real(0))), float(limits.max))
    safe = f.select(f.binary("fcmp ogt", x, limits.min), x, _like(x, limits.min))  # NaN too
    if top == limits.max and dtype.itemsize < 8:
        safe = f.select(f.binary("fcmp olt", safe, top), safe, _like(x, top))
        whole = f.convert("fptoui" if dtype == U32 else "fptosi", safe, I32)
        whole = f.convert("trunc", whole, dtype)
    else:
        whole = _convert(f, safe, dtype)
        whole = f.select(f.binary("fcmp oge", x, float(past)), _like(whole, limits.max), whole)
    return f.select(f.binary("fcmp uno", x, x), _like(whole, 0), whole) if limits.min else whole


def _from_halves(f: FunctionText, x: Register) -> Register:
    """`int64` to `float64` in lanes, which AVX2 lacks. Each half is set into a float's low bits."""
    low = f.binary("or", f.binary("and", x, 0xFFFF_FFFF), 0x4330_0000 << 32)  # 2**52 + half
    high = f.binary("xor", f.binary("lshr", x, 32), 0x4530_0000_8000_0000)  # 2**84 + 2**63 + half
    exact = f.binary("fsub", f.convert("bitcast", high, F64), 2.0**84 + 2.0**63 + 2.0**52)
    return f.binary("fadd", exact, f.convert("bitcast", low, F64))


def cast(f: FunctionText, x: Register, dtype: DType) -> Register:
    source = x.dtype
    if POINTER in (source, dtype):
        return f.convert("ptrtoint" if source == POINTER else "inttoptr", x, dtype)
    if F16 in (source, dtype):
        if F32 not in (source, dtype):
            raise CompilerError(f"emit: a cast from {source} to {dtype} was not widened")
        return halves.widened(f, x) if source == F16 else halves.narrowed(f, x)
    if dtype.kind == "b":
        return f.binary("fcmp une" if source.kind == "f" else "icmp ne", x, 0)
    lacks_it = f.target.has("avx2") and not f.target.has("avx512dq")
    if source.kind == "f":
        if dtype == I64 and x.width and lacks_it:  # only `int32` has a conversion in lanes
            is_wide = f.binary("fcmp uge", f.intrinsic("fabs", x), 2.0**31)
            narrow = lambda: cast(f, _convert(f, x, I32), I64)
            return _unless_any(f, is_wide, narrow, lambda: _saturated(f, x, I64))
        if dtype.kind != "f":
            return _saturated(f, x, dtype)
        return f.convert("fpext" if dtype.itemsize > source.itemsize else "fptrunc", x, dtype)
    if (source, dtype) == (I64, F64) and x.width and lacks_it:
        return _from_halves(f, x)
    if dtype.kind == "f":
        return f.convert("sitofp" if source.kind == "i" else "uitofp", x, dtype)
    if source.kind != "b" and dtype.itemsize < source.itemsize:
        return f.convert("trunc", x, dtype)
    return f.convert("sext" if source.kind == "i" else "zext", x, dtype)


def _convert(f: FunctionText, x: Register, dtype: DType) -> Register:
    whole = f.convert("fptosi" if dtype.kind == "i" else "fptoui", x, dtype)
    return f.pure(f"freeze {whole}", dtype, x.width)


def _rough_rsqrt(f: FunctionText, x: Register) -> Register:
    width = 64 // x.dtype.itemsize
    name = f"llvm.x86.avx512.rsqrt14.{'ps' if x.dtype == F32 else 'pd'}.512"
    parts = [
        f.pure(f.call_text(name, part.type, (part, part, f"i{width} -1")), x.dtype, width)
        for part in f.pieces(f.splat(x, width), width)
    ]
    return f.joined(parts, x.width) if x.width else f.extract(parts[0], 0)


#: Primitives that get their result type after their operand.
CONVERSIONS: dict[str, Spelling] = {
    "cast": cast,
    "bitcast": lambda f, x, dtype: f.convert("bitcast", x, dtype),
    "convert": _convert,
}

SPELLINGS: dict[str, Spelling] = {
    "add": _by_kind("fadd", "add"),
    "subtract": _by_kind("fsub", "sub"),
    "multiply": _by_kind("fmul", "mul"),
    "divide": _by_kind("fdiv", ""),
    "quotient": _quotient,
    "fmod": lambda f, x, y: _truncated(f, x, y)[1],
    "floor_divide": lambda f, x, y: _floored(f, x, y)[0],
    "remainder": lambda f, x, y: _floored(f, x, y)[1],
    "negative": _negative,
    "absolute": _absolute,
    "minimum": _extreme("min", "olt"),
    "maximum": _extreme("max", "ogt"),
    "bitwise_and": _by_kind("", "and"),
    "bitwise_or": _by_kind("", "or"),
    "bitwise_xor": _by_kind("", "xor"),
    "invert": lambda f, x: f.binary("xor", x, -1),
    "left_shift": _shift(left=True),
    "right_shift": _shift(left=False),
    "equal": _by_kind("fcmp oeq", "icmp eq"),
    "not_equal": _by_kind("fcmp une", "icmp ne"),
    "less": _by_kind("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": _by_kind("fcmp ole", "icmp sle", "icmp ule"),
    "select": lambda f, condition, yes, no: f.select(condition, yes, no),
    "rough_rsqrt": _rough_rsqrt,
    "leading_zeros": lambda f, x: f.intrinsic("ctlz", x, _FALSE),
    "offset": lambda f, p, n: f.pure(f"getelementptr i8, {p}, {n}", POINTER, p.width),
    "likely": lambda f, x: x,
    **{
        name: _intrinsic(name)
        for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fma")
    },
}


def _looked_up_by_bytes(
    f: FunctionText, table: bytes, dtype: DType, position: Register
) -> Register:
    """NEON's `tbl` takes the number of each byte."""
    size, bits = dtype.itemsize, signed(dtype.itemsize)
    registers = [vector(table.ljust(32, b"\0")[k : k + 16], U8) for k in range(0, len(table), 16)]
    name, width = f"llvm.aarch64.neon.tbl{len(registers)}.v16i8", 16 // size
    item = f.binary("and", cast(f, position, bits), len(table) // size - 1)
    starts = f.binary("mul", item, size)
    parts = []
    for piece in f.pieces(starts, width):
        low = f.pure(f"bitcast {piece} to <16 x i8>", U8, 16)
        spread = f.shuffle([k - k % size for k in range(16)], low)
        numbers = f.binary("add", spread, vector([k % size for k in range(16)], U8))
        found = f.pure(f.call_text(name, numbers.type, (*registers, numbers)), U8, 16)
        parts.append(f.pure(f"bitcast {found} to {type_of(dtype, width)}", dtype, width))
    return f.joined(parts, position.width)


def permuted(f: FunctionText, table: bytes, dtype: DType, position: Register) -> Register | None:
    """A lookup in a table that fits one or two registers, if the target can do that."""
    size = dtype.itemsize
    if f.target.has("neon") and len(table) <= 32 and size >= 4:
        return _looked_up_by_bytes(f, table, dtype, position)
    if f.target.has("avx512f") and len(table) <= 128 and size >= 4:
        width, kind = 64 // size, "d" if size == 4 else "q"
        name = f"vpermi2var.{kind}" if len(table) > 64 else f"permvar.{'si' if size == 4 else 'di'}"
        name = f"llvm.x86.avx512.{name}.512"
    elif f.target.has("avx2") and len(table) <= 32 and size == 4:
        width, name = 8, "llvm.x86.avx2.permd"
    else:
        return None
    bits = signed(size)
    items = np.frombuffer(table, bits).tolist()
    items *= max(1, width // len(items))  # repeating it takes positions modulo its length
    first, *second = [vector(items[k : k + width], bits) for k in range(0, len(items), width)]
    parts = [
        f.pure(f.call_text(name, type_of(bits, width), (first, piece, *second)), bits, width)
        for piece in f.pieces(cast(f, position, bits), width)
    ]
    return f.convert("bitcast", f.joined(parts, position.width), dtype)


def as_slot(f: FunctionText, x: Register) -> Register:
    """A scalar as the 8 bytes of a slot."""
    if x.dtype.kind == "f":
        x = f.convert("bitcast", x, signed(x.dtype.itemsize))
    return f.convert("zext", x, I64)
