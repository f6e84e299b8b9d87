"""Sorts one long row on all threads.

The first partition makes the words too: each task partitions blocks in its cache, and claims room
for the two sides at the two ends of the result. Each later round splits every segment in a task of
its own, until there are enough segments to keep the threads evenly busy. The order in which room
is claimed varies, but equal words cannot be told apart.
"""

from typing import NamedTuple

from fissile.ir.kernel.builder import Operand, Value
from fissile.ir.kernel.extents import ceiling
from fissile.ir.types import I64
from fissile.lower.buffers import allocate_bytes
from fissile.lower.cpu.sorting.counting import Counting
from fissile.lower.cpu.sorting.rows import Sorter
from fissile.lower.cpu.sorting.sweeps import bit_length
from fissile.lower.cpu.sorting.words import Packing
from fissile.schedule.cpu.grain_size import SORTED_KEY
from fissile.schedule.cpu.sorting import pass_share, pass_time


class _Segment(NamedTuple):
    start: Operand
    length: Operand
    #: Bounds on its words.
    low: Operand
    high: Operand
    #: As in `Packing`. While bits are dropped, a run that ties stays in one segment.
    dropped: Operand


def _write(table: Value, slot: Operand, segment: _Segment) -> None:
    table.builder.store(table, slot * len(segment), *segment)


def _read(table: Value, slot: Value) -> list[Value]:
    fields = len(_Segment._fields)
    return [table.builder.load(I64, table, slot * fields + field) for field in range(fields)]


def sort_row(sorter: Sorter, row: Value, result: Value, length: Value, threads: Value) -> None:
    with sorter.lw.k.when(~_copy_in_order(sorter, row, result, length)):
        if sorter.counting:
            _count(sorter, sorter.counting, row, result, length, threads)
        else:
            _quicksort(sorter, row, result, length, threads)


def _copy_in_order(sorter: Sorter, row: Value, result: Value, length: Value) -> Value:
    """Whether the row was in order, and the result has been written."""
    lw, k = sorter.lw, sorter.lw.k
    ordered, share = k.scratch(8), pass_share(lw, length, length)
    k.store(ordered, 0, 1)
    method = "a copy, if the keys are in order"
    tasks = ceiling(length, share)
    with lw.kernel(sorter.op, method, tasks, pass_time(length), counted=False) as (task, _):
        start, stop = task * share, (task * share + share).min(length)
        with k.when(k.atomic("load", I64, ordered, ordering="monotonic").ne(0)):
            with k.when(~sorter.copy_in_order(row, result, start, stop)):
                k.atomic("store", I64, ordered, 0, ordering="monotonic")
    lw.account(k.load(I64, ordered) * lw.traffic(sorter.op))  # it gives up at once otherwise
    return k.load(I64, ordered).ne(0)


