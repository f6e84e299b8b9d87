"""Logarithms and inverse hyperbolic functions.

    log(x) = k * ln 2 + log(m)             x = 2^k * m,  m near 1
    log(m) = log(c) + log1p(m / c - 1)     where a table is used

The table's `1 / c` have so few bits that `m / c - 1` is exact, and `c` is 1 around `m = 1`.
"""

import math
from fractions import Fraction
from typing import NamedTuple

from fissile.ir.types import I32
from fissile.passes.legalise.elementary.constants import LN2, LN10, LOGARITHMS, SERIES
from fissile.passes.legalise.elementary.pairs import Pair, split
from fissile.passes.legalise.elementary.value import (
    Pin,
    Scalar,
    mul_add,
    polynomial,
    select,
    unless,
)


class Decomposed(NamedTuple):
    """`x = 2^exponent * mantissa`."""

    mantissa: Scalar
    exponent: Scalar
    #: The fraction field counts up from the lowest mantissa.
    position: Scalar
    #: `exponent`, but `log(x)` where that is not finite. Adding it in carries the special values.
    wild: Scalar


def _fields(x: Scalar, lowest: float) -> tuple[Scalar, Scalar]:
    form = x.format
    if not x.double:
        position = x.bits - x.like(lowest).bits
        return position, (position.bitcast(I32) >> form.fraction_bits).cast(x.dtype)
    # Before AVX-512 there is no arithmetic shift or conversion of 64-bit integers.
    position = x.bits + (x.like(1.0).bits - x.like(lowest).bits)
    shifted = (position >> form.fraction_bits) | x.like(form.rounder).bits
    return position, shifted.as_float - (form.rounder + form.bias)


def decompose(x: Scalar, lowest: float = math.sqrt(0.5)) -> Decomposed:
    """The mantissa is in `[lowest, 2 * lowest)`."""
    form = x.format

    def unusual(pin: Pin) -> list[Scalar]:
        y = pin(x)
        position, exponent = _fields(y * 2.0**form.fraction_bits, lowest)
        exponent -= form.fraction_bits
        special = select(y.equals(0.0), -math.inf, select(y < 0.0, math.nan, y))
        return [position, exponent, select((y > 0.0) & (y < math.inf), exponent, special)]

    position, exponent = _fields(x, lowest)
    rare = ~((x >= form.tiny) & (x < math.inf))
    position, exponent, wild = unless(rare, [position, exponent, exponent], unusual)
    mantissa = ((position & form.fraction_mask) + x.like(lowest).bits).as_float
    return Decomposed(mantissa, exponent, position, wild)


def _ln2(x: Scalar) -> tuple[float, float]:
    """The first part times any exponent, plus any `log(c)` of the table, is exact."""
    (hi,) = split(LN2, 42 if x.double else 15)
    return hi, float(LN2 - Fraction(hi))


class _Tabled(NamedTuple):
    """`log(x) = head + tail + log1p(r)`. `whole` is `head + tail`, rounded."""

    head: Scalar
    tail: Scalar
    whole: Scalar
    r: Scalar
    pieces: int


def _tabled(x: Scalar) -> _Tabled:
    count = 16 if x.double else 32 if x.permute_items >= 32 else 8
    lowest, (inverses, heads, tails) = LOGARITHMS[x.format.width, count]
    mantissa, exponent, position, wild = decompose(x, lowest)
    position >>= x.format.fraction_bits - count.bit_length() + 1
    inverse = position.lookup(inverses)
    if x.maths.fma:
        r = mul_add(mantissa, inverse, -1.0)
    else:
        upper = mantissa.truncated(10)
        r = (upper * inverse - 1.0) + (mantissa - upper) * inverse
    hi, lo = _ln2(x)
    wholes = tuple(head + tail for head, tail in zip(heads, tails, strict=True))
    return _Tabled(
        mul_add(exponent, hi, position.lookup(heads)),
        mul_add(wild, lo, position.lookup(tails)),
        mul_add(wild, LN2, position.lookup(wholes)),
        r,
        count,
    )


def log_for_power(x: Scalar) -> Pair:
    """`log(x)` with about ten bits to spare, which a power near overflow needs."""
    head, tail, _, r, count = _tabled(x)
    rest = SERIES[f"log_power_{count}", x.format.width]
    if x.ulps == 1:
        series = Pair(polynomial(r, rest)).horner(r, [1.0, -0.5, Fraction(1, 3)])
    else:
        series = Pair(polynomial(r, [1 / 3, *rest])).horner(r, [1.0, -0.5])
    return Pair(head, tail).plus_smaller(series * r).normalised()


