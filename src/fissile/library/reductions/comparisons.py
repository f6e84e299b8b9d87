"""Comparisons of whole arrays."""

from typing import Any

from fissile.ir.array import build
from fissile.ir.array.build import prim
from fissile.ir.types import BOOL
from fissile.language.memory.places import remap
from fissile.language.operands import node_of
from fissile.language.values import Exp, wrap
from fissile.library.arrays import as_array
from fissile.library.elementwise.pointwise import isclose
from fissile.library.elementwise.ufuncs import isnan
from fissile.library.reductions.basic import all

__all__ = ["allclose", "array_equal"]


def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    """Whether `isclose` holds everywhere."""
    return all(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    """Whether two arrays have the same shape and items."""
    left, right = node_of(as_array(a1)), node_of(as_array(a2))
    if left.rank != right.rank:
        return wrap(build.const(False, BOOL))
    pairs = list(zip(left.shape, right.shape))
    shared = tuple([prim("minimum", *pair) for pair in pairs])
    x, y = (wrap(remap(node, shared, lambda at: at)) for node in (left, right))
    same = all((x == y) | (isnan(x) & isnan(y) & equal_nan))
    return same & Exp(build.conjunction(prim("equal", *pair) for pair in pairs))
