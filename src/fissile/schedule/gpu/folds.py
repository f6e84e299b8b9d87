"""Schedules for one `Fold`, and for many of uneven lengths.

The shares follow from the lengths and the device alone, so the bits do not depend on timing.
"""

from dataclasses import dataclass

from fissile.analysis.accesses import plain_terms, reads_in
from fissile.analysis.loop_nests import last_index, own_loops
from fissile.ir.array import Fold, Index, Lambda
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of, postorder
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import bits_for, ceiling
from fissile.schedule.base import Schedule
from fissile.schedule.gpu.runs import run_width, steady_reads
from fissile.schedule.gpu.target import GpuSetting, GpuTarget

#: Several waves of blocks even out the processors.
_BLOCKS_FOR_EACH_PROCESSOR = 32
#: Runs for each thread. In an ordered fold they lie side by side, so more would not be coalesced.
_FEWEST_RUNS, _ORDERED_RUNS = 4, 2
_MOST_ORDERED_BLOCKS = 1 << 18
#: The items that a thread sums one after another.
SERIAL_ITEMS = 32
#: The threads of the largest group, and the most items for each of them in a short fold.
_GROUP, _MOST_ITEMS = 32, 64
#: The items of a short fold that each thread should get, and has under way together.
_ITEMS_FOR_EACH_THREAD = 4
#: Pieces are no shorter than this, and enough to fill the device this many times.
_SHORTEST_PIECE, _WAVES = 1024, 8


@dataclass(frozen=True)
class Reduction(Schedule):
    """Each block folds a share of the items, and a second kernel joins their totals."""

    threads: int
    #: The items in a run.
    width: int

    def __str__(self) -> str:
        return f"blocks of {self.threads} threads, {self.width} items at a time"


def schedule_fold(target: GpuTarget, op: Fold) -> Reduction:
    return Reduction(target.block_for(result.dtype for result in op.results), fold_width(op))


def fold_width(op: Fold) -> int:
    """The items in a run. A single stream needs two vectors under way to fill the memory bus."""
    return run_width(op.element, vectors=2 if len(steady_reads(op.element)) == 1 else 1)


def short_width(op: Fold) -> int:
    return min(_ITEMS_FOR_EACH_THREAD, run_width(op.element))


def share_of_block(target: GpuTarget, op: Fold, length: Value, rows: Value, threads: int) -> Value:
    """The items that one block takes of each of `rows` folds."""
    tile, runs, blocks = threads * fold_width(op), _ORDERED_RUNS, _MOST_ORDERED_BLOCKS
    if op.commutative:
        runs, blocks = _FEWEST_RUNS, target.processors * _BLOCKS_FOR_EACH_PROCESSOR
    return (
        ceiling(ceiling(length, tile), ceiling(rows.builder.const(blocks), rows)).max(runs) * tile
    )


@dataclass(frozen=True)
class Segments(Schedule):
    """Groups of threads run the short folds. Long ones are cut into pieces, a group for each."""

    fold: Fold
    #: The arrays and axes that the folds go along.
    covered: tuple[tuple[Node, int], ...]
    #: Of a block, and of the largest group.
    threads: int
    group: int
    #: The pieces that fill the device.
    pieces: int

    def group_bits(self, mean: Value) -> Value:
        return bits_for((mean // _ITEMS_FOR_EACH_THREAD).min(self.group))

    def is_long(self, length: Value, group_bits: Value) -> Value:
        return length > _MOST_ITEMS << group_bits

    def piece(self, items: Value) -> Value:
        """The size of a piece, given the items of all long folds."""
        return 1 << bits_for((items // self.pieces).max(_SHORTEST_PIECE))

    def __str__(self) -> str:
        return "short folds, a group of threads for each"


def segments(setting: GpuSetting, element: Lambda) -> Segments | None:
    """None unless each item is one fold, whose length the data decide."""
    target, knows = setting.target, setting.knows
    match own_loops(element):
        case [Fold() as fold] if target.atomics64 and all(
            map(knows, (*fold.neutral, fold.combine))
        ):
            step = last_index(fold.element)
        case _:
            return None
    if element.ids[-1] not in step.extent.free or any(node.rank for node in body_of(element)):
        return None
    nodes = postorder([step.extent], lambda node: () if knows(node) else node.operands)
    if not any(isinstance(node, Index) and not knows(node) for node in nodes):
        return None
    covered = [
        (read.array, axis)
        for read in reads_in(body_of(fold.element))
        for axis, index in enumerate(read.indices)
        if step in plain_terms(index) and knows(read.array)
    ]
    threads = schedule_fold(target, fold).threads
    group = min(_GROUP, threads)
    return Segments(fold, tuple(covered), threads, group, target.busy_threads * _WAVES // group)
