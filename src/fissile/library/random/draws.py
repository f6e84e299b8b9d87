"""The distributions. The item at row-major position `i` is made from the key's block number `i`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fissile.ir.types import F32, F64, I64, U64, DType
from fissile.language.indices import checked_shape
from fissile.language.interop.data import element_type
from fissile.language.operands import constant, operand, type_of
from fissile.language.ops import producers
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Exp, Traced
from fissile.library.argument_checks import demand, with_kind
from fissile.library.elementwise.elements import astype, where
from fissile.library.random.gaussian import gaussian
from fissile.library.random.keys import Use, block, checked_key
from fissile.library.random.philox import WORD
from fissile.library.reductions import basic
from fissile.library.shape.manipulation import broadcast_to


def draw(key: Any, shape: Any, item: Callable[[Any, Any], Any]) -> Any:
    """For each key, an array of `shape` that holds `item` of the two halves of each block."""
    extents = [Exp(extent, weak=True) for extent in checked_shape(shape)]

    def stream(own: Any) -> Any:
        def element(*at: Any) -> Any:
            position = constant(0)
            for index, extent in zip(at, extents, strict=True):
                position = position * extent + index
            return item(*block(own, position, Use.DRAW))

        return producers.generate(extents, element)

    return producers.map(stream, checked_key(key))


def checked_type(dtype: DTypeLike, kinds: str, name: str) -> DType:
    found = element_type(dtype)
    if found.kind not in kinds:
        wanted = "floats" if kinds == "f" else "integers"
        raise mistake(TypeError, f"fs.random.{name} draws {wanted}, not {found}")
    return found


@scope.one_operation()
def uniform(key: Any, shape: Any = (), dtype: DTypeLike = F64) -> Any:
    """Floats that are spread evenly from 0 up to, but not including, 1."""
    wanted = checked_type(dtype, "f", "uniform")
    digits = np.finfo(wanted).nmant + 1

    def item(low: Any, high: Any) -> Any:
        steps = astype(low >> (64 - digits), I64 if wanted == F64 else np.int32)
        return astype(steps, wanted) * 2.0**-digits

    return draw(key, shape, item)


@scope.one_operation()
def normal(key: Any, shape: Any = (), dtype: DTypeLike = F64) -> Any:
    """Floats from the normal distribution of mean 0 and variance 1."""
    wanted = checked_type(dtype, "f", "normal")
    working = np.promote_types(wanted, F32)
    return draw(key, shape, lambda low, high: astype(gaussian(low, high, working), wanted))


@scope.one_operation()
def integers(key: Any, low: Any, high: Any = None, shape: Any = (), dtype: DTypeLike = I64) -> Any:
    """Integers from `low` up to, but not including, `high`; or from 0 to `low` if it is alone.

    The bounds may be arrays that broadcast to `shape`.
    """
    wanted = checked_type(dtype, "iu", "integers")
    low, high = map(_bound, (0, low) if high is None else (low, high))
    limits = np.iinfo(wanted)
    demand(basic.all(low < high), "there are no integers to draw: `low` must be below `high`")
    fits = (low >= limits.min) & (high - 1 <= limits.max)
    demand(basic.all(fits), f"`low` or `high` is out of bounds for {wanted}")
    bits = draw(key, shape, lambda *halves: halves)
    first, last = [
        broadcast_to(
            astype(end, U64) if isinstance(end, Traced) else np.uint64(end % 2**64), bits[0].shape
        )
        for end in (low, high - 1)
    ]
    return producers.map(lambda *each: astype(_between(*each), wanted), first, last, *bits)


def _bound(value: Any) -> Any:
    found = operand(value)
    if type_of(found).dtype.kind not in "iu":
        with_kind(found, "iu", "`low` and `high`")
    return found


def _between(first: Any, last: Any, low: Any, high: Any) -> Any:
    """Scales a fraction of 128 bits to the range, which leaves a bias below 2**-64."""
    count = last - first + 1
    middle = low * count
    carry = middle + _high_product(high, count) < middle
    return first + where(count == 0, low, _high_product(low, count) + carry)


def _high_product(x: Any, y: Any) -> Any:
    """The upper 64 bits of the product of two `uint64`."""
    inner = (x >> 32) * (y & WORD) + ((x & WORD) * (y & WORD) >> 32)
    outer = (x & WORD) * (y >> 32) + (inner & WORD)
    return (x >> 32) * (y >> 32) + (inner >> 32) + (outer >> 32)
