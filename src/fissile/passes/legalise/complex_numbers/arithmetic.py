"""Complex numbers as two real values, with NumPy's arithmetic and order."""

from __future__ import annotations

from dataclasses import dataclass

from fissile.ir.types import DType
from fissile.passes.legalise.elementary.value import Scalar, select


@dataclass(frozen=True)
class Complex:
    re: Scalar
    im: Scalar

    def like(self, re: float, im: float = 0.0) -> Complex:
        return Complex(self.re.like(re), self.re.like(im))

    def cast(self, part: DType) -> Complex:
        return Complex(self.re.cast(part), self.im.cast(part))

    def where(self, condition: Scalar, otherwise: Complex) -> Complex:
        return Complex(
            select(condition, self.re, otherwise.re), select(condition, self.im, otherwise.im)
        )

    def scaled(self, factor: Scalar | float) -> Complex:
        return Complex(self.re * factor, self.im * factor)

    def swapped(self) -> Complex:
        """`i` times the conjugate."""
        return Complex(self.im, self.re)

    def exceeds(self, limit: float) -> Scalar:
        """Whether either part is larger than `limit`, even if the other is NaN."""
        return (abs(self.re) > limit) | (abs(self.im) > limit)

    def within(self, limit: float) -> Scalar:
        return (abs(self.re) < limit) & (abs(self.im) < limit)

    def has_nan(self) -> Scalar:
        return self.re.differs(self.re) | self.im.differs(self.im)

    def __abs__(self) -> Scalar:
        return self.re.prim("hypot", self.im)

    def __neg__(self) -> Complex:
        return Complex(-self.re, -self.im)

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.re - other.re, self.im - other.im)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(
            self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re
        )

    def __truediv__(self, other: Complex) -> Complex:
        """Smith's algorithm (1962), on operands that are scaled away from the ends of the range."""
        far = 2.0 ** (self.re.format.bias // 2)
        top, bottom = self.by_size(far, 1 / far, far), other.by_size(far, 1 / far, far)
        a, b = self.scaled(top), other.scaled(bottom)
        flat = abs(b.re) >= abs(b.im)
        a, b = a.where(flat, a.swapped()), b.where(flat, b.swapped())
        ratio = b.im / b.re
        scale = 1.0 / (b.re + b.im * ratio)
        cross = a.re * ratio
        smith = Complex(a.re + a.im * ratio, select(flat, a.im - cross, cross - a.im)).scaled(scale)
        quotient = smith.scaled(bottom * self.by_size(far, far, 1 / far))
        return self.scaled(float("inf")).where(other.equals(other.like(0.0)), quotient)

    def by_size(self, far: float, large: float, small: float) -> Scalar:
        """`large` if this number is beyond `far`, `small` if it is within `1 / far`, or else 1."""
        return select(
            self.exceeds(far), large, select(self.within(1 / far), small, self.re.like(1))
        )

    def equals(self, other: Complex) -> Scalar:
        return self.re.equals(other.re) & self.im.equals(other.im)

    def __lt__(self, other: Complex) -> Scalar:
        return self._precedes(other, self.im < other.im)

    def __le__(self, other: Complex) -> Scalar:
        return self._precedes(other, self.im <= other.im)

    def _precedes(self, other: Complex, tie: Scalar) -> Scalar:
        ordered = self.im.equals(self.im) & other.im.equals(other.im)
        return ((self.re < other.re) & ordered) | (self.re.equals(other.re) & tie)

    def minimum(self, other: Complex) -> Complex:
        return self.where(self.has_nan() | (self <= other), other)

    def maximum(self, other: Complex) -> Complex:
        return self.where(self.has_nan() | (other <= self), other)
