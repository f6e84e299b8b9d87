"""Making arrays. Shapes may be run-time values."""

import copy as copying
import functools
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fissile.ir.array import build
from fissile.ir.array.build import prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import F64, DType
from fissile.language import demand
from fissile.language.borrowing import SequenceHandle, borrowed
from fissile.language.broadcasting import expand
from fissile.language.elementwise import apply
from fissile.language.indices import checked_extent, checked_shape, integer
from fissile.language.interop import wrappers
from fissile.language.interop.data import as_numpy, copy_of, element_type, elsewhere
from fissile.language.interop.inputs import input_of
from fissile.language.memory.places import remap
from fissile.language.memory.tiles import RegisterArray, small_shape
from fissile.language.operands import convert, holds_values, node_of, operand, type_of
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, Traced, new_array
from fissile.library.arrays import as_array, as_node, known, require_no_device, require_rank
from fissile.library.indexing.assignment import fitted, stored_as, stored_as_item
from fissile.library.orders import (
    assume_native,
    checked_order,
    fits_order,
    in_order,
    laid_out,
)
from fissile.library.shape.joining import stack
from fissile.library.shape.manipulation import ravel

__all__ = [
    "asarray",
    "copy",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "ones",
    "ones_like",
    "tril",
    "triu",
    "zeros",
    "zeros_like",
]

#: A scalar function keeps a new array of up to this many items in registers.
_MOST_IN_REGISTERS = 64


def asarray(
    obj: Any,
    /,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    device: Any = None,
    copy: bool | None = None,
    like: Any = None,
) -> Any:
    """`obj` as an array expression. It may be a nested list that holds run-time values.

    Outside `jit` a NumPy array is copied, unless `copy` is False: then it is borrowed.
    """
    require_no_device(device)
    wanted = None if dtype is None else element_type(dtype)
    is_literal = isinstance(obj, list | tuple | range)
    if is_literal and copy is False:
        raise mistake(ValueError, "a list cannot become an array without a copy")
    wanted_order = checked_order(order, "K")
    if is_literal:
        return laid_out(_from_items(obj, wanted), wanted_order)
    obj = obj if type(obj) is SequenceHandle else wrappers.unwrapped(obj)
    if isinstance(obj, np.ndarray) and copy is not False and not scope.scopes():
        obj, copy = borrowed(demand.own_copy(obj)), None
    given = obj.as_array() if type(obj) is SequenceHandle else operand(obj)
    given = ravel(given.base) if isinstance(given, Acc) and given.is_iterator else given
    own = type_of(given).dtype
    converts = wanted is not None and wanted != own  # NumPy finds float64 equal to None
    if copy is False and converts:
        raise mistake(ValueError, f"{own} cannot become {wanted} without a copy")
    if not isinstance(given, Acc) or given.is_scalar or converts:
        stored = stored_as_item(given, wanted or own, only_pythons=True)
        return laid_out(new_array(stored), wanted_order, given)
    if known(copy, "`copy`"):
        is_borrowed = not isinstance(obj, Traced) and not scope.scopes()  # it would be read later
        made = new_array(node_of(copy_of(obj))) if is_borrowed else copying.copy(given)
        return laid_out(made, wanted_order, given)
    if wanted is not None:
        assume_native(given)
    wanted_order = "K" if wanted_order == "A" else wanted_order
    if copy is False:
        message = f"the array cannot have the order {wanted_order!r} without a copy"
        scope.require(fits_order(given, wanted_order), scope.site(ValueError, message))
        return given
    return in_order(given, wanted_order)


def _from_items(items: Any, dtype: DType | None) -> Any:
    if holds_values(items):
        rows = [_from_item(item, dtype) for item in items]
        # NumPy promotes these in pairs, which may give a wider type than all at once.
        return stack(rows, dtype=functools.reduce(np.promote_types, [row.dtype for row in rows]))
    try:
        data = np.asarray(copy_of(items, dtype))
    except (ValueError, OverflowError) as error:
        raise mistake(type(error), str(error)) from None
    node, shape = input_of(data, is_borrowed=False), tuple(map(build.const, data.shape))
    # Outside data has run-time extents under `jit`; but this copy can never change.
    return Acc(node if node.shape == shape else remap(node, shape, lambda at: at))


def _from_item(item: Any, dtype: DType | None) -> Any:
    if dtype is not None and isinstance(item, Traced | np.floating):
        return new_array(stored_as_item(operand(item), dtype))
    return asarray(item, dtype)


