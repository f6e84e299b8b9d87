"""`Fold`: across threads on the host, across lanes in a task, and step by step in each lane.

Floats are summed in short blocks whose totals are joined pairwise, so the error grows with the
logarithm of the length. Blocks and tasks follow from the length alone: the bits do not depend on
the threads.
"""

from fissile.analysis.loop_nests import last_index
from fissile.ir.array import Fold, Lambda
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling
from fissile.lower.accumulator import ROUNDED_BLOCK, Accumulator, get, put
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.tasks import pairs
from fissile.lower.cpu.vector_loop import Sweep
from fissile.schedule.base import Level
from fissile.schedule.cpu.folds import Reduction, schedule_fold
from fissile.schedule.cpu.vectorisation import gathers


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


def _in_task(lw: Lowering, op: Fold, start: Value, stop: Value, schedule: Reduction) -> list[Value]:
    k, total, width = lw.k, Accumulator(lw, op, in_order=True), schedule.lanes
    lw.evaluate(total.element.roots)
    if not width:
        return total.stepwise(start, stop)
    results = [k.cell(value) for value in total.neutral]
    if op.commutative:
        sweep = Sweep(lw, total.element, width, width, schedule.prefetches)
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
    if short and gathers(lw.setting, op.element):
        lw.evaluate(op.operands)
        return Accumulator(lw, op, in_order=True).stepwise(start, stop, None)
    schedule = schedule_fold(lw.setting, op)
    if lw.level is Level.TASK:
        return _in_task(lw, op, start, stop, schedule)

    time = lw.estimate(op)
    share = schedule.share(length, time)
    count = ceiling(length, share)
    neutral = lw.values(op.neutral)
    partials = [k.scratch(schedule.most_tasks * value.dtype.itemsize) for value in neutral]
    for slots, value in zip(partials, neutral):
        k.store(slots, 0, value)
    with lw.kernel(op, schedule, count, time) as (task, _):
        totals = _in_task(lw, op, task * share, (task * share + share).min(length), schedule)
        for slots, value in zip(partials, totals):
            k.store(slots, task, value)
    with pairs(k, count) as (left, right):
        pair = [k.load(v.dtype, at, n) for n in (left, right) for at, v in zip(partials, neutral)]
        for slots, value in zip(partials, lw.apply(op.combine, pair)):
            k.store(slots, left, value)
    return [k.load(value.dtype, slots) for slots, value in zip(partials, neutral)]
