"""What is known of the lengths of axes."""

from collections.abc import Iterable

from fissile.ir.array import Const, Prim, affine, build
from fissile.ir.array.node import Node

#: An axis of up to this many items is unrolled, if its extent is a constant.
SHORT = 16


def constant_extent(extent: Node) -> int | None:
    """A negative constant, which a check keeps from use, counts as unknown."""
    return int(extent.value) if isinstance(extent, Const) and extent.value >= 0 else None


def short_extent(extent: Node) -> int | None:
    """The value of `extent`, if it is a constant small enough to unroll."""
    value = constant_extent(extent)
    return value if value is not None and value <= SHORT else None


def short_size(extents: Iterable[Node]) -> int | None:
    size = 1
    for extent in extents:
        value = short_extent(extent)
        if value is None:
            return None
        size *= value
    return size if size <= SHORT else None


def is_always_short(extents: Iterable[Node]) -> bool:
    """Whether each of `extents` is short, though it may not be a constant."""
    return all(affine.at_most(extent, build.const(SHORT)) for extent in extents)


def long_axes(extents: Iterable[Node]) -> int:
    return sum(short_extent(extent) is None for extent in extents)


def excess(extent: Node, other: Node) -> int | None:
    """`extent - other`, if that is a constant while neither is 0."""

    def unclamped(node: Node) -> affine.Form:
        terms, offset = affine.unpinned_form(node)
        match list(terms.items()):
            case [(Prim("maximum", _, (inner, floor)), 1)] if floor is build.ZERO and offset <= 0:
                return affine.plus(unclamped(inner), ({}, offset))
        return terms, offset

    terms, offset = affine.plus(unclamped(extent), unclamped(other), -1)
    return None if terms else offset
