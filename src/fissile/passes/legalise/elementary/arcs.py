"""Inverse trigonometric functions: a multiple of pi/4, plus or minus a small angle."""

import math

from fissile.passes.legalise.elementary.constants import PI, SERIES
from fissile.passes.legalise.elementary.pairs import Pair, split
from fissile.passes.legalise.elementary.value import Scalar, mul_add, polynomial, select


def _angle(eighths: Scalar, t: Pair, square: Scalar, name: str) -> Scalar:
    """`eighths * pi/4 + t + t^3 * P(square)`, with the series `name` for `P`."""
    form = square.format
    cubic = square * polynomial(square, SERIES[name, form.width])
    if not t.careful:
        return mul_add(eighths, PI / 4, mul_add(t.hi, cubic, t.hi))
    hi, lo = split(PI / 4, form.fraction_bits - 2, form.fraction_bits + 1)
    total = Pair(eighths * hi, eighths * lo).plus_smaller(t)
    return total.plus_tail(t.hi * cubic).rounded()


def _half_angle(x: Scalar) -> tuple[Scalar, Pair, Scalar]:
    """`(near, t, square)`: `arcsin|x|` is `arcsin(t)`, or `pi/2 - 2 arcsin(t / 2)` if near 1."""
    size = abs(x)
    near = size > 0.5
    square = select(near, mul_add(size, -0.5, 0.5), size * size)
    return near, Pair.unless_fast(square * 4.0).sqrt().where(near, size), square


def arcsin(x: Scalar) -> Scalar:
    near, t, square = _half_angle(x)
    eighths = select(near, x.like(-2.0), 0.0)
    return _angle(eighths, t, square, "arcsin").copysign(x)


def arccos(x: Scalar) -> Scalar:
    near, t, square = _half_angle(x)
    sign = x.like(1.0).copysign(x)
    eighths = select(near, mul_add(sign, -2.0, 2.0), 2.0)
    return _angle(eighths, t.scaled(select(near, sign, -sign)), square, "arcsin")


def _octant(rise: Scalar, run: Scalar) -> tuple[Scalar, Pair]:
    """`(eighths, t)` with `arctan(rise / run) = eighths * pi/4 + arctan(t)` and `|t| <= 1/2`."""
    shallow, steep = rise + rise <= run, run + run < rise
    above = select(shallow, rise, select(steep, -run, rise - run))  # the difference is exact
    wide = Pair.unless_fast(select(steep, rise, run))
    below = wide.where(shallow | steep, wide + rise)
    t = wide.like(above / below.hi)
    if t.careful:
        # A correction to a quotient this small would itself underflow.
        excess = (below * t.hi).plus_smaller(-above).rounded()
        usable = abs(t.hi) > 2.0 ** -(rise.format.bias // 4)
        t = Pair(t.hi, select(usable, -excess / below.hi * mul_add(-t.hi, t.hi, 1.0), 0.0))
    return select(shallow, 0.0, select(steep, rise.like(2.0), 1.0)), t


def arctan(x: Scalar) -> Scalar:
    eighths, t = _octant(abs(x), x.like(1.0))
    return _angle(eighths, t, t.hi * t.hi, "arctan").copysign(x)


def arctan2(y: Scalar, x: Scalar) -> Scalar:
    rise, run = abs(y), abs(x)
    total, far = rise + run, 2.0 ** (x.format.bias // 2)
    scale = select(total > far, 0.25, select(total < 1 / far, x.like(far), 1.0))
    infinite = rise.equals(math.inf) & run.equals(math.inf)
    rise = select(infinite, 1.0, rise * scale)
    run = select(infinite | total.equals(0.0), 1.0, run * scale)
    eighths, t = _octant(rise, run)
    # Left of the axis the angle is pi minus this one; `copysign` undoes the negation.
    eighths += x.like(2.0).copysign(x) - 2.0
    return _angle(eighths, t, t.hi * t.hi, "arctan").copysign(y)