def _quicksort(sorter: Sorter, row: Value, result: Value, length: Value, threads: Value) -> None:
    k, words = sorter.lw.k, sorter.words
    segments = 1 << bit_length(sorter.schedule.quicksort.segments(length, threads) - 1)
    table = allocate_bytes(sorter.lw, segments * len(_Segment._fields) * 8)
    packing = _packing(sorter, row, length)
    pivot, small, lost = _first_partition(sorter, row, result, length, packing)
    least, most = words.quicksort.least, words.quicksort.most
    _write(table, 0, _Segment(0, small, least, pivot - 1, packing.dropped))
    _write(table, segments >> 1, _Segment(small, length - small, pivot, most, packing.dropped))

    rounds = k.cell(segments >> 1)
    with k.loop():
        gap = rounds.get()
        k.stay_while(gap > 1)
        method = "one vectorised partition of each segment"
        with sorter.lw.kernel(sorter.op, method, segments // gap, pass_time(length)) as (task, _):
            _split(sorter, row, result, packing, table, task * gap, task * gap + (gap >> 1))
        rounds.set(gap >> 1)

    method = "a vectorised quicksort of each segment"
    with sorter.lw.kernel(sorter.op, method, segments, length * SORTED_KEY) as (task, _):
        start, count, low, high, dropped = _read(table, task)
        items = result + start * words.size
        words.quicksort.sort(items, count, low, high)
        words.decode(row, items, count, items, packing._replace(dropped=dropped))
    k.do("fs_release", sorter.lw.call, table)
    if not words.positions:
        with k.when(lost):
            sorter.keys.restore(row, result, length)


def _packing(sorter: Sorter, row: Value, length: Value) -> Packing:
    lw, k, words = sorter.lw, sorter.lw.k, sorter.words
    if not words.partial:
        return words.fixed_packing()
    found = k.scratch(16)  # the least ordinal, and the complement of the greatest
    k.store(found, 0, sorter.keys.most, sorter.keys.most)
    share = pass_share(lw, length, length)
    method = "the range of the keys"
    with lw.kernel(sorter.op, method, ceiling(length, share), pass_time(length)) as (task, _):
        start = task * share
        least, most = words.extremes(row + start * sorter.keys.size, share.min(length - start))
        k.atomic("min", I64, found, least)
        k.atomic("min", I64, found + 8, ~most)
    return words.packing(k.load(I64, found, 0), ~k.load(I64, found, 1), length)


def _tying_bits(packing: Packing) -> Value:
    """The bits of a word that a pivot must leave clear."""
    return packing.base.builder.select(packing.dropped > 0, packing.position_mask, 0)


def _pivot(guess: Value, low: Operand, packing: Packing) -> Value:
    """Above `low`, so that both sides have narrower bounds."""
    tying = _tying_bits(packing)
    return (guess & ~tying).max(low + tying + 1)


def _first_partition(
    sorter: Sorter, row: Value, result: Value, length: Value, packing: Packing
) -> tuple[Value, Value, Value]:
    """The pivot, the number of words below it, and whether the result will need restoring."""
    lw, k, words = sorter.lw, sorter.lw.k, sorter.words
    quicksort, size, block = words.quicksort, words.size, sorter.schedule.quicksort.block
    guess = quicksort.sample_median(
        length, lambda at: words.word(k.load(sorter.keys.bits, row, at), at, packing)
    )
    pivot = _pivot(guess, quicksort.least, packing)
    shared = k.scratch(24)
    left, right, lost = shared, shared + 8, shared + 16
    k.store(shared, 0, 0, length, 0)
    blocks = length // block  # the last takes the rest too
    share = pass_share(lw, blocks, length)
    method = "a vectorised partition, in blocks"
    with lw.kernel(sorter.op, method, ceiling(blocks, share), pass_time(length)) as (task, _):
        items = k.scratch(2 * block * size)
        with k.range(task * share, (task * share + share).min(blocks)) as number:
            count = k.select(number + 1 < blocks, block, length - number * block)
            with k.when(words.encode(row, number * block, count, items, packing)):
                k.atomic("store", I64, lost, 1, ordering="monotonic")
            small = quicksort.partition(items, count, pivot)
            large = count - small
            to_left = k.atomic("add", I64, left, small)
            to_right = k.atomic("add", I64, right, -large) - large
            k.do("memcpy", result + to_left * size, items, small * size)
            k.do("memcpy", result + to_right * size, items + small * size, large * size)
    return pivot, k.load(I64, left), k.load(I64, lost).ne(0)


def _split(
    sorter: Sorter,
    row: Value,
    result: Value,
    packing: Packing,
    table: Value,
    slot: Value,
    to: Value,
) -> None:
    """Moves the larger words of the segment in `slot` to a new segment, in the slot `to`."""
    k, words, quicksort = sorter.lw.k, sorter.words, sorter.words.quicksort
    start, count, low, high, dropped = _read(table, slot)
    items = result + start * words.size
    if words.partial:
        with k.when((dropped > 0) & (low | packing.position_mask).eq(high)):  # it is one run
            words.refine(row, items, count, packing)
            _write(table, slot, _Segment(start, count, quicksort.least, quicksort.most, 0))
        start, count, low, high, dropped = _read(table, slot)
        packing = packing._replace(dropped=dropped)
    _write(table, to, _Segment(start, 0, low, high, 0))
    with k.when((count > quicksort.leaf) & (low < high)):
        guess = quicksort.sample_median(count, lambda at: k.load(words.dtype, items, at))
        pivot = _pivot(guess, low, packing)
        small = quicksort.partition(items, count, pivot)
        _write(table, slot, _Segment(start, small, low, pivot - 1, dropped))
        _write(table, to, _Segment(start + small, count - small, pivot, high, dropped))


def _count(
    sorter: Sorter, counting: Counting, row: Value, result: Value, length: Value, threads: Value
) -> None:
    lw, k = sorter.lw, sorter.lw.k
    share = ceiling(length, counting.schedule.parts(length * sorter.size, threads))
    parts, time = ceiling(length, share), pass_time(length)
    tables = allocate_bytes(lw, (parts + 1) * counting.table_bytes)

    def part(task: Value) -> tuple[Value, Value, Value]:
        start = task * share
        return start, (start + share).min(length), tables + task * counting.table_bytes

    with lw.kernel(sorter.op, "a count of each key", parts, time) as (task, _):
        counting.count(row, *part(task))
    counting.accumulate(tables, parts)
    with lw.kernel(sorter.op, "each key to its counted place", parts, time) as (task, _):
        counting.place(row, *part(task), result, length)
    k.do("fs_release", lw.call, tables)
    if not counting.positions:
        sorter.keys.restore(row, result, length)
