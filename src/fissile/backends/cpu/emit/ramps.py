"""Indices that rise evenly across the lanes. They make loads contiguous instead of gathers."""

from typing import NamedTuple, TypeAlias

from fissile.backends.cpu.emit.text import FunctionText, Register, constant, vector
from fissile.ir.array.affine import wrap
from fissile.ir.types import I64, signed


class Ramp(NamedTuple):
    """`base + stride * lane`, where both are scalar `int64`."""

    base: Register
    stride: Register
    width: int


Lanewise: TypeAlias = Register | Ramp

_ZERO = constant(0, I64)
_FOLDS = {"add": int.__add__, "sub": int.__sub__, "mul": int.__mul__}


def lane_numbers(width: int) -> Ramp:
    return Ramp(_ZERO, constant(1, I64), width)


def _scalar(f: FunctionText, op: str, left: Register, right: Register) -> Register:
    if left.constant is not None and right.constant is not None:
        return constant(wrap(_FOLDS[op](int(left.constant), int(right.constant))), I64)
    for one, other in ((left, right), (right, left))[op == "sub" :]:
        if one.constant == (op == "mul"):
            return other
    if op == "mul" and 0 in (left.constant, right.constant):
        return _ZERO
    return f.binary(op, left, right)


def as_register(f: FunctionText, value: Lanewise) -> Register:
    if isinstance(value, Register):
        return value
    base, stride, width = value
    if stride.constant is None:
        steps = f.binary("mul", f.splat(stride, width), vector(range(width), I64))
    else:
        steps = vector([int(stride.constant) * lane for lane in range(width)], I64)
    return steps if base.constant == 0 else f.binary("add", f.splat(base, width), steps)


def ramp_op(f: FunctionText, op: str, args: list[Lanewise], detail: int = 0) -> Lanewise | None:
    """`op` on ramps and scalars, where that needs no vector arithmetic on `int64`."""
    width = max(arg.width for arg in args)
    if any(isinstance(arg, Register) and arg.width for arg in args):
        return None
    ramps = [arg if isinstance(arg, Ramp) else Ramp(arg, _ZERO, width) for arg in args]
    match op, args:
        case "add" | "subtract", _:
            (a, da, _), (b, db, _) = ramps
            return Ramp(_scalar(f, op[:3], a, b), _scalar(f, op[:3], da, db), width)
        case "select", [Register() as condition, Ramp() as yes, Ramp() as no] if (
            yes.stride == no.stride
        ):
            return Ramp(f.select(condition, yes.base, no.base), yes.stride, width)
        case "lane", [Ramp(base, stride)]:
            return _scalar(f, "add", base, _scalar(f, "mul", stride, constant(detail, I64)))
        case "negative", _:
            return ramp_op(f, "subtract", [_ZERO, *args])
        case ("multiply", [Ramp(base, stride), Register() as scale]) | (
            "multiply",
            [Register() as scale, Ramp(base, stride)],
        ):
            return Ramp(_scalar(f, "mul", base, scale), _scalar(f, "mul", stride, scale), width)
        case "less", [Ramp(base, stride), Register() as count] if (
            base.constant == 0 and stride.constant == 1 and width < 128
        ):  # the mask of a tail: compare in the narrowest type that fills a register
            filling = min(8, max(1, f.target.vector_bits // 8 // width))
            dtype = signed(f.masks.size(width) or filling)
            count = f.intrinsic("smin", f.intrinsic("smax", count, _ZERO), constant(width, I64))
            count = f.splat(f.convert("trunc", count, dtype), width)
            return f.binary("icmp slt", vector(range(width), dtype), count)
    return None
