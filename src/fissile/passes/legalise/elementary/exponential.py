"""Exponentials and hyperbolic functions.

    exp(x) = 2^(n/N) * exp(r)        n = rint(x * N / ln 2),  r = x - n * ln 2 / N

N is 1, except for float64 where a table of the 2^(j/N) fits in registers.
"""

import math
from fractions import Fraction
from typing import NamedTuple

from fissile.passes.legalise.elementary import piecewise
from fissile.passes.legalise.elementary.constants import (
    LN2,
    POWERS_OF_TWO,
    POWERS_OF_TWO_ERRORS,
    SERIES,
)
from fissile.passes.legalise.elementary.pairs import Pair, split
from fissile.passes.legalise.elementary.value import (
    Pin,
    Scalar,
    mul_add,
    polynomial,
    select,
    unless,
)

#: Shifting n into the exponent field leaves j/N in the fraction, so the bits of these lack it.
_FRACTIONS = tuple(
    (power - j / len(POWERS_OF_TWO) + 1) / 2 if j else 1.0 for j, power in enumerate(POWERS_OF_TWO)
)


class Exponential(NamedTuple):
    """`scale * (1 + excess)`. The exponent field of `scale_bits` may have wrapped round."""

    scale_bits: Scalar
    excess: Scalar

    def value(self) -> Scalar:
        """Right where the argument is within `normal_limit`."""
        scale = self.scale_bits.as_float
        return mul_add(scale, self.excess, scale)

    def extreme(self, pin: Pin, x: Scalar, unit: float = 1.0) -> Scalar:
        """Right for any `x`, the argument in multiples of `unit`."""
        form, negative = x.format, x < 0.0
        shift = form.bias // 2
        step = shift << form.fraction_bits
        bits = pin(self.scale_bits) + select(negative, self.scale_bits.like(step), -step)
        factor = select(negative, x.like(2.0**-shift), 2.0**shift)
        result = Exponential(bits, self.excess).value() * factor
        beyond = abs(x) > 1.25 * form.bias * float(LN2) / unit
        return select(beyond, select(negative, 0.0, x.like(math.inf)), result)

    def checked(self, x: Scalar, unit: float = 1.0) -> Scalar:
        if x.maths.costly_branches:
            return self.extreme(lambda value: value, x, unit)
        rare = abs(x) > normal_limit(x) / unit
        return unless(rare, [self.value()], lambda pin: [self.extreme(pin, pin(x), unit)])[0]


def normal_limit(x: Scalar) -> float:
    """Up to here, `exp(x)` and `exp(-x)` are well inside the normal numbers."""
    return (x.format.bias - 6) * float(LN2)


def _steps(x: Scalar) -> int:
    return len(POWERS_OF_TWO) if x.double and x.permute_items >= len(POWERS_OF_TWO) else 1


def _nearest(x: Scalar, factor: float, steps: int) -> tuple[Scalar, Scalar]:
    """`rint(x * factor)`, and bits that end in that integer (plus the bias, if `steps` is 1)."""
    rounder = x.format.rounder + (x.format.bias if steps == 1 else 0)
    shifted = x + rounder if factor == 1 else mul_add(x, factor, rounder)
    return shifted - rounder, shifted.bits


def _reduce(x: Scalar, parts: int, steps: int) -> tuple[Scalar, Scalar, Scalar, float]:
    """`(n, bits, head, c)`, where `x - n * ln 2 / parts = head + n * c` and `head` is exact."""
    n, bits = _nearest(x, float(parts / LN2), steps)
    (hi,) = split(LN2 / parts, 36 if x.double else 15)
    return n, bits, mul_add(n, -hi, x), -float(LN2 / parts - Fraction(hi))


def _series(x: Scalar, steps: int) -> tuple[float, ...]:
    """For `(exp(r) - 1 - r) / r^2`."""
    name = "exp_table" if steps > 1 else "exp_fast" if x.maths.fast and not x.double else "exp"
    return SERIES[name, x.format.width]


def _assemble(
    bits: Scalar, steps: int, r: Scalar, head: Scalar, tail: Scalar | None
) -> Exponential:
    """`head + tail` is `r` before rounding."""
    series = polynomial(r, _series(r, steps))
    scale_bits = bits << r.format.fraction_bits - steps.bit_length() + 1
    if steps > 1:
        scale_bits += bits.lookup(_FRACTIONS).bits
        if not r.maths.fast:
            head = r + bits.lookup(POWERS_OF_TWO_ERRORS)
            return Exponential(scale_bits, mul_add(r * r, series, head))
    if tail is None or r.ulps > 1:
        return Exponential(scale_bits, mul_add(r * r, series, r))
    return Exponential(scale_bits, head + mul_add(r * r, series, tail))


def exponential(x: Scalar, low: Scalar | None = None) -> Exponential:
    """`exp(x + low)`, for a tiny `low`."""
    steps = _steps(x)
    n, bits, head, rest = _reduce(x, steps, steps)
    if low is None:
        return _assemble(bits, steps, mul_add(n, rest, head), head, n * rest)
    tail = mul_add(n, rest, low)
    return _assemble(bits, steps, head + tail, head, tail)


