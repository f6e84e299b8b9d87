"""Sine, cosine and tangent.

    |x| = quadrant * pi/2 + r,    |r| <= pi/4

Ordinary arguments subtract pi/2 in pieces (Cody and Waite). Huge ones multiply by the bits of 2/pi
that matter at their exponent (Payne and Hanek). One argument is reduced only once.
"""

from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np

from fissile.ir.array import Lookup
from fissile.ir.types import F32, F64, I64, U64
from fissile.passes.legalise.elementary.constants import PI, SERIES
from fissile.passes.legalise.elementary.pairs import Pair, split
from fissile.passes.legalise.elementary.value import (
    Format,
    Scalar,
    mul_add,
    polynomial,
    select,
    unless,
)

_LOW_WORD = (1 << 32) - 1


class _Reduced(NamedTuple):
    #: Only the last two bits count.
    quadrant: Scalar
    r: Pair


def _narrowed(wide: Scalar, precise: bool) -> Pair:
    hi = wide.cast(F32)
    return Pair(hi, (wide - hi.cast(F64)).cast(F32) if precise else None)


def _cody_waite(x: Scalar, precise: bool) -> _Reduced:
    shifted = mul_add(x, 2 / PI, x.format.rounder)
    n = shifted - x.format.rounder
    if x.maths.fma and not precise:
        for piece in split(PI / 2, *[x.format.fraction_bits + 1] * 3):
            x = mul_add(n, -piece, x)
        return _Reduced(shifted.bits, Pair(x))
    if not x.double:
        wide = x.cast(F64)
        for piece in split(PI / 2, 33, 53):
            wide = mul_add(n.cast(F64), -piece, wide)
        return _Reduced(shifted.bits, _narrowed(wide, precise))
    # `n` has 20 bits, so its products with the middle pieces are exact.
    first, *middle, last = split(PI / 2, *((53, 33, 53) if x.maths.fma else (33, 33, 33, 53)))
    r = Pair(mul_add(n, -first, x), None, precise)
    for piece in middle:
        r = r.plus_smaller(n * -piece)
    lo = n * -last if r.lo is None else mul_add(n, -last, r.lo)
    return _Reduced(shifted.bits, Pair(r.hi, lo) if precise else Pair(r.hi + lo))


