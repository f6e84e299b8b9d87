"""New shapes and orders of axes. As in NumPy, the results are views."""

import math
from collections.abc import Sequence
from typing import Any

from fissile.ir.array import FALSE, Const, build
from fissile.ir.array.affine import at_most
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Unsupported
from fissile.language.broadcasting import common_shape, require_stretchable, shape_site
from fissile.language.indices import checked_axes, checked_axis, checked_shape, integer, several
from fissile.language.mutation.places import Window, remap, root_of
from fissile.language.mutation.views import alias, reshaped, through, view_of
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc
from fissile.library.arrays import as_array, one_of, require_countable, require_rank
from fissile.library.indexing.reads import transpose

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

_INFERRED = build.const(-1)

permute_dims = transpose


def shape(x: Any, /) -> tuple[Any, ...]:
    """The extents of `x`."""
    return as_array(x).shape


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
    """The user's shape for an array of shape `own`, checked, with any -1 worked out."""
    site = shape_site("cannot reshape an array of shape {} into shape {}", own, given)
    is_open = [prim("equal", extent, _INFERRED) for extent in given]
    if _INFERRED in given:  # then no run-time value may be another
        is_open = [
            prim("equal", extent, _INFERRED) if isinstance(extent, Const) else FALSE
            for extent in given
        ]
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


def _regrouped(x: Acc, extents: Nodes, old: Sequence[int], new: Sequence[int]) -> Any:
    """A view whose axes `new` are the axes `old` of `x`. Every other axis has extent 1."""
    own = x.extents

    def moved(at: Nodes, sources: Sequence[int], targets: Sequence[int], rank: int) -> list[Node]:
        found = {target: at[source] for source, target in zip(sources, targets, strict=True)}
        return [found.get(axis, first) for axis in range(rank)]

    first = ZERO if all(e is ONE for k, e in enumerate(own) if k not in old) else scope.pin(ZERO)
    window = Window(
        extents,
        lambda at: moved(at, new, old, len(own)),
        contiguous=True,
        inverse=lambda value: remap(value, own, lambda at: moved(at, old, new, len(extents))),
    )
    return through(x, window)


@scope.one_operation()
def reshape(x: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    """The items of `x` under `shape`, in which one extent may be -1 for whatever is left.

    It is a view of a whole array or of a run of its rows, or if only axes of extent 1 come and go.
    """
    array, given = as_array(x), several(shape)
    if one_of(order, "order", "C", "F") == "F":
        return transpose(reshape(transpose(array), given[::-1], copy=copy))
    own = array.extents
    extents = _resolved(own, tuple([integer(extent, "an extent") for extent in given]))
    old, new = ([k for k, e in enumerate(side) if e is not ONE] for side in (own, extents))
    if own != extents and [own[k] for k in old] == [extents[k] for k in new]:
        result = _regrouped(array, extents, old, new)
    else:
        result = reshaped(array, extents)
    is_view = isinstance(result, Acc) and root_of(result.place) is root_of(array.place)
    if copy is False and not is_view:
        raise mistake(ValueError, "this view cannot be reshaped without a copy")
    return result.copy() if copy and is_view else result


def ravel(x: Any, /, order: str = "C") -> Any:
    """The items of `x` along one axis."""
    return reshape(x, -1, order)


def expand_dims(x: Any, /, axis: int | Sequence[int] = 0) -> Any:
    """`x` with a new axis of extent 1 at each position `axis` of the result."""
    array, added = as_array(x), several(axis)
    rank = array.ndim + len(added)
    units = checked_axes(added, rank)
    own = iter(array.extents)
    extents = tuple([ONE if k in units else next(own) for k in range(rank)])
    return _regrouped(array, extents, range(array.ndim), [k for k in range(rank) if k not in units])


@scope.one_operation()
def squeeze(x: Any, /, axis: int | Sequence[int] | None = None) -> Any:
    """`x` without `axis`, of extent 1. Under `jit`, name an axis that is 1 only at run time."""
    array = as_array(x)
    own = array.extents
    if axis is None:
        axis = [k for k, extent in enumerate(own) if extent is ONE]
        message = "the rank of a result cannot depend on run-time extents: give squeeze an `axis`"
        for extent in own:
            if extent is not ONE:
                scope.require(prim("not_equal", extent, ONE), scope.site(Unsupported, message))
    dropped = checked_axes(axis, len(own))
    for k in dropped:
        site = scope.site(ValueError, f"cannot squeeze axis {k}, whose extent is {{}} and not 1")
        scope.require(prim("equal", own[k], ONE), site, own[k])
    kept = [k for k in range(len(own)) if k not in dropped]
    return _regrouped(array, tuple([own[k] for k in kept]), kept, range(len(kept)))


def _stretched(x: Acc, extents: Nodes) -> Any:
    own = x.extents
    skipped = len(extents) - len(own)

    def source(at: Nodes) -> list[Node]:
        return [prim("stretch", *axis) for axis in zip(at[skipped:], own, extents[skipped:])]

    return view_of(x, extents, source, writable=False)


def broadcast_to(x: Any, /, shape: Any) -> Any:
    """A read-only view of `x` stretched to `shape`."""
    array, extents = as_array(x), checked_shape(shape)
    require_stretchable(array.extents, extents)
    return _stretched(array, extents)


@scope.one_operation()
def broadcast_arrays(*arrays: Any) -> tuple[Any, ...]:
    """Views of `arrays` with their common shape. Those that may be stretched are read-only."""
    given = [as_array(x) for x in arrays]
    extents = common_shape([x.node for x in given])
    return tuple([alias(x) if x.extents == extents else _stretched(x, extents) for x in given])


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
    """The slices of `x` along `axis`, whose extent must be known while tracing."""
    array = as_array(x)
    require_rank(array, 1, "unstack")
    rows = moveaxis(array, axis, 0)
    if not isinstance(rows.extents[0], Const):
        raise mistake(
            Unsupported,
            "unstack needs an extent that is known while tracing: index the slices, as in "
            "x[0], x[1], or state the extent first, as in x.reshape(2, -1)",
        )
    return tuple(rows)
