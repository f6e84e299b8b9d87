"""Unrolls short last axes, such as a pixel's colours, so that the lanes can run across rows."""

from fissile.analysis.accesses import reads_cost, reads_in
from fissile.analysis.cost import item_work
from fissile.analysis.extents import short_extent, short_size
from fissile.analysis.loop_nests import indices_of, own_loops, per_item
from fissile.ir.array import Index, Lambda, build
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.vectors import fits_lanes, native_lanes
from fissile.passes.loops.unroll_and_jam import jam

#: The most work that unrolling may leave as straight code.
_MOST_UNROLLED = 600


def across_records(lw: Lowering, element: Lambda, fewest: int = 1) -> Lambda:
    """`element` without its short last axes, whose items become its results, so that the lanes can
    run along the axis before. It keeps at least `fewest` axes."""
    indices = indices_of(element)
    index, count = indices[-1], short_extent(indices[-1].extent)
    if len(indices) <= fewest or not count or not fits_lanes(body_of(element)):
        return element
    if count * item_work(element) > _MOST_UNROLLED and count > 2:
        return element
    fills_lanes = count >= native_lanes(lw, element) and not _reads_columns(lw, element)
    if fills_lanes and not _works_on_fields(element):
        return element
    kept = max(fewest, _axes_to_keep(element))
    roots = element.roots
    copies = [roots]
    for index in indices[kept:]:
        places = [build.const(k) for k in range(short_extent(index.extent) or 0)]
        jammed = jam(sum(copies, ()), index, places)
        starts = range(0, len(copies) * len(roots), len(roots))
        copies = [each[start : start + len(roots)] for start in starts for each in jammed]
    effects = len(element.effects)
    return Lambda(
        element.token,
        element.params[:kept],
        build.live_effects(effect for copy in copies for effect in copy[:effects]),
        tuple(copy[effects + k] for k in range(len(element.results)) for copy in copies),
    )


def _reads_columns(lw: Lowering, element: Lambda) -> bool:
    """Whether the lanes would gather along a row, but not across the rows."""
    *_, row, field = indices_of(element)
    along, across = (reads_cost(lw.layouts, per_item(element), index) for index in (field, row))
    return along > 2 * across and not own_loops(element)


def _works_on_fields(element: Lambda) -> bool:
    """Whether each row computes something from its fields, once, as a norm does."""
    last, derived = element.ids[-1], set[Node]()
    for node in body_of(element):
        if isinstance(node, Index) and not node.indices[-1].free:
            derived.add(node)
        elif last not in node.free and not derived.isdisjoint(node.operands):
            return True
    return False


def _axes_to_keep(element: Lambda) -> int:
    """All but the last; or all but several short ones, if lanes need then gather nothing."""
    rank = kept = len(element.params)
    while kept > 1 and short_size(element.extents[kept - 1 :]):
        kept -= 1
    size, lanes = short_size(element.extents[kept:]) or 0, element.ids[kept]
    reads = reads_in(body_of(element))
    gathers = any(
        lanes in index.free and not short_size(read.array.shape[axis + 1 :])
        for read in reads
        for axis, index in enumerate(read.indices[:-2])
    )
    costly = own_loops(element) or size * item_work(element) > _MOST_UNROLLED
    return rank - 1 if gathers or costly else kept
