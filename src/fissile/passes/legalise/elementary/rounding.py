"""Rounding to integers, and exact remainders."""

import math

from fissile.passes.legalise.elementary.value import Pin, Scalar, loop, mul_add, select, unless


def rint(x: Scalar) -> Scalar:
    if x.maths.fma:
        return x.prim("rint")
    size, whole = abs(x), 2.0**x.format.fraction_bits
    return select(size < whole, ((size + whole) - whole).copysign(x), x)


def floor(x: Scalar) -> Scalar:
    if x.maths.fma:
        return x.prim("floor")
    nearest = rint(x)
    return nearest - select(nearest > x, x.like(1.0), 0.0)


def ceil(x: Scalar) -> Scalar:
    return x.prim("ceil") if x.maths.fma else -floor(-x)


def trunc(x: Scalar) -> Scalar:
    return x.prim("trunc") if x.maths.fma else floor(abs(x)).copysign(x)


def _quotient_bits(x: Scalar) -> int:
    """The longest quotient for which `_reduced` is exact."""
    return x.format.fraction_bits - 1 if x.maths.fma else x.format.fraction_bits // 2 - 1


def _reduced(a: Scalar, b: Scalar) -> Scalar:
    """`a` modulo `b`, both positive. The rounded quotient is right, or one too large."""
    quotient = floor(a / b)
    if a.maths.fma:
        rest = mul_add(-quotient, b, a)
    else:
        upper = b.truncated(b.format.fraction_bits // 2 + 1)
        rest = (a - quotient * upper) - quotient * (b - upper)
    return select(rest < 0.0, rest + b, rest)


def _binade(x: Scalar) -> Scalar:
    """The largest power of two that is at most the positive `x`."""
    digits = x.format.fraction_bits
    subnormal = (x * 2.0**digits).truncated(digits) * 2.0**-digits
    return select(x < x.format.tiny, subnormal, x.truncated(digits))


def fmod(x: Scalar, y: Scalar) -> Scalar:
    a, b, digits = abs(x), abs(y), _quotient_bits(x)

    def long_division(pin: Pin) -> list[Scalar]:
        dividend, divisor = pin(a), pin(b)
        mantissa = divisor / _binade(divisor)

        def step(rest: Scalar) -> list[Scalar]:
            multiple = mantissa * (_binade(rest) * 2.0 ** (1 - digits))
            return [_reduced(rest, multiple.at_least(divisor))]

        start = select((dividend < math.inf) & (divisor > 0.0), dividend, math.nan)
        return loop([start], lambda rest: rest >= divisor, step)

    key = fmod, a.node, b.node
    if key not in x.context.shared:
        rare = (a / b >= 2.0**digits) | b.equals(math.inf)
        x.context.shared[key] = unless(rare, [_reduced(a, b)], long_division)[0]
    size: Scalar = x.context.shared[key]
    return size.copysign(x)


def _overshoots(rest: Scalar, y: Scalar) -> Scalar:
    """Whether truncating the quotient rounded it up."""
    return rest.differs(0.0) & ((y < 0.0) ^ (rest < 0.0))


def remainder(x: Scalar, y: Scalar) -> Scalar:
    rest = fmod(x, y)
    return select(_overshoots(rest, y), rest + y, rest).copysign(y)


def floor_divide(x: Scalar, y: Scalar) -> Scalar:
    """Rounds at the same steps as NumPy and Python, so that huge quotients agree too."""
    rest = fmod(x, y)
    quotient = (x - rest) / y
    quotient = select(_overshoots(rest, y), quotient - 1.0, quotient)
    whole = floor(quotient)
    whole = select(quotient - whole > 0.5, whole + 1.0, whole)
    return select(y.equals(0.0), x / y, whole.copysign(x / y))
