"""Powers and roots."""

import math
from typing import TypeVar

from fissile.ir.array import Const
from fissile.ir.types import F64
from fissile.passes.legalise.elementary.constants import SERIES
from fissile.passes.legalise.elementary.exponential import exponential, normal_limit, power_of_two
from fissile.passes.legalise.elementary.logarithm import decompose, log_for_power
from fissile.passes.legalise.elementary.pairs import Pair
from fissile.passes.legalise.elementary.rounding import rint
from fissile.passes.legalise.elementary.value import (
    Pin,
    Scalar,
    loop,
    mul_add,
    polynomial,
    select,
    unless,
)

_Number = TypeVar("_Number", Scalar, Pair)

#: Larger constant exponents take the general path.
_MOST_FACTORS = 16


def _repeated(x: _Number, count: int) -> _Number:
    """The product of `count` factors, at least one, by squaring."""
    result = x
    for digit in f"{count:b}"[1:]:
        result = result * result * x if digit == "1" else result * result
    return result


def _integer_power(x: Scalar, y: Scalar) -> Scalar:
    if isinstance(known := y.node, Const):
        return _repeated(x, known.value) if known.value > 0 else x.like(1)

    def step(result: Scalar, base: Scalar, rest: Scalar) -> list[Scalar]:
        return [select((rest & 1).equals(0), result, result * base), base * base, rest >> 1]

    return loop([x.like(1), x, y], lambda result, base, rest: rest > 0, step)[0]


def _by_products(x: Scalar, y: float) -> Scalar:
    """`x ** y` for a multiple of one half."""
    whole, half = divmod(int(abs(2 * y)), 2)
    if half:
        x = select(x.equals(-math.inf), math.inf, x + 0.0)  # these two bases lose their signs
    if not whole:
        return 1.0 / x.sqrt()
    base = x if y > 0 else 1.0 / x
    return _repeated(base, whole) * base.sqrt() if half else _repeated(base, whole)


def _constant_power(x: Scalar, y: float) -> Scalar | None:
    if y == 0:
        return x.like(1.0)
    if y == 0.5:
        return x.sqrt()  # as in NumPy, even at -0.0 and -inf
    if not (abs(y) <= _MOST_FACTORS and (2 * y).is_integer()):
        return None
    # Each rounding but the last can cost a whole ULP, and that of a reciprocal is raised to `y`.
    roundings = math.ceil(abs(y)) - 1 + (y % 1 != 0) + (math.ceil(-y) if y < 0 else 0)
    if roundings - 0.5 <= x.ulps:
        return _by_products(x, y)
    if not x.double:
        return _by_products(x.cast(F64), y).cast(x.dtype)
    if y < 0 or y % 1:
        return None
    # Small bases are scaled up, so that the low parts do not underflow before the result does.
    small, shift = abs(x) < 1.0, math.ceil(64 / y)
    product = _repeated(Pair(x * select(small, x.like(2.0**shift), 1.0)), int(y))
    result = select(abs(product.hi) < math.inf, product.rounded(), product.hi).copysign(product.hi)
    return result * select(small, x.like(2.0 ** (-shift * y)), 1.0)


def power(x: Scalar, y: Scalar) -> Scalar:
    """`exp(y * log|x|)`, with the product in twice the precision."""
    if x.dtype.kind != "f":
        return _integer_power(x, y)
    if isinstance(y.node, Const) and (simple := _constant_power(x, y.node.value)) is not None:
        return simple
    product = log_for_power(abs(x)) * y
    growth = exponential(product.hi, product.lo)

    def unusual(pin: Pin) -> list[Scalar]:
        base, exponent = pin(x), pin(y)
        size = growth.extreme(pin, pin(product.hi))
        whole = rint(exponent).equals(exponent)
        odd = whole & rint(exponent * 0.5).differs(exponent * 0.5)
        result = select(odd, size.copysign(base), size)
        result = select((base < 0.0) & (base > -math.inf) & ~whole, math.nan, result)
        unit = base.equals(1.0) | (base.equals(-1.0) & abs(exponent).equals(math.inf))
        return [select(unit | exponent.equals(0.0), 1.0, result)]

    usual = (abs(product.hi) < normal_limit(x)) & (x > 0.0)
    return unless(~usual, [growth.value()], unusual)[0]


def hypot(x: Scalar, y: Scalar) -> Scalar:
    a, b = abs(x), abs(y)
    far, shift = 2.0 ** (x.format.bias // 3), 2.0 ** (x.format.bias * 3 // 4)
    large, small = a + b > far, a + b < 1 / far
    scale = select(large, 1 / shift, select(small, x.like(shift), 1.0))
    u, v = (Pair(side * scale, None, x.ulps == 1) for side in (a, b))
    root = (u * u + v * v).sqrt().rounded()
    result = root * select(large, shift, select(small, x.like(1 / shift), 1.0))
    return select(a.equals(math.inf) | b.equals(math.inf), math.inf, result)


def cbrt(x: Scalar) -> Scalar:
    """A polynomial gives a third of the bits, and one third-order step the rest."""
    form = x.format
    mantissa, exponent, _, wild = decompose(abs(x))
    rounder = form.rounder + form.bias
    shifted = mul_add(exponent, 1 / 3, rounder)
    left = mul_add(shifted - rounder, -3.0, exponent)  # -1, 0 or 1
    cube = mantissa * power_of_two((left + rounder).bits)
    up, down = 2 ** (1 / 3), 2 ** (-1 / 3)
    root = polynomial(mantissa - 1.0, SERIES["cbrt", form.width])
    root *= polynomial(left, [1.0, (up - down) / 2, (up + down) / 2 - 1])
    excess = (Pair(root) * root * root).plus_smaller(-cube).rounded() / cube
    root = mul_add(root * excess, mul_add(excess, 2 / 9, -1 / 3), root)
    return select(abs(wild) < math.inf, (root * power_of_two(shifted.bits)).copysign(x), x)