@cache
def _windows(form: Format) -> bytes:
    """Item `i` is the first 64 bits of the fraction of `ulp / (2 pi)`, at exponent field `8 * i`.

    Fields below the bias never get here, so the items that run past the largest take their place.
    """
    count = (form.bias + 1) // 4
    fields = [8 * (i if i >= count // 2 else i + count) for i in range(count)]
    scale = Fraction(2) ** (64 - form.bias - form.fraction_bits) / (2 * PI)
    words = [(scale.numerator << field) // scale.denominator % (1 << 64) for field in fields]
    return np.array(words, U64).tobytes()


def _high_product(a: Scalar, b: Scalar) -> Scalar:
    """The upper half of a 128-bit product, for `a` under 2^63."""
    a_hi, a_lo, b_hi, b_lo = a >> 32, a & _LOW_WORD, b >> 32, b & _LOW_WORD
    middle = a_lo * b_hi + (a_lo * b_lo >> 32)
    return a_hi * b_hi + (middle >> 32) + (a_hi * b_lo + (middle & _LOW_WORD) >> 32)


def _payne_hanek(x: Scalar, precise: bool) -> _Reduced:
    """Works in turns, as a fixed-point fraction whose integer part overflows and is lost."""
    form = x.format
    field = x.bits >> form.fraction_bits
    mantissa = ((x.bits & form.fraction_mask | 1 << form.fraction_bits) << (field & 7)).cast(U64)
    first, second, third = (
        x.wrap(Lookup(U64, _windows(form), ((field >> 3) + 8 * word).node)) for word in range(3)
    )
    nan_unless_finite = x - x
    if not x.double:
        top = mantissa * first + (mantissa * (second >> 32) >> 32)
        r = (top << 2).bitcast(I64).cast(F64) * (PI / 2**65)
        quadrant = (top + (1 << 61) >> 62).cast(field.dtype)
        return _Reduced(quadrant, _narrowed(r + nan_unless_finite.cast(F64), precise))
    carried = _high_product(mantissa, third)
    low = mantissa * second + carried
    top = mantissa * first + _high_product(mantissa, second) + (low < carried).cast(U64)
    # The 126 bits under the quadrant, as three exact floats. Only the first is signed.
    upper, middle, lower = (
        (chunk | x.like(2.0**52).bits).as_float - offset
        for chunk, offset in (
            ((top << 2 ^ form.sign_mask) >> 22, 2.0**52 + 2.0**41),
            (top << 44 >> 22 | low >> 42, 2.0**52),
            (low << 22 >> 22, 2.0**52),
        )
    )
    fraction = Pair(upper + nan_unless_finite).plus_smaller(middle * 2.0**-42)
    angle = fraction.plus_tail(lower * 2.0**-84) * (PI / 2**43)
    return _Reduced(top + (1 << 61) >> 62, angle if precise else Pair(angle.rounded()))


def _reduce(x: Scalar, precise: bool) -> _Reduced:
    """`r` has a low part if `precise`."""

    def flat(reduced: _Reduced) -> list[Scalar]:
        quadrant, r = reduced
        return [quadrant, r.hi] if r.lo is None else [quadrant, r.hi, r.lo]

    size = abs(x)
    key = _reduce, size.node, precise
    if key not in x.context.shared:
        huge = size > (2.0**20 if x.double else 2.0**15)
        x.context.shared[key] = unless(
            huge,
            flat(_cody_waite(size, precise)),
            lambda pin: flat(_payne_hanek(pin(size), precise)),
        )
    quadrant, hi, *lo = x.context.shared[key]
    return _Reduced(quadrant, Pair(hi, lo[0] if lo else None))


def _sine(r: Pair) -> Scalar:
    z = r.hi * r.hi
    series = polynomial(z, SERIES["sin", z.format.width])
    if r.lo is None:
        return mul_add(z * r.hi, series, r.hi)
    return r.hi + mul_add(z, mul_add(series, r.hi, r.lo * -0.5), r.lo)


def _cosine(r: Pair) -> Pair:
    z = r.hi * r.hi
    series = SERIES["cos", z.format.width]
    head = Pair(r.hi * -0.5).horner(r.hi, [1.0])
    tail = z * z * polynomial(z, series)
    return head.plus_tail(tail if r.lo is None else mul_add(-r.hi, r.lo, tail))


def _sine_of_quadrants(x: Scalar, ahead: int) -> tuple[Scalar, Scalar]:
    """`sin(|x| + ahead * pi/2)`, as a value and a sign bit to flip it by."""
    quadrant, r = _reduce(x, x.ulps == 1)
    if r.lo is None:
        cosine = polynomial(r.hi * r.hi, [1.0, -0.5, *SERIES["cos", x.format.width]])
    else:
        cosine = _cosine(r).rounded()
    choices = (cosine, _sine(r)) if ahead else (_sine(r), cosine)
    sign = (quadrant + ahead << x.format.width - 2) & x.format.sign_mask
    return select((quadrant & 1).equals(0), *choices), sign


def sin(x: Scalar) -> Scalar:
    value, sign = _sine_of_quadrants(x, 0)
    return value.flipped(sign ^ x.sign_bit)


def cos(x: Scalar) -> Scalar:
    value, sign = _sine_of_quadrants(x, 1)
    return value.flipped(sign)


def tan(x: Scalar) -> Scalar:
    quadrant, r = _reduce(x, not x.maths.fast)
    even = (quadrant & 1).equals(0)
    series = SERIES["tan", x.format.width]
    z = r.hi * r.hi
    if x.ulps > 1:
        tangent = Pair.unless_fast(r.hi).plus_smaller(z * r.hi * polynomial(z, series))
    else:
        square = Pair(r.hi) * r.hi
        rest = Pair(polynomial(z, series[1:])) * square
        tangent = Pair(r.hi).plus_smaller(
            square * r.hi * Pair(x.like(series[0])).plus_smaller(rest)
        )
    if r.lo is not None:
        slope = mul_add(tangent.hi, tangent.hi, 1.0)
        tangent = tangent.plus_tail(r.lo * slope).normalised()
    inverse = tangent.like(-1.0) / tangent.where(~even, 1.0)
    return select(even, tangent.rounded(), inverse.rounded()).flipped(x.sign_bit)