def exp(x: Scalar) -> Scalar:
    return exponential(x).checked(x)


def exp2(x: Scalar) -> Scalar:
    steps = _steps(x)
    n, bits = _nearest(x, steps, steps)
    fraction = x - n if steps == 1 else mul_add(n, -1 / steps, x)
    r = Pair(fraction, None, x.ulps == 1 and steps == 1) * LN2
    return _assemble(bits, steps, r.hi, r.hi, r.lo).checked(x, float(LN2))


def exp_parts(x: Pair) -> tuple[Scalar, Pair]:
    """`(bits, excess)` with `exp(x) = 2^n * (1 + excess)`, and an `excess` good to its last bit.

    `bits` ends in `n` plus the bias.
    """
    n, bits, head, rest = _reduce(x.hi, 1, 1)
    width = x.hi.format.width
    if not (x.careful and x.hi.double):
        tail = n * rest if x.lo is None else mul_add(n, rest, x.lo)
        r = mul_add(n, rest, head) if x.lo is None else head + tail
        series = polynomial(r, SERIES["expm1", width])
        if not x.careful:
            return bits, x.like(mul_add(r * r, series, r))
        return bits, Pair(head).plus_smaller(mul_add(r * r, series, tail))
    reduced = Pair(head).plus_smaller(n * rest if x.lo is None else mul_add(n, rest, x.lo))
    r = reduced.hi
    assert reduced.lo is not None
    half_square = Pair(r) * (r * 0.5)
    cubic = half_square.hi * r * polynomial(r, SERIES["expm1_cubic", width])
    total = Pair(r).plus_smaller(half_square).plus_tail(mul_add(reduced.lo, r, reduced.lo))
    return bits, total.plus_tail(cubic).normalised()


def power_of_two(bits: Scalar) -> Scalar:
    """The float whose exponent field is the end of `bits`."""
    return (bits << bits.format.fraction_bits).as_float


def _saturation(x: Scalar) -> float:
    """Past this, `exp(x)` swamps 1."""
    return (x.format.fraction_bits + 4) * float(LN2)


def _overflow(x: Scalar) -> float:
    """Past this, `exp(x) / 2` overflows, while `exp(x) / 8` does not yet."""
    return (x.format.bias + 2.25) * float(LN2)


def _eighth_of_expm1(x: Scalar) -> Pair:
    bits, excess = exp_parts(Pair.unless_fast(x))
    scale = power_of_two(bits - 3)
    return (excess.like(scale) - 0.125).plus_smaller(excess.scaled(scale))


def _tiny_or(x: Scalar, result: Scalar) -> Scalar:
    """For a function that is `x` near zero, where scaling would lose subnormal bits."""
    return select(abs(x) < 2.0 ** -(x.format.fraction_bits + 2), x, result)


def expm1(x: Scalar) -> Scalar:
    bounded = x.at_least(-_saturation(x)).at_most(_overflow(x))
    return _tiny_or(x, _eighth_of_expm1(bounded).rounded() * 8.0)


def sinh(x: Scalar) -> Scalar:
    """With `E = expm1(|x|)`, this is `(E + E / (E + 1)) / 2`."""
    grown = _eighth_of_expm1(abs(x).at_most(_overflow(x))).normalised()
    capped = grown.like(2.0**60).where(grown.hi > 2.0**60, grown)
    total = grown.plus_smaller((capped / (capped + 0.125)).scaled(0.125))
    return _tiny_or(x, (total.rounded() * 4.0).copysign(x))


def cosh(x: Scalar) -> Scalar:
    bits, excess = exp_parts(Pair.unless_fast(abs(x).at_most(_overflow(x))))
    grown = excess.like(1.0).plus_smaller(excess).scaled(power_of_two(bits - 3))
    capped = grown.like(2.0**60).where(grown.hi > 2.0**60, grown)
    return grown.plus_smaller(grown.like(1 / 64) / capped).rounded() * 4.0


def tanh(x: Scalar) -> Scalar:
    """With `exp(2|x|) = s * exp(2r)` and `t = tanh(r)`: `(s-1 + (s+1) t) / (s+1 + (s-1) t)`."""
    if (pieces := piecewise.in_registers("tanh", x)) is not None:
        return piecewise.odd(pieces, x)
    size = abs(x).at_most(_saturation(x) / 2)
    n, bits, head, rest = _reduce(size, 2, 1)
    r = mul_add(n, rest, head)
    z, scale = r * r, power_of_two(bits)
    series = polynomial(z, SERIES["tanh", x.format.width])
    less, more = scale - 1.0, scale + 1.0
    if x.maths.fast:
        plain = mul_add(z * r, series, r)
        return (mul_add(more, plain, less) / mul_add(less, plain, more)).copysign(x)
    t = Pair(head).plus_smaller(mul_add(z * r, series, n * rest))
    above, below = Pair(less).plus_smaller(t * more), Pair(more).plus_smaller(t * less)
    lost = 2.0 - (more - less)  # the ones that a huge `scale` swallowed
    return (above / below.plus_tail(lost)).rounded().copysign(x)
