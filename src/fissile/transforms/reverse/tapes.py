"""Where a loop keeps a value of each step: in arrays that are part of its state."""

from typing import Protocol

from fissile.ir.array import TRUE, Index, build
from fissile.ir.array.build import ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import DType
from fissile.transforms.building import array, only_if, write_row, written


class Tape(Protocol):
    def empty(self, anchor: Node, slots: Node) -> Nodes: ...

    def push(self, anchor: Node, state: Nodes, slot: Node, value: Node, keep: Node) -> Nodes:
        """The state with `value` in `slot`, if `keep`."""

    def read(self, anchor: Node, state: Nodes, slot: Node) -> Node: ...


class Rows:
    """For values of one shape."""

    def __init__(self, dtype: DType, shape: Nodes) -> None:
        self.dtype, self.shape = dtype, shape

    @property
    def bytes(self) -> Node:
        """Those of one slot."""
        return build.size((*self.shape, build.const(self.dtype.itemsize)))

    def empty(self, anchor: Node, slots: Node) -> Nodes:
        return (array(anchor, (slots, *self.shape), lambda _: build.const(0, self.dtype)),)

    def push(self, anchor: Node, state: Nodes, slot: Node, value: Node, keep: Node) -> Nodes:
        if keep is TRUE or not value.rank:
            return (write_row(anchor, state[0], (slot,), value, keep),)
        return (only_if(keep, lambda token: write_row(token, state[0], (slot,), value), state[0]),)

    def read(self, anchor: Node, state: Nodes, slot: Node) -> Node:
        return array(anchor, self.shape, lambda at: Index(state[0], (slot, *at)))


class Stack:
    """For arrays whose shape changes. Their items lie end to end, in memory that doubles."""

    def __init__(self, dtype: DType, rank: int) -> None:
        self.dtype, self.rank = dtype, rank

    def empty(self, anchor: Node, slots: Node) -> Nodes:
        """The items, how many there are, and for each slot its start and its extents."""
        places = [array(anchor, (slots,), lambda _: ZERO) for _ in range(1 + self.rank)]
        return build.blank(self.dtype, 1), ZERO, *places

    def push(self, anchor: Node, state: Nodes, slot: Node, value: Node, keep: Node) -> Nodes:
        assert keep is TRUE
        old, top, *places = state
        size = build.size(value.shape)
        end = prim("add", top, size)

        def item(at: Nodes) -> Node:
            read = lambda token: build.pinned_read(token, old, at)
            return only_if(prim("less", at[0], top), read, build.const(0, self.dtype))

        grown = lambda token: array(token, (prim("add", end, end),), item)
        room = only_if(prim("less", old.shape[0], end), grown, old)
        at = build.index_vars(value.shape)
        place = prim("add", top, build.ravel(at, value.shape))
        items = written(
            anchor, room, build.function(at, (TRUE, place, Index(value, at))), "left", "none"
        )
        noted = [write_row(anchor, p, (slot,), n) for p, n in zip(places, (top, *value.shape))]
        return items, end, *noted

    def read(self, anchor: Node, state: Nodes, slot: Node) -> Node:
        start, *extents = [Index(places, (slot,)) for places in state[2:]]
        shape = tuple([prim("maximum", extent, ZERO) for extent in extents])
        return array(
            anchor, shape, lambda at: Index(state[0], (prim("add", start, build.ravel(at, shape)),))
        )
