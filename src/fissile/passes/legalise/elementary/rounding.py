"""Rounding to integers, and exact remainders."""

import math

from fissile.passes.legalise.elementary.value import Pin, Value, loop, mul_add, select, unless


def rint(x: Value) -> Value:
    if x.maths.fma:
        return x.prim("rint")
    size, whole = abs(x), 2.0**x.format.fraction_bits
    return select(size < whole, ((size + whole) - whole).copysign(x), x)


def floor(x: Value) -> Value:
    if x.maths.fma:
        return x.prim("floor")
    nearest = rint(x)
    return nearest - select(nearest > x, x.like(1.0), 0.0)


def ceil(x: Value) -> Value:
    return x.prim("ceil") if x.maths.fma else -floor(-x)


def trunc(x: Value) -> Value:
    return x.prim("trunc") if x.maths.fma else floor(abs(x)).copysign(x)


def _quotient_bits(x: Value) -> int:
    """The longest quotient for which `_reduced` is exact."""
    return x.format.fraction_bits - 1 if x.maths.fma else x.format.fraction_bits // 2 - 1


def _reduced(a: Value, b: Value) -> Value:
    """`a` modulo `b`, both positive. The rounded quotient is right, or one too large."""
    quotient = floor(a / b)
    if a.maths.fma:
        rest = mul_add(-quotient, b, a)
    else:
        upper = b.truncated(b.format.fraction_bits // 2 + 1)
        rest = (a - quotient * upper) - quotient * (b - upper)
    return select(rest < 0.0, rest + b, rest)


def _binade(x: Value) -> Value:
    """The largest power of two that is at most the positive `x`."""
    digits = x.format.fraction_bits
    subnormal = (x * 2.0**digits).truncated(digits) * 2.0**-digits
    return select(x < x.format.tiny, subnormal, x.truncated(digits))


def fmod(x: Value, y: Value) -> Value:
    a, b, digits = abs(x), abs(y), _quotient_bits(x)

    def long_division(pin: Pin) -> list[Value]:
        dividend, divisor = pin(a), pin(b)
        mantissa = divisor / _binade(divisor)

        def step(rest: Value) -> list[Value]:
            multiple = mantissa * (_binade(rest) * 2.0 ** (1 - digits))
            return [_reduced(rest, multiple.at_least(divisor))]

        start = select((dividend < math.inf) & (divisor > 0.0), dividend, math.nan)
        return loop([start], lambda rest: rest >= divisor, step)

    key = fmod, a.node, b.node
    if key not in x.context.shared:
        rare = (a / b >= 2.0**digits) | b.equals(math.inf)
        x.context.shared[key] = unless(rare, [_reduced(a, b)], long_division)[0]
    size: Value = x.context.shared[key]
    return size.copysign(x)


def _overshoots(rest: Value, y: Value) -> Value:
    """Whether truncating the quotient rounded it up."""
    return rest.differs(0.0) & ((y < 0.0) ^ (rest < 0.0))


def remainder(x: Value, y: Value) -> Value:
    rest = fmod(x, y)
    return select(_overshoots(rest, y), rest + y, rest).copysign(y)


def floor_divide(x: Value, y: Value) -> Value:
    """Rounds at the same steps as NumPy and Python, so that huge quotients agree too."""
    rest = fmod(x, y)
    quotient = (x - rest) / y
    quotient = select(_overshoots(rest, y), quotient - 1.0, quotient)
    whole = floor(quotient)
    whole = select(quotient - whole > 0.5, whole + 1.0, whole)
    return select(y.equals(0.0), x / y, whole.copysign(x / y))
