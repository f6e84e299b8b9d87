"""Functions as one polynomial for each interval, with the coefficients read from tables."""

from typing import NamedTuple

from fissile.passes.legalise.elementary.constants import PIECES, Tables
from fissile.passes.legalise.elementary.value import Scalar, mul_add, polynomial


class Pieces(NamedTuple):
    #: The distance between centres, where that is constant.
    spacing: float
    #: One table for each power of the offset from the centre, lowest first.
    coefficients: Tables
    #: Empty, or the low parts of the first two coefficients.
    low_parts: Tables

    def at(self, position: Scalar, offset: Scalar) -> tuple[Scalar, Scalar, Scalar | None]:
        """`(value, slope, tail)`, for `value + slope * offset + tail`."""
        value, slope, *rest = map(position.lookup, self.coefficients)
        if not self.low_parts:
            return value, polynomial(offset, [slope, *rest]), None
        return value, slope, polynomial(offset, [*map(position.lookup, self.low_parts), *rest])


def find(name: str, x: Scalar, count: int) -> Pieces | None:
    """The function `name` in `count` pieces, no more accurate than `x` needs."""
    for variant in (f"{name}_fast", name) if x.maths.fast else (name,):
        if (found := PIECES.get((variant, x.format.width, count))) is not None:
            return Pieces(*found)
    return None


def in_registers(name: str, x: Scalar) -> Pieces | None:
    """Reading these needs no gather. They are fitted for targets that fuse multiply-add."""
    return find(name, x, x.permute_items) if x.maths.fma else None


def odd(pieces: Pieces, x: Scalar) -> Scalar:
    """An odd function that is constant past the last centre."""
    size = abs(x).at_most(pieces.spacing * (len(pieces.coefficients[0]) - 1))
    shifted = mul_add(size, 1 / pieces.spacing, x.format.rounder)
    offset = mul_add(shifted - x.format.rounder, -pieces.spacing, size)
    value, slope, tail = pieces.at(shifted.bits, offset)
    if tail is None:
        return mul_add(slope, offset, value).copysign(x)
    return (value + mul_add(slope, offset, tail)).copysign(x)
