"""`Fold`: across threads on the host, across lanes in a task, and step by step in each lane.

Floats are summed in short blocks whose totals are joined pairwise, so the error grows with the
logarithm of the length. Blocks and tasks follow from the length alone: the bits do not depend on
the threads.
"""

from fissile.analysis.accesses import GATHERED, read_cost, reads_in
from fissile.analysis.cost import item_work
from fissile.analysis.loop_nests import last_index, per_item
from fissile.ir.array import Fold, Lambda
from fissile.ir.array.walk import body_of
from fissile.ir.kernel.builder import Value
from fissile.lower.accumulator import ROUNDED_BLOCK, Accumulator, get, put
from fissile.lower.cpu.grain_size import SHORTEST_TASK, ceiling, estimate, pairs
from fissile.lower.cpu.state import Level, Lowering
from fissile.lower.cpu.vector_loop import Sweep
from fissile.lower.cpu.vectors import fits_lanes, interleaved, native_lanes, wants_lanes

_MOST_TASKS = 512
#: With no more work than this for each item, one long fold keeps memory busy without prefetching.
_LIGHT = 8


def across_lanes(lw: Lowering, combine: Lambda, totals: list[Value], ordered: bool) -> list[Value]:
    """Joins the lanes' totals. Each lane joins neighbours in order: none makes up an operand."""
    k, width = lw.k, lw.width
    gaps = [1 << level for level in range(width.bit_length() - 1)]
    for gap in gaps if ordered else reversed(gaps):
        if ordered:
            left = [k.shuffle([lane & ~gap for lane in range(width)], total) for total in totals]
            right = [k.shuffle([lane | gap for lane in range(width)], total) for total in totals]
        else:
            left, right = (
                totals,
                [k.shuffle([lane ^ gap for lane in range(width)], t) for t in totals],
            )
        totals = lw.apply(combine, left + right)
    return [k.lane(total, 0) for total in totals]


def _width(lw: Lowering, op: Fold) -> int:
    if not (wants_lanes(lw, op.element) and fits_lanes(body_of(op.combine))):
        return 0
    if not op.commutative or (
        lw.level is Level.TASK and last_index(op.element).extent.free - lw.host_ids
    ):
        return native_lanes(lw, op.element)  # gathered, or likely to be short
    return interleaved(lw, op.element, op.neutral)


def gathers(lw: Lowering, op: Fold) -> bool:
    index, reads = last_index(op.element), reads_in(per_item(op.element))
    return any(read_cost(lw.layouts, read, index) == GATHERED for read in reads)


def _in_task(lw: Lowering, op: Fold, start: Value, stop: Value, width: int) -> list[Value]:
    k, total = lw.k, Accumulator(lw, op, in_order=True)
    lw.evaluate(total.element.roots)
    if not width:
        return total.stepwise(start, stop)
    results = [k.cell(value) for value in total.neutral]
    if op.commutative:
        sweep = Sweep(lw, total.element, width)
        sweep.prefetches = not op.free <= lw.host_ids or item_work(op.element) > _LIGHT
        with lw.lanes(width):
            totals = total.in_blocks(start, stop, width, lambda a, b: sweep.run(a, b, total.add))
            put(results, across_lanes(lw, op.combine, totals, ordered=False))
    else:
        share = ceiling(stop - start, width) | 1  # odd, so that the lanes use different cache sets
        with lw.lanes(width) as lane:
            first = start + lane * share
            totals = total.stepwise(first, (first + share).min(stop))
            put(results, across_lanes(lw, op.combine, totals, ordered=True))
    return get(results)


def lower_fold(lw: Lowering, op: Fold) -> list[Value]:
    k, length = lw.k, lw.value(last_index(op.element).extent)
    start, stop, short = lw.spans.get(op.element.ids[-1], (k.const(0), length, False))
    if lw.level is Level.LANES:
        total = Accumulator(lw, op, in_order=True)
        return total.stepwise(start, stop, None if short else ROUNDED_BLOCK)
    width = _width(lw, op)
    if lw.level is Level.TASK:
        if short and gathers(lw, op):  # a few gathers take longer than as many loads
            lw.evaluate(op.operands)
            return Accumulator(lw, op, in_order=True).stepwise(start, stop, None)
        return _in_task(lw, op, start, stop, width)

    time = estimate(lw, op)
    multiple = max(1, width)
    share = (
        ceiling(length, (time // (2 * SHORTEST_TASK)).min(_MOST_TASKS).max(1)) + multiple - 1
    ) & -multiple
    count = ceiling(length, share)
    neutral = lw.values(op.neutral)
    partials = [k.scratch(_MOST_TASKS * value.dtype.itemsize) for value in neutral]
    for slots, value in zip(partials, neutral):
        k.store(slots, 0, value)
    method = f"{width} lanes along the folded axis" if width else "lanes inside each item"
    with lw.kernel(op, method, count, time) as (task, _):
        totals = _in_task(lw, op, task * share, (task * share + share).min(length), width)
        for slots, value in zip(partials, totals):
            k.store(slots, task, value)
    with pairs(k, count) as (left, right):
        pair = [k.load(v.dtype, at, n) for n in (left, right) for at, v in zip(partials, neutral)]
        for slots, value in zip(partials, lw.apply(op.combine, pair)):
            k.store(slots, left, value)
    return [k.load(value.dtype, slots) for slots, value in zip(partials, neutral)]
