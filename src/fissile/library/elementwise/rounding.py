"""Bringing values to a range or to a number of decimals."""

import builtins
from typing import Any

import numpy as np

from fissile.ir.array import Const
from fissile.ir.types import I64, part_type
from fissile.language.elementwise import apply
from fissile.language.indices import integer
from fissile.language.operands import node_of, operand, promotable, type_of
from fissile.language.trace.scope import mistake
from fissile.language.values import Exp, wrap
from fissile.library.argument_checks import demand
from fissile.library.arrays import as_array
from fissile.library.elementwise import ufuncs
from fissile.library.elementwise.elements import alike, astype, imag, real, where
from fissile.library.indexing.assignment import deliver, into

__all__ = ["around", "clip", "round"]

#: 10 ** 0 and on, up to the first that is infinite.
_POWERS = [float(f"1e{k}") for k in range(310)]


def _bound(given: Any, x: Any, is_lower: bool) -> Any:
    """A weak integer that lies beyond the type of `x`, on its own side, clips nothing."""
    bound, dtype = promotable(given), type_of(x).dtype
    if type_of(bound) != (I64, True) or dtype.kind not in "iu" or type_of(x).weak:
        return bound
    limits = np.iinfo(dtype)
    if isinstance(bound, int):
        return builtins.max(bound, limits.min) if is_lower else builtins.min(bound, limits.max)
    if is_lower:
        return ufuncs.maximum(bound, limits.min)
    return bound if dtype.itemsize == 8 else ufuncs.minimum(bound, limits.max)


def clip(
    x: Any,
    /,
    min: Any = None,
    max: Any = None,
    out: Any = None,
    *,
    a_min: Any = None,
    a_max: Any = None,
) -> Any:
    """`minimum(maximum(x, min), max)`. A bound of None is left out."""
    if (min is not None and a_min is not None) or (max is not None and a_max is not None):
        raise mistake(ValueError, "give each bound of clip only once")
    low, high = a_min if min is None else min, a_max if max is None else max
    given = promotable(x)
    if type_of(given).weak and not all(
        b is None or type_of(promotable(b)).weak for b in (low, high)
    ):
        given = Exp(node_of(given))  # NumPy makes an array of it, which keeps its own type
    low = low if low is None else _bound(low, given, True)
    high = high if high is None else _bound(high, given, False)
    if low is not None and high is not None:
        given, low, high = alike([given, low, high])
    result = wrap(node_of(given)) if low is None and high is None else given
    result = result if low is None else ufuncs.maximum(result, low)
    result = result if high is None else ufuncs.minimum(result, high)
    return result if out is None else into(out, lambda value: value, (result,))


def _rounded(x: Any, decimals: Any) -> Any:
    places = integer(decimals, "`decimals`")
    if isinstance(places, Const):
        scale = _POWERS[builtins.min(abs(places.value), len(_POWERS) - 1)]
        if places.value >= 0:
            return ufuncs.rint(x * scale) / scale if places.value else ufuncs.rint(x)
        return ufuncs.rint(x / scale) * scale
    far = len(_POWERS) - 1
    power = Exp(as_array(_POWERS)[abs(clip(Exp(places), -far, far))].node, weak=True)
    finer, coarser = ufuncs.rint(x * power) / power, ufuncs.rint(x / power) * power
    return where(Exp(places) >= 0, finer, coarser)


def round(x: Any, /, decimals: Any = 0, out: Any = None) -> Any:
    """`x` rounded to `decimals` places, which may be negative. Halves go to the even neighbour."""
    given = operand(x)
    dtype = type_of(given).dtype
    if dtype.kind == "c":
        parts = [astype(_rounded(part(given), decimals), part_type(dtype)) for part in (real, imag)]
        result = wrap(apply("complex", *map(node_of, parts)))
    elif dtype.kind in "iu":
        is_whole = Exp(integer(decimals, "`decimals`")) >= 0
        if isinstance(is_whole.node, Const) and is_whole.node.value:
            result = wrap(node_of(given))
        else:
            result = where(is_whole, given, astype(_rounded(given, decimals), dtype))
    else:
        if dtype.kind == "b":
            is_plain = Exp(integer(decimals, "`decimals`")) == 0
            demand(is_plain, "booleans cannot be rounded to decimals", error=TypeError)
            given = astype(given, dtype)  # Python's own would count as an integer
        result = _rounded(given, decimals)
    return deliver(result, out)


around = round