def copy(x: Any, /, order: str = "K", subok: bool = False) -> Any:
    """A new array with the present value of `x`."""
    return asarray(x, order=order, copy=True)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Any:
    """The array that `x` offers through DLPack, borrowed unless `copy`."""
    if not hasattr(x, "__dlpack__"):
        raise mistake(AttributeError, f"{type(x).__name__} has no __dlpack__: use fs.asarray")
    if not isinstance(x, Traced) and elsewhere(x) is None:
        x = as_numpy(x) if copy else operand(as_numpy(x))
    return asarray(x, device=device, copy=copy)


def _filled(shape: Nodes, value: Node, order: str, *model: Acc) -> Any:
    value = fitted(value, shape)
    if not shape:
        return new_array(value)
    few = small_shape(shape)
    is_local = scope.in_scalar_function() and order != "F"
    if is_local and few and 0 < math.prod(few) <= _MOST_IN_REGISTERS and not value.rank:
        return Acc.of(RegisterArray(few, value.dtype, [value] * math.prod(few)))
    return laid_out(Acc(expand(value, shape, scope.anchor())), order, *model)


def full(
    shape: Any,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: Any = None,
) -> Any:
    """The array of `shape` that holds `fill_value`, which may be an array that broadcasts."""
    require_no_device(device)
    given = operand(fill_value)
    value = node_of(given) if dtype is None else stored_as(given, element_type(dtype))
    return _filled(checked_shape(shape), value, checked_order(order, "C", "CF"))


def zeros(
    shape: Any, dtype: DTypeLike | None = None, order: str = "C", *, device: Any = None
) -> Any:
    """An array of zeros, of `float64` by default."""
    return full(shape, 0, F64 if dtype is None else dtype, order, device=device)


def ones(
    shape: Any, dtype: DTypeLike | None = None, order: str = "C", *, device: Any = None
) -> Any:
    """An array of ones, of `float64` by default."""
    return full(shape, 1, F64 if dtype is None else dtype, order, device=device)


def full_like(
    x: Any,
    /,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    """An array that holds `fill_value`, by default with the type and shape of `x`."""
    require_no_device(device)
    model = as_array(x)
    value = stored_as(operand(fill_value), model.dtype if dtype is None else element_type(dtype))
    extents = model.extents if shape is None else checked_shape(shape)
    return _filled(extents, value, checked_order(order, "K"), model)


def zeros_like(
    x: Any,
    /,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    """Zeros, by default with the type and shape of `x`."""
    return full_like(x, 0, dtype, order, shape=shape, device=device)


def ones_like(
    x: Any,
    /,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    """Ones, by default with the type and shape of `x`."""
    return full_like(x, 1, dtype, order, shape=shape, device=device)


# No program may read memory that was never written.
empty, empty_like = zeros, zeros_like


def _from_diagonal(shape: Nodes, k: Any, op: str, swapped: bool = False) -> Node:
    """The matrix of booleans that compares the number of each item's diagonal with `k`."""
    chosen = integer(k, "`k`")

    def element(at: Nodes) -> list[Node]:
        pair = prim("subtract", at[1], at[0]), chosen
        return [prim(op, *pair[:: -1 if swapped else 1])]

    return scope.results(build.generate(scope.anchor(), shape, element))[0]


def eye(
    N: Any,
    M: Any = None,
    k: Any = 0,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: Any = None,
) -> Any:
    """The matrix of `N` rows and `M` columns with ones on the diagonal `k`, and zeros elsewhere."""
    require_no_device(device)
    rows = checked_extent(N)
    shape = rows, rows if M is None else checked_extent(M)
    made = asarray(Acc(_from_diagonal(shape, k, "equal")), F64 if dtype is None else dtype)
    return laid_out(made, checked_order(order, "C", "CF"))


def _triangle(x: Any, k: Any, upper: bool) -> Acc:
    node = as_node(x)
    require_rank(node, 1, "triu" if upper else "tril")
    shape = node.shape * 2 if node.rank == 1 else node.shape[-2:]
    kept = _from_diagonal(shape, k, "less_equal", swapped=upper)
    return Acc(apply("select", kept, node, convert(0, node.dtype)))


def tril(x: Any, /, k: Any = 0) -> Any:
    """`x` with zeros above the diagonal `k` of its last two axes."""
    return _triangle(x, k, upper=False)


def triu(x: Any, /, k: Any = 0) -> Any:
    """`x` with zeros below the diagonal `k` of its last two axes."""
    return _triangle(x, k, upper=True)
