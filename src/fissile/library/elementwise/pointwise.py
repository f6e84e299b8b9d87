"""NumPy's elementwise functions that are short formulas."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fissile.ir.types import BOOL
from fissile.language.elementwise import apply
from fissile.language.operands import node_of, promotable, rank_of, type_of
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, wrap
from fissile.library.arrays import as_array, known, require_castable
from fissile.library.elementwise.elements import alike, astype, where, wrapped_integers
from fissile.library.elementwise.ufuncs import (
    absolute,
    arctan2,
    equal,
    isfinite,
    isnan,
    multiply,
    sin,
    subtract,
)
from fissile.library.indexing import assignment, overlap
from fissile.library.indexing.assignment import deliver

__all__ = ["angle", "copyto", "heaviside", "isclose", "nan_to_num", "select", "sinc"]


def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    """`x` with `nan` for NaNs, and `posinf` and `neginf`, or the extreme floats, for infinities."""
    array = as_array(x)

    def finite(part: Any) -> Any:
        largest = np.finfo(part.dtype).max
        high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
        high, low, blank = (astype(value, part.dtype) for value in (high, low, nan))
        return where(
            isnan(part), blank, where(part == np.inf, high, where(part == -np.inf, low, part))
        )

    if array.dtype.kind == "c":
        result = wrap(apply("complex", finite(array.real).node, finite(array.imag).node))
    else:
        result = finite(array) if array.dtype.kind == "f" else array.__copy__()
    if not known(copy, "`copy`") and isinstance(x, Acc) and not x.is_scalar:
        result = deliver(result, x)
    return result if result.ndim else wrap(result.node)


def sinc(x: Any) -> Any:
    """`sin(pi * x) / (pi * x)`, and 1 at 0."""
    turned = math.pi * as_array(x)
    return where(turned == 0, 1, sin(turned) / turned)


def angle(z: Any, deg: bool = False) -> Any:
    """The argument of each complex number, in radians or `deg`rees."""
    array = as_array(z)
    radians = arctan2(array.imag if array.dtype.kind == "c" else 0, array.real)
    return radians * (180 / math.pi) if known(deg, "`deg`") else radians


def heaviside(x1: Any, x2: Any, /) -> Any:
    """0 where `x1` is negative, 1 where it is positive, and `x2` where it is zero."""
    dtype = arctan2(x1, x2).dtype  # NumPy types the two alike
    x, middle = astype(x1, dtype), astype(x2, dtype)
    return where(x == 0, middle, where(x < 0, 0, where(x > 0, 1, x)))


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    """For each element, the choice whose condition is the first to hold; or else `default`."""
    masks, choices = [as_array(mask) for mask in condlist], [promotable(x) for x in choicelist]
    if not masks or len(masks) != len(choices):
        message = f"select needs one choice for each condition, not {len(choices)} for {len(masks)}"
        raise mistake(ValueError, message)
    *choices, result = alike(wrapped_integers([*choices, promotable(default)]))
    for mask, choice in zip(masks[::-1], choices[::-1]):
        if mask.dtype != BOOL:
            raise mistake(TypeError, f"a condition must hold booleans, not {mask.dtype}")
        result = where(mask, choice, result)
    return result


def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`, or they are the same infinity."""
    x, y = promotable(a), promotable(b)
    y = multiply(y, 1.0) if type_of(y).dtype.kind in "biu" else y
    near = (absolute(subtract(x, y)) <= atol + rtol * absolute(y)) & isfinite(y)
    return near | equal(x, y) | (isnan(x) & isnan(y) & equal_nan)


def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    """`dst[...] = src`, wherever `where` holds."""
    target, given = assignment.destination(dst), promotable(src)
    if type_of(given).weak and type_of(given).dtype.kind in "bi" and target.dtype.kind != "b":
        given = wrap(assignment.stored_as(given, target.dtype))
    require_castable(type_of(given).dtype, target.dtype, casting)
    if target.ndim == 1:
        overlap.require_read_first(target.place, src)
    if rank_of(given):
        given = wrap(assignment.fitted(node_of(given), target.extents))
    assignment.into(target, lambda value: value, (given,), where, casting)
