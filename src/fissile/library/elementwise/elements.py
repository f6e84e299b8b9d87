"""Elementwise functions that are no ufuncs: choices, conversions and parts."""

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fissile.ir.array import TRUE
from fissile.ir.array.node import Node
from fissile.ir.types import BOOL, I64, U64
from fissile.language.elementwise import apply, cast
from fissile.language.interop.data import element_type
from fissile.language.mutation.reinterpreting import part_of
from fissile.language.notation import METHODS
from fissile.language.numbers.integers import integer
from fissile.language.operands import (
    Operand,
    Type,
    convert,
    node_of,
    operand,
    promotable,
    promote,
    strong_if_subclass,
    type_of,
)
from fissile.language.pytrees import Choice
from fissile.language.records import array_record
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, Exp, Traced, new_array, wrap
from fissile.library.arrays import ABSENT, known, require_castable, require_no_device
from fissile.library.elementwise import formulas, ufuncs
from fissile.library.indexing.assignment import into
from fissile.library.orders import assume_native, checked_order, in_order, laid_out

__all__ = ["astype", "divmod", "imag", "real", "where"]


def _result(node: Node, weak: bool, *operands: Operand) -> Any:
    if node.rank or (not weak and any(isinstance(x, Acc) for x in operands)):
        return wrap(node)
    return Exp(node, weak)


def where(condition: Any, x: Any = ABSENT, y: Any = ABSENT, /) -> Any:
    """`where(condition, x, y)` is `x` where `condition` holds, and `y` elsewhere.

    Both are computed, and may be records. Without them, it is `nonzero(condition)`.
    """
    choices = [strong_if_subclass(side) for side in (x, y) if side is not ABSENT]
    if not choices:
        return METHODS["nonzero"](condition)
    if len(choices) != 2:
        raise mistake(ValueError, "where takes a condition, and then both `x` and `y` or neither")
    given = operand(condition)
    mask = convert(given, BOOL)
    sides = [array_record(side, may_be_absent=True) for side in choices]
    structure = sides[0].structure.either(sides[1].structure)
    first, second = (side.fields_like(structure, "the two sides of fs.where") for side in sides)
    chosen = []
    for a, b in zip(first, second, strict=True):
        dtype, weak = promote(type_of(a), type_of(b))
        node = apply("select", mask, convert(a, dtype), convert(b, dtype))
        chosen.append(_result(node, weak, given, a, b))
    return laid_out(structure.build(chosen), "K", given, *choices, is_iterated=True)


def alike(choices: list[Any]) -> list[Any]:
    """`choices` in their common type. Promotion in pairs would make two weak ones strong."""
    given = [promotable(x) for x in choices]
    types = sorted(map(type_of, given), key=lambda each: each.weak)
    if types[0].weak or any(getattr(x, "is_union", False) for x in given):
        return given
    strong = Type(element_type(np.result_type(*[x.dtype for x in types if not x.weak])))
    dtype = functools.reduce(promote, [x for x in types if x.weak], strong).dtype
    return [wrap(convert(x, dtype)) for x in given]


def wrapped_integers(choices: list[Any]) -> list[Any]:
    """`choices`, with Python's integers cast to their common type, even where they wrap."""
    if not all(isinstance(x, int | Traced | np.ndarray | np.generic) for x in choices):
        return choices
    if any(isinstance(x, Choice) or getattr(x, "is_union", False) for x in choices):
        return choices
    types = [type_of(promotable(x)) for x in choices]
    dtype, weak = functools.reduce(promote, types)
    if weak or dtype.kind not in "iu" or dtype == I64:
        return choices

    def wrapped(x: Any) -> Any:
        if isinstance(x, int):
            return np.array(x).astype(dtype)[()]
        if dtype == U64 and integer(x).span.least >= 0:  # it may be too large for `int64`
            return x
        return Exp(cast(node_of(x), dtype))

    return [wrapped(x) if own == (I64, True) else x for x, own in zip(choices, types)]


def astype(
    x: Any,
    /,
    dtype: DTypeLike,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
    *,
    device: Any = None,
) -> Any:
    """`x` converted to `dtype`. From float to integer it truncates and saturates; NaN gives 0."""
    require_no_device(device)
    wanted, given = element_type(dtype), operand(x)
    require_castable(type_of(given).dtype, wanted, casting)
    wanted_order = checked_order(order, "K")
    if not isinstance(given, Acc) or given.is_scalar:
        return _result(cast(node_of(given), wanted), False, given)
    if not known(copy, "`copy`") and given.dtype == wanted:
        assume_native(given)
        return in_order(given, wanted_order)
    return laid_out(new_array(cast(given.node, wanted)), wanted_order, given)


def real(x: Any, /) -> Any:
    """The real part of each element, as a view."""
    given = operand(x)
    if isinstance(given, Acc) and not given.is_scalar:
        return part_of(given, "real") if given.dtype.kind == "c" else given
    return _result(formulas.real(node_of(given)), type_of(given).weak, given)


def imag(x: Any, /) -> Any:
    """The imaginary part of each element, as a view. That of a real array is read-only."""
    given = operand(x)
    if not isinstance(given, Acc) or given.is_scalar:
        return _result(formulas.imag(node_of(given)), type_of(given).weak, given)
    if given.dtype.kind == "c":
        return part_of(given, "imag")
    zeros = laid_out(new_array(formulas.imag(given.node)), "A", given)
    zeros.cell.read_only = TRUE
    return zeros


def divmod(x: Any, y: Any, /, *, out: Any = None) -> tuple[Any, Any]:
    """`x // y` and `x % y`. `out` is a pair, each an array or None."""
    results = ufuncs.floor_divide(x, y), ufuncs.remainder(x, y)
    if out is None:
        return results
    quotient, remainder = (
        result if target is None else into(target, lambda value: value, (result,))
        for result, target in zip(results, out, strict=True)
    )
    return quotient, remainder
