"""New shapes and orders of axes. As in NumPy, the results are views."""

import math
from collections.abc import Sequence
from typing import Any

from fissile.ir.array import FALSE, TRUE, Const, build
from fissile.ir.array.affine import at_most
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Site, Unsupported
from fissile.language.broadcasting import common_shape, require_stretchable, shape_site
from fissile.language.indices import (
    checked_axes,
    checked_axis,
    checked_shape,
    integer,
    items_in,
    several,
)
from fissile.language.interop.facts import decide
from fissile.language.memory import layouts
from fissile.language.memory.places import View, Window, root_of
from fissile.language.memory.storage import Cell
from fissile.language.mutation import origins
from fissile.language.mutation.reshaping import regrouping, reshaped, reshaping, view_if
from fissile.language.mutation.views import alias, through
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, new_array, wrap
from fissile.library.arrays import as_array, known, require_countable, require_rank
from fissile.library.indexing.reads import transpose
from fissile.library.orders import checked_order, visiting_order

__all__ = [
    "broadcast_arrays",
    "broadcast_to",
    "expand_dims",
    "flip",
    "matrix_transpose",
    "moveaxis",
    "ndim",
    "permute_dims",
    "ravel",
    "reshape",
    "shape",
    "size",
    "squeeze",
    "swapaxes",
    "transpose",
    "unstack",
]


permute_dims = transpose


def shape(x: Any, /) -> tuple[Any, ...]:
    """The extents of `x`."""
    return tuple(as_array(x).shape)


def ndim(x: Any, /) -> int:
    """The number of axes of `x`."""
    return as_array(x).ndim


def size(x: Any, /, axis: int | tuple[int, ...] | None = None) -> Any:
    """The number of items of `x`, in all or along `axis`."""
    array = as_array(x)
    return math.prod([array.shape[k] for k in checked_axes(axis, array.ndim)])


