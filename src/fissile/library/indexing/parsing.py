"""What stands between the brackets, as an index map: NumPy's rules for every kind of index."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fissile.ir.array import TRUE, build
from fissile.ir.array.build import ONE, ZERO, prim, unravel
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Unsupported
from fissile.ir.types import BOOL
from fissile.language.broadcasting import read
from fissile.language.indices import as_integers, checked_index
from fissile.language.interop.data import is_data
from fissile.language.memory.places import IndexMap
from fissile.language.mutation.views import reshape_node
from fissile.language.ops.filters import compress
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Exp
from fissile.library.indexing.slices import Range, slice_range


class Selection(NamedTuple):
    """The items that an index picks."""

    shape: Nodes
    #: Unless the selection is `basic`, this checks indices: call it in a scalar function's scope.
    source: IndexMap
    #: Whether it is free of arrays and masks, and so makes a view.
    basic: bool
    #: Whether no item is picked twice.
    unique: bool
    #: Whether it picks a run of items in row-major order; or all of them, under the same shape.
    contiguous: bool = False
    whole: bool = False


class _Lookup(NamedTuple):
    """An array in an index. It stands for `axes`, which are several or none only for a mask."""

    array: Node
    axes: range
    #: Whether `array` holds the row-major positions at which a mask is true.
    from_mask: bool


def items_in(key: Any) -> list[Any]:
    """The items of `key`, with a node for each array, list and mask."""
    return [_item(item) for item in (key if isinstance(key, tuple) else (key,))]


def _item(item: Any) -> Any:
    listed = isinstance(item, list | tuple | range)
    if not (listed or isinstance(item, bool) or is_data(item)):
        return item
    node = as_integers(item)
    if node.dtype != BOOL and not node.rank:
        return item
    if node.dtype.kind not in "biu":
        message = f"an array used as an index must hold integers or booleans, not {node.dtype}"
        raise mistake(IndexError, message)
    return node


def is_mask(item: Any) -> bool:
    return isinstance(item, Node) and item.dtype == BOOL


def _width(item: Any) -> int:
    """How many axes `item` indexes, not counting an ellipsis."""
    return 0 if item is None or item is ... else item.rank if is_mask(item) else 1


def spare_axes(items: Sequence[Any], rank: int) -> int:
    """How many axes are left for the ellipsis, or left over at the end."""
    if sum(item is ... for item in items) > 1:
        raise mistake(IndexError, "an index can have only one ellipsis ('...')")
    used = sum(map(_width, items))
    if used > rank:
        message = f"too many indices: the array has {rank} axes, but {used} were indexed"
        raise mistake(IndexError, message)
    return rank - used


def is_whole_mask(items: Sequence[Any]) -> bool:
    """Whether the index is one mask, which is not known to be empty."""
    return len(items) == 1 and is_mask(items[0]) and ZERO not in items[0].shape


def require_fitting(mask: Node, extents: Nodes, first: int = 0, may_be_empty: bool = False) -> None:
    """Checks that `mask` has the shape of the axes from `first` on. NumPy lets an empty axis of it
    stand for any: that is refused, unless it `may_be_empty`."""
    for axis, own in enumerate(mask.shape, first):
        is_equal = prim("equal", extents[axis], own)
        if is_equal is TRUE:
            continue
        template = f"the mask does not match axis {axis}: the array has {{}} items, the mask {{}}"
        fits = prim("bitwise_or", is_equal, prim("equal", own, ZERO))
        scope.require(fits, scope.site(IndexError, template), extents[axis], own)
        if not may_be_empty:
            site = scope.site(Unsupported, f"{template}; index with np.nonzero(mask)")
            scope.require(is_equal, site, extents[axis], own)


def kept(mask: Node, x: Node | None = None) -> Node:
    """The items of `x` where `mask`, of the same shape, holds; or else their flat positions."""
    length = build.size(mask.shape)  # the same node for each array that the mask picks from
    flags = reshape_node(mask, (length,)) if mask.rank != 1 else mask
    items = x if x is None or x.rank == 1 else reshape_node(x, (length,))

    def element(position: Node) -> tuple[Node, list[Node]]:
        field = position if items is None else build.index(items, (position,))
        return build.index(flags, (position,)), [field]

    return compress(length, element)[0]


def _joint_shape(arrays: Sequence[Node]) -> Nodes:
    """The shape to which index arrays broadcast. NumPy's error for a mismatch is an IndexError."""
    template = "the arrays in an index could not be broadcast together: extents {} and {} differ"
    joint: list[Node] = [ONE] * max((array.rank for array in arrays), default=0)
    for array in arrays:
        for axis, own in enumerate(array.shape, len(joint) - array.rank):
            other = joint[axis]
            if own is not ONE:
                fits = prim("broadcastable", other, own)
                scope.require(fits, scope.site(IndexError, template), other, own)
                joint[axis] = prim("broadcast", other, own)
    return tuple(joint)


