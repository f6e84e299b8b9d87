"""What running a node may do beside giving its value."""

from fissile.ir.array import FALSE, Check, Foreign, Generate, Index, Result, Stored, affine
from fissile.ir.array.build import ZERO
from fissile.ir.array.node import Node


def is_observable(node: Node) -> bool:
    """Whether `node` is a host call or the user's own `raise`, whose order can be seen."""
    return isinstance(node, Foreign) or (isinstance(node, Check) and node.condition is FALSE)


def is_self_checked(read: Index) -> bool:
    """Whether `read` is in range by its indices alone, whatever checks or branches come first."""
    return all(
        affine.at_most(ZERO, index) and affine.at_most(index, extent, 1)
        for index, extent in zip(map(_as_computed, read.indices), read.array.shape)
    )


def _as_computed(index: Node) -> Node:
    """An index that was stored ahead of its use has the bounds of the element that gave it."""
    match index:
        case Index(Stored(array), indices):
            return _as_computed(Index(array, indices))
        case Index(Result(Generate(_, element), position)):
            return element.results[position]
    return index
