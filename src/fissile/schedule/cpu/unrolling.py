"""Chooses the short axes to unroll, so that the lanes can run along a long one.

records   generate((n, 3), (i, c) -> f(i, c))  ->  generate(n, i -> (f(i, 0), f(i, 1), f(i, 2)))
planes    generate((2, n), (k, i) -> a[i] - b[i] if k else a[i] + b[i])
          ->  generate(n, i -> (a[i] + b[i], a[i] - b[i]))
"""

from fissile.analysis.accesses import reads_cost, reads_in
from fissile.analysis.cost import item_work
from fissile.analysis.extents import short_extent, short_size
from fissile.analysis.loop_nests import indices_of, own_loops, per_item
from fissile.ir.array import Index, Lambda, Op
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of
from fissile.passes.loops.unroll_and_jam import unrolled
from fissile.schedule.cpu.target import CpuSetting
from fissile.schedule.cpu.transposes import transposed
from fissile.schedule.cpu.vectorisation import fits_lanes, native_lanes

#: The most work that unrolling may leave as straight code.
_MOST_UNROLLED = 600
#: Each plane is a stream of stores, and a cache has only so many ways.
_MOST_PLANES = 8
#: Beside more work than this for an item, the reads that planes share count for little.
_MOST_PLANE_WORK = 200


def across_records(setting: CpuSetting, element: Lambda, fewest: int = 1) -> Lambda:
    """`element` without its short last axes, whose items become its results, so that the lanes can
    run along the axis before. It keeps at least `fewest` axes."""
    indices = indices_of(element)
    count = short_extent(indices[-1].extent)
    if len(indices) <= fewest or not count or not fits_lanes(body_of(element)):
        return element
    if count * item_work(element) > _MOST_UNROLLED and count > 2:
        return element
    fills_lanes = count >= native_lanes(setting, element) and not _reads_columns(setting, element)
    if fills_lanes and not _works_on_fields(element):
        return element
    return unrolled(element, indices[max(fewest, _axes_to_keep(element)) :])


def across_planes(setting: CpuSetting, element: Lambda) -> Lambda | None:
    """`element` without its first axis, whose items become its results; if that saves reads."""
    first, *rest = indices_of(element)
    count, reads = short_extent(first.extent) or 0, reads_in(per_item(element))
    if not rest or not 2 <= count <= _MOST_PLANES or short_extent(rest[-1].extent) is not None:
        return None
    if not reads or any(first.id in read.free for read in reads) or element.effects:
        return None
    if item_work(element) > _MOST_PLANE_WORK or any(isinstance(n, Op) for n in body_of(element)):
        return None
    return None if transposed(setting, element) else unrolled(element, [first])


def _reads_columns(setting: CpuSetting, element: Lambda) -> bool:
    """Whether the lanes would gather along a row, but not across the rows."""
    *_, row, field = indices_of(element)
    along, across = (
        reads_cost(setting.layouts, per_item(element), index) for index in (field, row)
    )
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
