"""`Fold`: across blocks on the host, across a group for a row, and step by step in one thread.

    total = fold(n, f)   ->   parts[b] = block b's share of the items, joined;   total = fold(parts)

Each thread sums short blocks that are joined pairwise, and threads and blocks are joined in trees.
"""

from collections.abc import Callable, Sequence

from fissile.analysis.loop_nests import last_index
from fissile.ir.array import Fold, Index, Lambda, Var, build
from fissile.ir.array.node import Node
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling
from fissile.lower import buffers
from fissile.lower.accumulator import Accumulator, get
from fissile.lower.gpu.groups import Group, Record, Records, joining
from fissile.lower.gpu.state import GpuLowering
from fissile.lower.gpu.vector_access import Run
from fissile.lower.state import at_index
from fissile.schedule.gpu.folds import (
    SERIAL_ITEMS,
    fold_width,
    schedule_fold,
    share_of_block,
    short_width,
)


def _own_total(
    lw: GpuLowering, op: Fold, start: Value, stop: Value, gap_bits: Value | None, width: int
) -> Record:
    """The total of the runs that begin every `2 ** gap_bits` runs from `start`; or else of all."""
    k, total = lw.k, Accumulator(lw, op)
    bits = k.const(width.bit_length() - 1) + (0 if gap_bits is None else gap_bits)
    stride = 1 << bits
    lw.evaluate(total.element.roots)

    def add(first: Value, last: Value) -> None:
        with k.range(first, last) as step:
            with Run(lw, width, start + step * stride, None).items(total.element) as (_, values):
                total.add(values)

    whole = (stop - start - (width - 1)).max(0) + stride - 1 >> bits
    record = total.in_blocks(k.const(0), whole, 1, add, max(2, SERIAL_ITEMS // width))
    if width == 1:
        return record
    total.start()
    with k.range(start + whole * stride, stop) as index, at_index(lw, total.element, index) as rest:
        total.add(rest)
    return lw.apply(op.combine, record + get(total.cells))


def in_thread(lw: GpuLowering, op: Fold) -> Record:
    length = lw.value(last_index(op.element).extent)
    return _own_total(lw, op, lw.k.const(0), length, None, fold_width(op))


def in_group(
    lw: GpuLowering, op: Fold, group: Group, start: Value, stop: Value, width: int = 0
) -> Record:
    """The total of the items from `start` to `stop`, in each thread of `group`."""
    width, gap = width or fold_width(op), None
    if op.commutative:
        start, gap = start + group.rank * width, group.bits
    else:
        share = (ceiling(stop - start, width) + group.size - 1 >> group.bits) * width
        start = start + group.rank * share
        stop = stop.min(start + share)
    own = lw.attempted(lw.values(op.neutral), lambda: _own_total(lw, op, start, stop, gap, width))
    return group.total(own, joining(lw, op.combine))


def in_short_group(lw: GpuLowering, op: Fold, group: Group, stop: Value) -> Record:
    """As `in_group`, for a few items in each thread, which seldom start where a vector may.

    Neighbouring threads take neighbouring items. Each has several under way before it adds any, so
    their reads overlap, even those at indices that must first be read and checked.
    """
    if not op.commutative:
        return in_group(lw, op, group, lw.k.const(0), stop, width=1)

    def own_total() -> Record:
        total, width = Accumulator(lw, op), short_width(op)
        dtypes = [result.dtype for result in total.element.results]
        lw.evaluate(total.element.roots)
        total.start()
        with lw.k.range(group.rank, stop, group.size * width) as first:
            run = Run(lw, width, first, stop, group.bits)
            items = Records(dtypes, [run.registers(dtype) for dtype in dtypes])
            with run.items(total.element) as (j, values):
                items[j] = values
            with run.each() as j:
                total.add(items[j])
        return get(total.cells)

    return group.total(lw.attempted(lw.values(op.neutral), own_total), joining(lw, op.combine))


def over(op: Fold, count: Node, item: Callable[[Node], Sequence[Node]]) -> Fold:
    """A fold like `op` of other items."""
    [index] = build.index_vars([count])
    return op.replace(element=build.function((index,), item(index)))


def stand_ins(function: Lambda, rank: int) -> list[Var]:
    """Variables for arrays that hold the results of `function`."""
    return [build.var(result.dtype, rank) for result in function.results]


def across_blocks(lw: GpuLowering, op: Fold, listed: Fold | None = None) -> Record:
    """Its kernels are `listed` as those of another fold, if one is given."""
    k, dtypes = lw.k, [result.dtype for result in op.results]
    schedule = schedule_fold(lw.target, op)
    length, threads = lw.value(last_index(op.element).extent), schedule.threads
    share = share_of_block(lw.target, op, length, k.const(1), threads)
    blocks = ceiling(length, share).max(1)
    parts = [buffers.allocate(lw, dtype, [blocks]) for dtype in dtypes]
    slots = Records(dtypes, [lw.slot() for _ in dtypes])
    with lw.launch(listed or op, schedule, blocks, threads, counted=not listed) as at:
        start = at.block * share
        total = in_group(lw, op, Group(lw, at), start, (start + share).min(length))
        with k.when(at.thread.eq(0)):
            with k.when(blocks.eq(1)):
                slots[0] = total
            with k.otherwise():
                Records(dtypes, [part.data for part in parts])[at.block] = total
    arrays = stand_ins(op.element, 1)
    last = over(op, arrays[0].shape[0], lambda index: [Index(a, (index,)) for a in arrays])
    with k.when(blocks > 1), lw.large(), lw.scope(zip([array.id for array in arrays], parts)):
        lw.evaluate(last.operands)
        with lw.launch(listed or op, "joins the blocks' totals", 1, threads, counted=False) as at:
            total = in_group(lw, last, Group(lw, at), k.const(0), blocks)
            with k.when(at.thread.eq(0)):
                slots[0] = total
    for part in parts:
        lw.release(part)
    return slots[0]
