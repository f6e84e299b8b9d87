"""`local`: scratch space in registers."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fissile.ir.array import Const, build
from fissile.ir.errors import Unsupported
from fissile.language.indices import checked_shape
from fissile.language.interop.data import element_type
from fissile.language.memory.tiles import MOST_ITEMS, RegisterArray, small_shape
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc


def local(shape: Any, dtype: DTypeLike = np.float64) -> Acc:
    """A zeroed, mutable array of constant `shape`, with at most 1024 items, for a scalar function.

    Each item is a scalar of its own, so it can stay in a register. A constant index touches one
    item. A run-time index is checked, and costs a selection for each item that it could name.
    """
    if not scope.scopes():
        message = "fs.local is for use inside a scalar function: outside one, write fs.zeros"
        raise mistake(TypeError, message)
    extents = checked_shape(shape)
    if not all(isinstance(extent, Const) for extent in extents):
        message = "the shape of an fs.local must be constant: make it `static`, or write fs.zeros"
        raise mistake(TypeError, message)
    known = small_shape(extents)
    if known is None:
        message = f"an fs.local holds at most {MOST_ITEMS} items: write fs.zeros for a larger array"
        raise mistake(Unsupported, message)
    zero = build.const(0, element_type(dtype))
    return Acc.of(RegisterArray(known, zero.dtype, [zero] * math.prod(known)))
