"""Reads that may fall outside an axis, as `stencil`, `pad` and `convolve` make them."""

from collections.abc import Callable, Sequence

from fissile.ir.array import TRUE, build
from fissile.ir.array.borders import bordered, is_inside
from fissile.ir.array.build import prim
from fissile.ir.array.node import Node, Nodes

#: Offsets stay under this, so that sums with indices never wrap.
FARTHEST = 1 << 55


def locate(
    rule: str, centre: Node, offset: Node, extent: Node, early: bool, late: bool
) -> tuple[Node, Node]:
    """The index to read, and the condition under which it is read in place of a constant.

    `rule` is "constant", or else it, `early` and `late` are as for `borders.bordered`.
    """
    position = prim("add", centre, offset)
    inside = is_inside(position, extent, early, late)
    if rule == "constant" or inside is TRUE:
        return position, inside
    # A proof may leave only the border, which must not be read where the array is empty.
    chosen = bordered(rule, position, extent, early, late)
    return chosen if centre.free <= chosen.free else build.pin(centre, chosen), TRUE


def guarded(
    tests: Sequence[Node],
    at: Sequence[Node],
    items: Callable[[Nodes], Sequence[Node]],
    fill: Sequence[Node],
) -> Sequence[Node]:
    """`items(at)`, read only where all `tests` hold; and `fill` elsewhere."""

    def pinned(token: Node) -> list[Node]:
        indices = tuple([build.pin(token, index) for index in at])
        return [build.pin(token, item) for item in items(indices)]

    return build.branch(build.conjunction(tests), pinned, lambda _: fill) if tests else pinned(TRUE)
