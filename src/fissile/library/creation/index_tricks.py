"""`np.mgrid`, `np.ogrid`, `np.r_` and `np.c_`, with run-time values between their brackets."""

from typing import Any

import numpy as np

from fissile.ir.errors import Lacking
from fissile.language.operands import convert, operand, promotable, type_of
from fissile.language.trace.scope import mistake
from fissile.language.union_dispatch import for_each_type
from fissile.language.values import Acc
from fissile.library.argument_checks import demand
from fissile.library.creation.ranges import arange, linspace, meshgrid
from fissile.library.data_types import result_type
from fissile.library.elementwise.ufuncs import divide, subtract
from fissile.library.shape.joining import concat, stack


def _start_and_step(span: slice) -> tuple[Any, Any]:
    return 0 if span.start is None else span.start, 1 if span.step is None else span.step


def _is_count(step: Any) -> bool:
    """An imaginary step is a count of points."""
    return type_of(operand(step)).dtype.kind == "c"


def _spanned(span: slice) -> Any:
    start, step = _start_and_step(span)
    if _is_count(step):
        count = abs(step)
        return linspace(start, span.stop, getattr(count, "astype", lambda _: int(count))(int))
    return arange(start, span.stop, step)


def index_trick(trick: Any, key: Any) -> Any:
    return for_each_type(_indexed, trick, key)


def _indexed(trick: Any, key: Any) -> Any:
    parts = key if isinstance(key, tuple) else (key,)
    if any(isinstance(part, str) for part in parts):
        message = "np.r_ and np.c_ take no directive with run-time values: use np.concatenate"
        raise mistake(Lacking, message)
    items = [_spanned(part) if isinstance(part, slice) else part for part in parts]
    if trick is np.c_:
        dtype = result_type(*map(promotable, items))
        arrays = [Acc(convert(promotable(item), dtype)) for item in items]
        return concat([x[..., *[None] * (2 - x.ndim)] for x in arrays], -1)
    if trick is np.r_:
        return concat(items, 0 if any(np.ndim(item) > 1 for item in items) else None)
    if not isinstance(key, tuple):
        return items[0]
    bounds = [x for part in parts for x in (part.start, part.stop, part.step) if x is not None]
    dtype = result_type(0, *[abs(promotable(x)) for x in bounds])
    for part in parts if trick is np.mgrid else ():
        start, step = _start_and_step(part)
        if not _is_count(step):
            demand(divide(subtract(part.stop, start), step) > -1, "an extent of mgrid is negative")
    axes = [axis.astype(dtype) for axis in items]
    grids = meshgrid(*axes, sparse=trick is np.ogrid, indexing="ij")
    return tuple(grids) if trick is np.ogrid else stack(grids)
