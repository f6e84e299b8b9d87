"""Copies of an array's items in other places: `repeat`, `tile` and `roll`."""

from collections.abc import Sequence
from typing import Any

from fissile.ir.array import Const, build
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import I64
from fissile.language.broadcasting import expand, require_stretchable
from fissile.language.elementwise import cast
from fissile.language.indices import checked_axis, checked_extent, integer, several
from fissile.language.memory.places import remap
from fissile.language.mutation.views import reshape_node
from fissile.language.ops import boundaries, segmented
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, wrap
from fissile.library.arrays import as_array, as_integer_array, as_node, require_countable
from fissile.library.creation.ranges import arange
from fissile.library.shape.manipulation import ravel

__all__ = ["repeat", "roll", "tile"]

#: A constant shift up to this wraps so few items that they are a border to the rest.
_BORDER = 64


def _copied(node: Node, counts: Sequence[Node], whole: bool) -> Node:
    """`node` with `counts` copies along each axis: of the `whole` axis, or else of each item."""
    spread: list[Node] = []
    sources = []
    for extent, count in zip(node.shape, counts, strict=True):
        sources.append(len(spread) + (whole and count is not ONE))
        spread += [extent] if count is ONE else [count, extent] if whole else [extent, count]
    if len(spread) == node.rank:
        return node
    shape = tuple([prim("multiply", *pair) for pair in zip(node.shape, counts, strict=True)])
    require_countable(tuple([prim("maximum", extent, ONE) for extent in spread]))
    return reshape_node(remap(node, tuple(spread), lambda at: [at[k] for k in sources]), shape)


@scope.one_operation()
def tile(x: Any, /, reps: Any) -> Any:
    """`reps` copies of `x` along each axis. The shorter of the two gains leading ones."""
    node = as_node(x)
    counts = [checked_extent(count, "a number of copies") for count in several(reps)]
    node = expand(node, (ONE,) * (len(counts) - node.rank) + node.shape, scope.anchor())
    return wrap(_copied(node, [ONE] * (node.rank - len(counts)) + counts, whole=True))


@scope.one_operation()
def repeat(x: Any, /, repeats: Any, axis: int | None = None) -> Any:
    """Each item along `axis`, or in row-major order, `repeats` times: one count, or one each."""
    array = as_array(x)
    node = (ravel(array) if axis is None or not array.ndim else array).node
    along = checked_axis(0 if axis is None else axis, node.rank)
    counts = as_integer_array(repeats).node
    if counts.dtype.kind not in "biu":
        raise mistake(TypeError, f"`repeats` must hold integers, not {counts.dtype}")
    counts = cast(counts, I64)
    if not counts.rank:
        count = checked_extent(wrap(counts), "a number of copies")
        each = [count if k == along else ONE for k in range(node.rank)]
        return Acc(_copied(node, each, whole=False))
    length = node.shape[along : along + 1]
    require_stretchable(counts.shape, length)
    pairs = Acc(expand(counts, length, scope.anchor())), arange(wrap(length[0]))
    owners: Node = segmented.expand(lambda pair: pair[0], lambda pair, _: pair[1], pairs).node

    def source(at: Nodes) -> Nodes:
        return (*at[:along], build.index(owners, (at[along],)), *at[along + 1 :])

    return Acc(remap(node, node.shape[:along] + owners.shape + node.shape[along + 1 :], source))


def _shifted(index: Node, shifts: Sequence[Node], extent: Node) -> Node:
    """The position from which an item comes to `index`."""
    known = [shift.value for shift in shifts if isinstance(shift, Const)]
    if len(known) == len(shifts) and abs(total := sum(known)) <= _BORDER:
        offset = build.const(-total)
        return boundaries.locate("wrap", index, offset, extent, total > 0, total < 0)[0]
    distance: Node = ZERO
    for shift in shifts:
        distance = prim(
            "remainder", prim("add", distance, prim("remainder", shift, extent)), extent
        )
    position = prim("subtract", index, distance)
    return prim("select", prim("less", position, ZERO), prim("add", position, extent), position)


def roll(x: Any, /, shift: Any, axis: int | Sequence[int] | None = None) -> Any:
    """`x` moved by `shift` along `axis`, or in row-major order. What leaves comes in again."""
    array = as_array(x)
    if axis is None:
        return wrap(reshape_node(roll(ravel(array), shift, 0).node, array.extents))
    shifts = [integer(amount, "a shift") for amount in several(shift)]
    axes = [checked_axis(k, array.ndim) for k in several(axis)]
    if len(shifts) == 1:
        shifts *= len(axes)
    elif len(axes) == 1:
        axes *= len(shifts)
    if len(shifts) != len(axes):
        raise mistake(ValueError, f"there are {len(shifts)} shifts for {len(axes)} axes")
    shape = array.extents
    by_axis = [[s for s, k in zip(shifts, axes) if k == own] for own in range(len(shape))]
    return wrap(remap(array.node, shape, lambda at: list(map(_shifted, at, by_axis, shape))))
