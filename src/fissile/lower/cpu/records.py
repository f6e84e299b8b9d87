"""Unrolls a short last axis, such as a pixel's colours, so that the lanes can run across rows."""

from fissile.ir import build
from fissile.ir.array import Index, Lambda
from fissile.ir.walk import body_of
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.vectors import fits_lanes, item_work, native_lanes
from fissile.passes.accesses import last_index
from fissile.passes.cost import short_extent
from fissile.passes.jam import jam

#: The most work that unrolling may leave as straight code.
_MOST_UNROLLED = 600


def across_records(lw: Lowering, element: Lambda) -> Lambda:
    """`element` without a short last axis, whose items become its results, so that the lanes can
    run along the axis before."""
    index = last_index(element)
    count = short_extent(index.extent)
    if len(element.params) < 2 or not count or not fits_lanes(body_of(element)):
        return element
    if count * item_work(element) > _MOST_UNROLLED and count > 2:
        return element
    if count >= native_lanes(lw, element) and not any(
        isinstance(node, Index) and node.indices[-1].free < {index.id} for node in body_of(element)
    ):
        return element
    copies = jam(element.effects + element.results, index, [build.const(k) for k in range(count)])
    effects = len(element.effects)
    return Lambda(
        element.token,
        element.params[:-1],
        build.live_effects(effect for copy in copies for effect in copy[:effects]),
        tuple(copy[effects + k] for k in range(len(element.results)) for copy in copies),
    )
