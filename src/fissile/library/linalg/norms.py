"""Norms of vectors and matrices."""

import math
from typing import Any

from fissile.ir.types import F16, F32, F64
from fissile.language.indices import checked_axes
from fissile.language.trace.scope import mistake
from fissile.library.arrays import as_array, known
from fissile.library.elementwise.elements import astype
from fissile.library.elementwise.ufuncs import maximum, sqrt
from fissile.library.linalg.derivatives import svdvals
from fissile.library.reductions import basic
from fissile.library.reductions.basic import Axes
from fissile.library.shape.manipulation import expand_dims, moveaxis


def _inexact(x: Any) -> Any:
    array = as_array(x)
    return array if array.dtype.kind in "fc" else astype(array, F64)


def vector_norm(x: Any, /, *, axis: Axes = None, keepdims: bool = False, ord: Any = 2) -> Any:
    """The norm of order `ord` of the vectors along `axis`, which may be several or all."""
    items, order = _inexact(x), known(ord, "`ord`")
    if isinstance(order, str):
        raise mistake(ValueError, f"{order!r} is not an order of a vector norm: give a number")
    if items.dtype == F16:  # whose squares overflow at 256
        return astype(vector_norm(astype(items, F32), axis=axis, keepdims=keepdims, ord=ord), F16)

    def total(terms: Any) -> Any:
        return basic.sum(terms, axis, keepdims=keepdims)

    if order == 2 or order is None:
        is_complex = items.dtype.kind == "c"
        return sqrt(total(items.real**2 + items.imag**2 if is_complex else items**2))
    sizes = abs(items)
    if order == math.inf:
        return maximum.reduce(sizes, axis, keepdims=keepdims, initial=0)
    if order == -math.inf:
        return basic.min(sizes, axis, keepdims=keepdims)
    if order == 0:
        return astype(total(sizes != 0), sizes.dtype)
    return total(sizes ** float(order)) ** (1 / float(order))


def _of_matrices(x: Any, order: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    if known(order, "`ord`") in (None, "fro", "f"):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if order in (2, -2, "nuc"):
        values = svdvals(moveaxis(x, axes, (-2, -1)))
        size = vector_norm(values, axis=-1, ord=1 if order == "nuc" else order * math.inf)
        return expand_dims(size, axes).copy() if keepdims else size
    if order not in (1, -1, math.inf, -math.inf):
        raise mistake(
            ValueError, f"{order!r} is not an order of a matrix norm: use 'fro', 'nuc', 1, 2 or inf"
        )
    sums = vector_norm(x, axis=axes[abs(order) != 1], keepdims=True, ord=1)
    return vector_norm(sums, axis=axes, keepdims=keepdims, ord=math.copysign(math.inf, order))


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    """The norm of each matrix in the last two axes: "fro", "nuc", or of order ±1, ±2 or ±inf."""
    return norm(x, ord, (-2, -1), keepdims)


def norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Any:
    """A vector norm along one axis, or a matrix norm along two. By default, of all items."""
    items = _inexact(x)
    axes = checked_axes(axis, items.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return vector_norm(items, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise mistake(ValueError, f"a norm is along one axis or two, not {len(axes)}: give `axis`")
    return _of_matrices(items, ord, axes, keepdims)
