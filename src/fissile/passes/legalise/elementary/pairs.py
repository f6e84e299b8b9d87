"""Numbers held as the unevaluated sum of two floats, for about twice the precision.

The algorithms are Dekker's (1971) and Knuth's. An infinite `hi` usually comes with a NaN in `lo`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from fissile.passes.legalise.elementary.value import Operand, Scalar, mul_add, select

Wide: TypeAlias = "Pair | Scalar | float | Fraction"


def split(number: Fraction, *widths: int) -> list[float]:
    """Positive terms of `widths` significant bits, whose sum is just under `number`."""
    terms = []
    for width in widths:
        unit = Fraction(2) ** (math.frexp(number)[1] - width)
        terms.append(float(number // unit * unit))
        number %= unit
    return terms


def product_error(a: Scalar, b: Scalar, product: Scalar) -> Scalar:
    """`a * b - product`, where `product` is close to `a * b`."""
    if a.maths.fma:
        return mul_add(a, b, -product)
    half = a.format.fraction_bits // 2 + 1
    a_hi, b_hi = a.truncated(half), b.truncated(half)
    a_lo, b_lo = a - a_hi, b - b_hi
    return (a_hi * b_hi - product) + a_hi * b_lo + a_lo * b_hi + a_lo * b_lo


def _total(*terms: Scalar | None) -> Scalar | None:
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


def _plus_product(total: Scalar, a: Scalar | None, b: Scalar) -> Scalar:
    return total if a is None else mul_add(a, b, total)


@dataclass(frozen=True)
class Pair:
    """`hi + lo`. Unless it is `careful`, its operators are the plain ones and track no error."""

    hi: Scalar
    lo: Scalar | None = None
    careful: bool = True

    @staticmethod
    def unless_fast(value: Scalar) -> Pair:
        """One formula on this serves both modes."""
        return Pair(value, None, not value.maths.fast)

    def like(self, other: Wide) -> Pair:
        if isinstance(other, Pair):
            return other if self.careful else Pair(other.rounded(), None, False)
        hi = self.hi.like(other)
        if isinstance(other, Fraction) and self.careful:
            rest = other - Fraction(float(hi.dtype.type(float(other))))
            return Pair(hi, hi.like(rest) if rest else None)
        return Pair(hi, None, self.careful)

    def rounded(self) -> Scalar:
        return self.hi if self.lo is None else self.hi + self.lo

    def normalised(self) -> Pair:
        """The same number, with `lo` under half an ULP of `hi`."""
        return self if self.lo is None else Pair(self.hi).plus_smaller(self.lo)

    def plus_tail(self, tail: Scalar) -> Pair:
        """Adds a term so small that its rounding does not matter."""
        return Pair(self.hi, _total(self.lo, tail)) if self.careful else self + tail

    def plus_smaller(self, other: Wide) -> Pair:
        """A cheaper sum, for when `hi` is zero or has the larger exponent."""
        other = self.like(other)
        hi = self.hi + other.hi
        if not self.careful:
            return self.like(hi)
        return Pair(hi, _total((self.hi - hi) + other.hi, self.lo, other.lo))

    def scaled(self, factor: Operand) -> Pair:
        """Times a power of two, of either sign."""
        return Pair(self.hi * factor, None if self.lo is None else self.lo * factor, self.careful)

    def where(self, condition: Scalar, otherwise: Wide) -> Pair:
        other = self.like(otherwise)
        hi = select(condition, self.hi, other.hi)
        if self.lo is None and other.lo is None:
            return self.like(hi)
        return Pair(hi, select(condition, self.lo or 0.0, other.lo or 0.0))

    def __neg__(self) -> Pair:
        return Pair(-self.hi, None if self.lo is None else -self.lo, self.careful)

    def __add__(self, other: Wide) -> Pair:
        other = self.like(other)
        hi = self.hi + other.hi
        if not self.careful:
            return self.like(hi)
        taken = hi - self.hi
        error = (self.hi - (hi - taken)) + (other.hi - taken)
        return Pair(hi, _total(error, self.lo, other.lo))

    def __sub__(self, other: Wide) -> Pair:
        return self + -self.like(other)

    def __mul__(self, other: Wide) -> Pair:
        """Leaves out `lo * lo`."""
        other = self.like(other)
        hi = self.hi * other.hi
        if not self.careful:
            return self.like(hi)
        error = _plus_product(product_error(self.hi, other.hi, hi), other.lo, self.hi)
        return Pair(hi, _plus_product(error, self.lo, other.hi))

    def __truediv__(self, other: Wide) -> Pair:
        """One division. The divisor's `lo` must be tiny, and its reciprocal a normal number."""
        other = self.like(other)
        if not self.careful:
            return self.like(self.hi / other.hi)
        reciprocal = 1.0 / other.hi
        hi = self.hi * reciprocal
        excess = _plus_product(product_error(hi, other.hi, self.hi), other.lo, hi)
        return Pair(hi, (-excess if self.lo is None else self.lo - excess) * reciprocal)

    def sqrt(self) -> Pair:
        root = self.hi.sqrt()
        if not self.careful:
            return self.like(root)
        excess = product_error(root, root, self.hi)
        shortfall = -excess if self.lo is None else self.lo - excess
        return Pair(root, shortfall / (root + root).at_least(root.format.tiny))

    def horner(self, x: Scalar, coefficients: Sequence[Wide]) -> Pair:
        """The polynomial with `coefficients`, lowest first, and then this as its last.

        Each coefficient must be zero, or at least twice the sum of the terms after it.
        """
        total = self
        for coefficient in map(self.like, reversed(coefficients)):
            if x.maths.fma and self.careful:
                hi = mul_add(total.hi, x, coefficient.hi)
                error = _plus_product(mul_add(total.hi, x, coefficient.hi - hi), total.lo, x)
                total = Pair(hi, _total(error, coefficient.lo))
            else:
                total = coefficient.plus_smaller(total * x)
        return total