def select(items: Sequence[Any], extents: Nodes) -> Selection:
    """What `items`, from `items_in`, pick from an array of shape `extents`."""
    spare = spare_axes(items, len(extents))
    shape: list[Node] = []
    fixed: dict[int, Node] = {}
    #: For each sliced axis: its positions, and the axis of `shape` that walks them.
    ranges: dict[int, tuple[Range, int]] = {}
    lookups: list[_Lookup] = []
    #: For each array and integer: where it is in `items`, and how many axes of `shape` precede it.
    spots: list[tuple[int, int]] = []
    axis = 0
    for spot, item in enumerate(items if any(item is ... for item in items) else [*items, ...]):
        if item is None:
            shape.append(ONE)
        elif item is ... or isinstance(item, slice):
            for part in [slice(None)] * spare if item is ... else [item]:
                ranges[axis] = slice_range(part, extents[axis]), len(shape)
                shape.append(ranges[axis][0].length)
                axis += 1
        else:
            spots.append((spot, len(shape)))
            axes = range(axis, axis + _width(item))
            if is_mask(item):
                require_fitting(item, extents, axis, may_be_empty=True)
                lookups.append(_Lookup(kept(item), axes, from_mask=True))
            elif isinstance(item, Node):
                lookups.append(_Lookup(item, axes, from_mask=False))
            else:
                fixed[axis] = checked_index(item, extents[axis], axis)
            axis = axes.stop

    joint = _joint_shape([lookup.array for lookup in lookups])
    # The arrays' axes stand where the arrays do; or first, if anything comes between those.
    adjacent = spots and spots[-1][0] - spots[0][0] < len(spots)
    start = spots[0][1] if adjacent else 0
    stop = start + len(joint)

    def source(at: Nodes) -> list[Node]:
        sliced, found = at[:start] + at[stop:], dict(fixed)
        found.update({axis: span.at(sliced[k]) for axis, (span, k) in ranges.items()})
        for array, axes, from_mask in lookups:
            position = read(array, joint, at[start:stop])
            if from_mask:
                own = extents[axes.start : axes.stop]
                found.update(zip(axes, unravel(position, own), strict=True))
            else:
                found[axes.start] = checked_index(Exp(position), extents[axes.start], axes.start)
        return [found[axis] for axis in range(len(extents))]

    if lookups:
        unique = len(lookups) == 1 and lookups[0].from_mask
        return Selection((*shape[:start], *joint, *shape[start:]), source, False, unique)
    full = [span == Range(ZERO, ONE, extents[axis]) for axis, (span, _) in ranges.items()]
    steady = all(span.step is ONE for span, _ in ranges.values())
    contiguous = steady and all(full[1:]) and all(axis < len(fixed) for axis in fixed)
    whole = all(full) and len(shape) == len(ranges) == len(extents)
    return Selection(tuple(shape), source, True, True, contiguous, whole)