def _without_common(left: Sequence[Node], right: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The factors of two products, less those that they share."""
    rest, others = list(left), []
    for extent in right:
        if extent in rest:
            rest.remove(extent)
        else:
            others.append(extent)
    return rest, others


def _resolved(own: Nodes, given: Nodes) -> Nodes:
    """The user's shape for an array of shape `own`, checked, with any negative one worked out."""
    site = shape_site("cannot reshape an array of shape {} into shape {}", own, given)
    is_open = [prim("less", extent, ZERO) for extent in given]
    if TRUE in is_open:  # then no run-time value may be another
        is_open = [flag if flag is TRUE else FALSE for flag in is_open]
    fixed = [prim("select", flag, ONE, e) for flag, e in zip(is_open, given, strict=True)]
    valid, seen = [prim("less_equal", ZERO, extent) for extent in fixed], FALSE
    for flag in is_open:
        valid.append(prim("invert", prim("bitwise_and", seen, flag)))
        seen = prim("bitwise_or", seen, flag)  # type: ignore[assignment]
    valid.append(prim("bitwise_or", prim("invert", seen), prim("less", ZERO, build.size(fixed))))
    have, want = (build.size(factors) for factors in _without_common(own, fixed))
    inferred = prim("floor_divide", have, want)
    found = [prim("select", flag, inferred, e) for flag, e in zip(is_open, fixed, strict=True)]
    rest, others = _without_common(own, found)
    if build.size(rest) is not build.size(others):
        require_countable(tuple(fixed))
        valid.append(prim("equal", build.size(own), build.size(found)))
    scope.require(build.conjunction(valid), site, *own, *given)
    return tuple([e if e in own or at_most(ZERO, e) else prim("maximum", e, ZERO) for e in found])


def _checked(array: Acc, shape: Any) -> Nodes:
    given = several(shape)
    return _resolved(array.extents, tuple([integer(extent, "an extent") for extent in given]))


@scope.one_operation()
def reshape(x: Any, /, shape: Any, order: str | None = "C", *, copy: bool | None = None) -> Any:
    """The items of `x` under `shape`, in which one extent may be -1 for whatever is left.

    As in NumPy, it is a view wherever the strides of `x` allow one.
    """
    array = as_array(x)
    if shape is None:
        return alias(array)
    axes = visiting_order(array, checked_order(order, "C", "CFA"))
    if axes != sorted(axes) or (array.ndim < 2 and order in ("F", "f")):
        return transpose(reshape(transpose(array), several(shape)[::-1], copy=copy))
    extents = _checked(array, shape)
    if known(copy, "`copy`"):
        return _copied(array, extents)
    if extents == array.extents:
        return alias(array)
    if copy is False:
        message = "this array cannot be reshaped without a copy"
        return Acc.of(_view_or_error(array, extents, scope.site(ValueError, message)))
    return reshaped(array, extents)


def _copied(array: Acc, extents: Nodes) -> Any:
    node = reshaping(array.extents, extents, array.dtype.itemsize)
    return (wrap if array.is_scalar else new_array)(View(array.place, node).node)


def _view_or_error(array: Acc, extents: Nodes, site: Site) -> View:
    window = reshaping(array.extents, extents, array.dtype.itemsize)
    if window.is_affine and not layouts.is_plainly_dense(array.place):
        scope.require(decide(window.is_affine(layouts.layout_of(array.place).strides)), site)
    return View(array.place, window)


@scope.one_operation()
def set_shape(x: Acc, shape: Any) -> None:
    """`x.shape = shape`, which changes that handle and no other view of its items."""
    if x.is_scalar:
        raise mistake(AttributeError, "the shape of a scalar cannot be assigned")
    if not x.is_alias and len(origins.ties(root_of(x.place))) > 1 and isinstance(x.place, Cell):
        message = "`shape` cannot be assigned where a branch or a loop has chosen the array"
        raise mistake(Unsupported, f"{message}: write a = a.reshape(...)")
    message = "this shape needs a copy, so it cannot be assigned: use reshape"
    x.rebind(_view_or_error(x, _checked(x, shape), scope.site(AttributeError, message)))


def ravel(x: Any, /, order: str | None = "C") -> Any:
    """The items of `x` along one axis. It is a view if they are contiguous in that `order`."""
    array = _in_order(x, order)
    own, itemsize = array.extents, array.dtype.itemsize
    if len(own) == 1 and layouts.is_plainly_dense(array.place):
        return alias(array)
    window = reshaping(own, (build.size(own),), itemsize)
    return view_if(array, window, lambda strides: layouts.is_contiguous(own, strides, itemsize))


def flatten(x: Any, /, order: str | None = "C") -> Any:
    """A copy of the items of `x` along one axis."""
    array = _in_order(x, order)
    return Acc(array.node) if array.ndim == 1 else _copied(array, (build.size(array.extents),))


def _in_order(x: Any, order: str | None) -> Acc:
    array = as_array(x)
    axes = visiting_order(array, checked_order(order, "C"))
    return array if axes == sorted(axes) else transpose(array, axes)


def expand_dims(x: Any, /, axis: int | Sequence[int] = 0) -> Any:
    """`x` with a new axis of extent 1 at each position `axis` of the result."""
    array, added = as_array(x), several(axis)
    rank = array.ndim + len(added)
    units = checked_axes(added, rank)
    own = iter(array.extents)
    extents = tuple([ONE if k in units else next(own) for k in range(rank)])
    kept = [k for k in range(rank) if k not in units]
    window = regrouping(array.extents, extents, range(array.ndim), kept, array.dtype.itemsize)
    return through(array, window)


@scope.one_operation()
def squeeze(x: Any, /, axis: int | Sequence[int] | None = None) -> Any:
    """`x` without `axis`, of extent 1: by default, without every such axis."""
    array = as_array(x)
    own = array.extents
    if axis is None or (not own and type(axis) is int and axis in (0, -1)):
        axis = [k for k, extent in enumerate(own) if is_unit(extent, "give squeeze an `axis`")]
    dropped = checked_axes(axis, len(own))
    for k in dropped:
        site = scope.site(ValueError, f"cannot squeeze axis {k}, whose extent is {{}} and not 1")
        scope.require(prim("equal", own[k], ONE), site, own[k])
    kept = [k for k in range(len(own)) if k not in dropped]
    if not dropped:
        return array
    return through(array, regrouping(own, tuple([own[k] for k in kept]), kept, range(len(kept))))


def is_unit(extent: Node, advice: str) -> bool:
    """Whether `extent` is 1, where that decides a rank. One that the data decide must not be."""
    found = decide(prim("equal", extent, ONE))
    if not isinstance(found, Const):
        message = f"the rank of a result cannot depend on this run-time extent: {advice}"
        scope.require(prim("invert", found), scope.site(Unsupported, message))
    return found is TRUE


def _stretched(x: Acc, extents: Nodes, is_refused: bool = False) -> Any:
    own = x.extents
    skipped = len(extents) - len(own)

    def source(at: Nodes) -> list[Node]:
        # A stride is found by a step to the second item. As in NumPy, it is 0 if there is none.
        steps = [
            prim("select", prim("less", ONE, full), ONE, ZERO) if index is ONE else index
            for index, full in zip(at, extents)
        ]
        return [prim("stretch", *axis) for axis in zip(steps[skipped:], own, extents[skipped:])]

    return through(x, Window(extents, source, writable=False, is_refused=is_refused))


def broadcast_to(x: Any, /, shape: Any, subok: bool = False) -> Any:
    """A read-only view of `x` stretched to `shape`."""
    array, extents = as_array(x), checked_shape(shape)
    require_stretchable(array.extents, extents)
    return _stretched(new_array(array.node) if array.is_scalar else array, extents)


@scope.one_operation()
def broadcast_arrays(*arrays: Any, subok: bool = False) -> tuple[Any, ...]:
    """Views of `arrays` with their common shape. Those that are stretched are read-only."""
    given = [new_array(x.node) if x.is_scalar else x for x in map(as_array, arrays)]
    extents = common_shape([x.node for x in given])
    return tuple([x if x.extents == extents else _stretched(x, extents, True) for x in given])


def moveaxis(x: Any, /, source: int | Sequence[int], destination: int | Sequence[int]) -> Any:
    """`x` with each axis of `source` at its place in `destination`. The rest keep their order."""
    array = as_array(x)
    moved, places = (checked_axes(several(axes), array.ndim) for axes in (source, destination))
    if len(moved) != len(places):
        raise mistake(ValueError, "`source` and `destination` must name as many axes as each other")
    placed = dict(zip(places, moved, strict=True))
    rest = (axis for axis in range(array.ndim) if axis not in moved)
    return transpose(array, [placed[k] if k in placed else next(rest) for k in range(array.ndim)])


def swapaxes(x: Any, /, axis1: int, axis2: int) -> Any:
    """`x` with two axes exchanged."""
    array = as_array(x)
    a, b = checked_axis(axis1, array.ndim), checked_axis(axis2, array.ndim)
    return transpose(array, [{a: b, b: a}.get(axis, axis) for axis in range(array.ndim)])


def matrix_transpose(x: Any, /) -> Any:
    """`x` with its last two axes exchanged."""
    array = as_array(x)
    require_rank(array, 2, "a matrix transpose")
    return swapaxes(array, -1, -2)


def flip(x: Any, /, axis: int | Sequence[int] | None = None) -> Any:
    """`x` in reverse order along `axis`: by default, along all."""
    array = as_array(x)
    axes = checked_axes(axis, array.ndim)
    return array[tuple([slice(None, None, -1 if k in axes else 1) for k in range(array.ndim)])]


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Any, ...]:
    """The slices of `x` along `axis`. Each number of them is traced apart."""
    array = as_array(x)
    require_rank(array, 1, "unstack")
    return items_in(moveaxis(array, axis, 0), "the axis to unstack")
