"""Conversions between `float16` and `float32`.

A `float16` is held as an `i16`, because LLVM calls library functions for its `half` on processors
that cannot convert it.
"""

from fissile.backends.cpu.emit.text import FunctionText, Register, constant
from fissile.ir.types import F16, F32, U32

#: The bits of a `float32` significand that a `float16` lacks.
_EXTRA = 13
#: The difference between the two exponent biases, as the bits of a `float32`.
_REBIAS = 127 - 15 << 23
#: As the bits of a `float32`: the smallest normal `float16`, 2**16, and infinity.
_TINY, _TOO_LARGE, _INFINITY = 127 - 14 << 23, 127 + 16 << 23, 255 << 23
_HALF_INFINITY, _HALF_QUIET, _HALF_SIGN = 0x7C00, 0x0200, 0x8000


def _converts(f: FunctionText) -> bool:
    return f.target.has("f16c") or f.target.has("neon")


def _half(width: int) -> str:
    return f"<{width} x half>" if width else "half"


def widened(f: FunctionText, x: Register) -> Register:
    if _converts(f):
        half = f.pure(f"bitcast {x} to {_half(x.width)}", F16, x.width)
        wide = constant(0, F32, x.width).type
        return f.pure(f"fpext {_half(x.width)} {half.name} to {wide}", F32, x.width)
    bits = f.convert("zext", x, U32)
    size = f.binary("shl", f.binary("and", bits, _HALF_SIGN - 1), _EXTRA)
    # A subnormal's digits go behind a leading 1, which is then subtracted.
    raised = f.convert("bitcast", f.binary("add", size, _TINY), F32)
    subnormal = f.convert("bitcast", f.binary("fsub", raised, 2.0**-14), U32)
    result = f.select(
        f.binary("icmp slt", size, 1 << 23), subnormal, f.binary("add", size, _REBIAS)
    )
    finite = f.binary("icmp slt", size, _HALF_INFINITY << _EXTRA)
    result = f.select(finite, result, f.binary("or", size, _INFINITY))
    sign = f.binary("shl", f.binary("and", bits, _HALF_SIGN), 16)
    return f.convert("bitcast", f.binary("or", result, sign), F32)


def narrowed(f: FunctionText, x: Register) -> Register:
    """Rounds to nearest, with ties to even."""
    if _converts(f):
        half = f.pure(f"fptrunc {x} to {_half(x.width)}", F16, x.width)
        return f.pure(f"bitcast {_half(x.width)} {half.name} to {half.type}", F16, x.width)
    bits = f.convert("bitcast", x, U32)
    size = f.binary("and", bits, (1 << 31) - 1)
    odd = f.binary("and", f.binary("lshr", size, _EXTRA), 1)
    nudged = f.binary("add", f.binary("add", size, odd), (1 << _EXTRA - 1) - 1 - _REBIAS)
    # The last digit of 0.5 is worth 2**-24, the smallest `float16`, so adding it does the rounding.
    raised = f.binary("fadd", f.convert("bitcast", size, F32), 0.5)
    subnormal = f.binary("sub", f.convert("bitcast", raised, U32), 126 << 23)
    result = f.select(
        f.binary("icmp slt", size, _TINY), subnormal, f.binary("lshr", nudged, _EXTRA)
    )
    infinity, nan = (constant(_HALF_INFINITY | bit, U32, x.width) for bit in (0, _HALF_QUIET))
    beyond = f.select(f.binary("icmp sgt", size, _INFINITY), nan, infinity)
    result = f.select(f.binary("icmp slt", size, _TOO_LARGE), result, beyond)
    sign = f.binary("and", f.binary("lshr", bits, 16), _HALF_SIGN)
    return f.convert("trunc", f.binary("or", result, sign), F16)