def _log(x: Scalar, careful: bool) -> Pair:
    """If `careful`, `hi` is finite and `lo` carries the special values."""
    width = x.format.width
    if x.double and x.permute_items >= 16:
        head, tail, whole, r, _ = _tabled(x)
        series = polynomial(r, SERIES["log_table" if careful else "log_table_fast", width])
        if not careful:
            return Pair.unless_fast(whole + mul_add(r * r, series, r))
        return Pair(head).plus_smaller(r).plus_tail(mul_add(r * r, series, tail))
    mantissa, exponent, _, wild = decompose(x)
    f, (hi, lo) = mantissa - 1.0, _ln2(x)
    if not x.double:
        series = polynomial(f, SERIES["log", width])
        if not careful:
            return Pair.unless_fast(mul_add(wild, LN2, mul_add(f * f, series, f)))
        return Pair(exponent * hi).plus_smaller(f).plus_tail(mul_add(f * f, series, wild * lo))
    # log1p(f) = 2 atanh(s) = f - f^2/2 + s * (f^2/2 + R), where R = 2 atanh(s) / s - 2.
    s = f / (mantissa + 1.0)
    z = s * s
    series = polynomial(z, SERIES["log", width])
    if not careful:
        return Pair.unless_fast(mul_add(wild, LN2, mul_add(s, mul_add(z, series, -f), f)))
    half_square = Pair(f) * (f * 0.5)
    tail = mul_add(s, mul_add(z, series, half_square.hi), wild * lo)
    return Pair(exponent * hi).plus_smaller(Pair(f).plus_smaller(-half_square)).plus_tail(tail)


def log(x: Scalar) -> Scalar:
    if x.ulps != 2:
        return _log(x, not x.maths.fast).rounded()
    mantissa, _, _, exponent = decompose(x)
    f = mantissa - 1.0
    near_one = mul_add(f * f, polynomial(f, SERIES["log", x.format.width]), f)
    if x.maths.fma:
        return mul_add(exponent, LN2, near_one)
    hi, lo = _ln2(x)
    return exponent * hi + (exponent * lo + near_one)


def _log_to_base(x: Scalar, ln_base: Fraction) -> Scalar:
    """Careful in both modes, so that the logarithm of a power of the base is an integer."""
    natural = _log(x, careful=True).normalised()
    return select(abs(natural.hi) < math.inf, (natural * (1 / ln_base)).rounded(), natural.hi)


def log2(x: Scalar) -> Scalar:
    return _log_to_base(x, LN2)


def log10(x: Scalar) -> Scalar:
    return _log_to_base(x, LN10)


def _log1p(x: Pair) -> Pair:
    """`log(1 + x)` is `log(hi) + lo / hi`, where `hi + lo = 1 + x`."""
    total = Pair(x.hi, x.lo) + 1.0
    assert total.lo is not None
    ordinary = (total.hi > 0.0) & (total.hi < math.inf)
    # Even in fast mode: the callers' own roundings use up most of the allowance.
    return _log(total.hi, careful=True).plus_tail(select(ordinary, total.lo / total.hi, 0.0))


def log1p(x: Scalar) -> Scalar:
    return _log1p(Pair(x)).rounded().copysign(x)


def _root_of_precision(x: Scalar) -> float:
    """Past this, `x * x` swamps 1."""
    return 2.0 ** (x.format.fraction_bits // 2 + 3)


def _log1p_or_doubled(excess: Pair, x: Scalar) -> Scalar:
    """`log1p(excess)`, where that tends to `log(2 * x)`: `excess` itself may have overflowed."""
    large = x > _root_of_precision(x)
    result = _log1p(excess.like(x).where(large, excess.normalised()) - select(large, x.like(1), 0))
    doubling = result.like(LN2).where(large, 0.0)
    return result.plus_smaller(doubling).rounded()


def arcsinh(x: Scalar) -> Scalar:
    size = Pair.unless_fast(abs(x))
    square = size * size
    excess = size.plus_smaller(square / ((square + 1.0).sqrt() + 1.0))
    result = _log1p_or_doubled(excess, size.hi).copysign(x)
    return select((size.hi < 1 / _root_of_precision(x)) | size.hi.equals(math.inf), x, result)


def arccosh(x: Scalar) -> Scalar:
    above = Pair.unless_fast(x).plus_smaller(-1.0)
    result = _log1p_or_doubled((above * above + above.scaled(2.0)).sqrt().plus_smaller(above), x)
    return select(x < 1.0, math.nan, select(x.equals(math.inf), x, result))


def arctanh(x: Scalar) -> Scalar:
    size = Pair.unless_fast(abs(x))
    ratio = size.scaled(2.0) / size.like(1.0).plus_smaller(-size)
    result = select(size.hi < 1.0, _log1p(ratio).rounded() * 0.5, math.nan)
    result = select(size.hi.equals(1.0), math.inf, result).copysign(x)
    return select(size.hi < 1 / _root_of_precision(x), x, result)
