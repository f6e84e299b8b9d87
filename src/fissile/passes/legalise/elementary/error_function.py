"""The error function and its complement."""

from fissile.passes.legalise.elementary import piecewise
from fissile.passes.legalise.elementary.constants import ERF_SWITCH, ERFC_AT_SWITCH, SERIES
from fissile.passes.legalise.elementary.exponential import exp_parts, exponential, power_of_two
from fissile.passes.legalise.elementary.pairs import Pair
from fissile.passes.legalise.elementary.value import Scalar, mul_add, polynomial, select


def erf(x: Scalar) -> Scalar:
    if (pieces := piecewise.in_registers("erf", x)) is not None:
        return piecewise.odd(pieces, x)
    width = x.format.width
    size = abs(x).at_most(6.0 if x.double else 4.0)
    z, series = size * size, SERIES["erf", width]
    # The largest terms go in last and singly, for the fewest roundings at their size.
    near = mul_add(size, polynomial(z, [*series[:2], polynomial(z, series[2:])]), size)
    beyond = size - ERF_SWITCH
    decay = exponential(beyond * polynomial(beyond, SERIES["erf_decay", width])).value()
    return select(size < ERF_SWITCH, near, mul_add(decay, -ERFC_AT_SWITCH, 1.0)).copysign(x)


def erfc(x: Scalar) -> Scalar:
    """`exp(-x^2)` times a slowly falling function, in pieces that widen as `|x| + 2` doubles."""
    form = x.format
    size = abs(x).at_most(27.5 if x.double else 10.5)
    pieces = piecewise.find("erfc", x, 16 if x.double else 8)
    assert pieces is not None
    dropped = form.fraction_bits - (2 if x.double else 1)
    rounded = (size + 2.0).bits + (1 << dropped - 1)
    centre = rounded.as_float.truncated(dropped) - 2.0
    offset = size - centre
    value, slope, rest = pieces.at(rounded >> dropped, offset)
    falling = Pair.unless_fast(value).plus_smaller(Pair.unless_fast(slope) * offset)
    falling = falling if rest is None else falling.plus_tail(rest).normalised()
    square = Pair(-size) * size
    bits, excess = exp_parts(Pair(square.hi, square.lo, falling.careful))
    # Scaled in two steps, as the result may be subnormal.
    shift = form.bias // 2
    tail = falling.plus_smaller(falling * excess).rounded() * power_of_two(bits + shift)
    tail *= 2.0**-shift
    return select(x < 0.0, 2.0 - tail, tail)
