"""Schedules for a `Fold`, and for a `Generate` that has one for each item.

How the steps are cut follows from the extents alone, never from the number of threads, so that the
bits of a sum do not depend on it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

from fissile.analysis.accesses import reads_in
from fissile.analysis.cost import item_work, record_bytes
from fissile.analysis.loop_nests import last_index, only
from fissile.ir.array import Fold, Generate, IndexVar, Lambda
from fissile.ir.array.walk import body_of
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling, evenly, product
from fissile.schedule.base import Level, Schedule
from fissile.schedule.cpu.grain_size import SHORTEST_TASK, task_count
from fissile.schedule.cpu.loops import Loops, loops_for
from fissile.schedule.cpu.target import CpuRunTime, CpuSetting
from fissile.schedule.cpu.vectorisation import (
    fits_lanes,
    gathers,
    interleaved,
    native_lanes,
    wants_lanes,
)

#: The totals of a fold's tasks lie on the stack, and one thread joins them.
_MOST_TASKS = 512
#: With no more work than this for each item, one long fold keeps memory busy without prefetching.
_LIGHT = 8
#: The steps of blocked folds are split until there are about this many tasks.
ENOUGH_TASKS = 64
#: Tiles of totals are joined in vectors of this many lanes, so their rows are padded to it.
JOINED_LANES = 16
#: Down columns, a block is a few rows, each a stream that the processor prefetches. Its totals take
#: at most half of a first-level cache of 32 KiB, and narrow blocks have more rows.
_WIDEST_BYTES, _NARROW_BYTES, _WIDE_ROWS, NARROW_ROWS = 16384, 2048, 16, 32
#: Rows up to this many times as long are still read again from a cache, if there are this many.
_LONGER_ROWS, _MANY_ROWS = 8, 2048
#: Along rows: the most totals in a tile, and the fewest steps that are worth a task.
_MOST_TOTALS, _FEWEST_STEPS = 1024, 4096
#: Folds that read the same items take turns on this many bytes, which a second-level cache holds.
_SHARED_RUN_BYTES = 1 << 17
#: Steps in a segment that is worth a launch of its own, and segments in a task.
_LONG, _MOST_SEGMENTS = 1 << 15, 1024
#: Up to this many steps, single loads beat gathers, and a sum needs no pairwise blocks.
_FEW = 48
#: Items of the arrays that segments go through.
_ITEMS_EACH_NANOSECOND = 2


@dataclass(frozen=True)
class Reduction(Schedule):
    """One fold, across tasks and then across lanes."""

    #: With 0, each step is one item, with lanes inside it.
    lanes: int
    prefetches: bool

    @property
    def most_tasks(self) -> int:
        return _MOST_TASKS

    def share(self, length: Value, time: Value) -> Value:
        """The steps of a task."""
        multiple, tasks = max(1, self.lanes), (time // (2 * SHORTEST_TASK)).min(_MOST_TASKS).max(1)
        return (ceiling(length, tasks) + multiple - 1) & -multiple

    def __str__(self) -> str:
        return (
            f"{self.lanes} lanes along the folded axis" if self.lanes else "lanes inside each item"
        )


def schedule_fold(setting: CpuSetting, op: Fold) -> Reduction:
    element, in_task = op.element, setting.level is Level.TASK
    if not (wants_lanes(setting, element) and fits_lanes(body_of(op.combine))):
        lanes = 0
    elif not op.commutative or (in_task and last_index(element).extent.free - setting.host_ids):
        lanes = native_lanes(setting, element)  # gathered, or likely to be short
    else:
        lanes = interleaved(setting, element, op.neutral)
    is_alone = op.free <= (setting.host_ids if in_task else setting.bound)
    return Reduction(lanes, prefetches=not is_alone or item_work(element) > _LIGHT)


class Sizes(NamedTuple):
    rows: Value
    columns: Value
    steps: Value


class Blocking(NamedTuple):
    #: Of a block, and of one run of its steps.
    size: Sizes
    #: Into how many tasks the steps of a block are split, and how many each takes.
    splits: Value
    span: Value


@dataclass(frozen=True)
class BlockedFold(Schedule, ABC):
    """A task folds a block of results over a run of steps, into a tile in its own memory."""

    element: Lambda
    fold: Fold
    #: The index that the rows of a block run along, if it has several. The last gives its columns.
    row: IndexVar | None
    #: A tile's rows are padded to a multiple of this many items.
    multiple: int

    @abstractmethod
    def block(
        self, rt: CpuRunTime, whole: Sizes, copies: Value, tasks: Value
    ) -> tuple[Sizes, Value, Value]:
        """For `copies` of the space, and about `tasks` tasks: the size of a block, how many tasks
        there could be without a split of the steps, and the fewest steps that are worth one.

        Only the block's rows and columns may depend on `tasks`."""

    def blocking(self, rt: CpuRunTime, whole: Sizes, copies: Value, time: Value) -> Blocking:
        size, natural, fewest = self.block(rt, whole, copies, task_count(rt, time))
        most = (ENOUGH_TASKS // natural).min(time // (2 * SHORTEST_TASK * natural))
        span = ceiling(whole.steps, (whole.steps // fewest).min(most).max(1)).max(1)
        splits = ceiling(whole.steps, span).max(1)
        return Blocking(size._replace(steps=evenly(span, size.steps.max(1))), splits, span)


@dataclass(frozen=True)
class DirectFold(BlockedFold):
    """Without operands to share: the lanes run down the columns, or else along each fold."""

    down_columns: bool
    #: Over the totals of a block.
    loops: Loops
    #: What a step reads, if the folds of all columns read the same.
    shared_bytes: int = 0

    @property
    def widest(self) -> int:
        """The most columns of a block, if the lanes run down them."""
        return _WIDEST_BYTES // self.fold.results[0].dtype.itemsize

    def block(
        self, rt: CpuRunTime, whole: Sizes, copies: Value, tasks: Value
    ) -> tuple[Sizes, Value, Value]:
        k, itemsize = rt.k, self.fold.results[0].dtype.itemsize
        if not self.down_columns:
            width = ceiling(whole.columns * copies, tasks).min(_MOST_TOTALS)
            steps = whole.steps
            if self.shared_bytes:
                steps = steps.min(_SHARED_RUN_BYTES // self.shared_bytes + 1)
            size = Sizes(whole.rows, evenly(whole.columns, width), steps)
            return size, whole.columns * copies, k.const(_FEWEST_STEPS)
        width = evenly(whole.columns, self.widest, max(1, self.loops.lanes))
        steps = k.select(width * itemsize > _NARROW_BYTES, _WIDE_ROWS, NARROW_ROWS)
        return Sizes(whole.rows, width, steps), ceiling(whole.columns, width) * copies, 8 * steps

    def __str__(self) -> str:
        if self.down_columns:
            return f"{self.loops.lanes} lanes down the columns"
        return "lanes in each item"


@dataclass(frozen=True)
class AlongThenDown(DirectFold):
    """Of a `FoldChain`: each few rows are folded along just before they are folded down."""

    def fits(self, rows: Value, columns: Value) -> Value:
        """Whether a block takes whole rows. If they are long, only the rows give the tasks."""
        is_cached = (columns <= self.widest * _LONGER_ROWS) & (rows >= _MANY_ROWS)
        return (columns > 0) & ((columns <= self.widest) | is_cached)  # no columns make no block

    def block(
        self, rt: CpuRunTime, whole: Sizes, copies: Value, tasks: Value
    ) -> tuple[Sizes, Value, Value]:
        size, natural, fewest = super().block(rt, whole, copies, tasks)
        is_long = self.fits(whole.steps, whole.columns) & (whole.columns > self.widest)
        size = size._replace(columns=rt.k.select(is_long, whole.columns, size.columns))
        return size, rt.k.select(is_long, copies, natural), fewest

    def __str__(self) -> str:
        return f"a few rows at a time: along each, then {super().__str__()}"


def direct_fold(setting: CpuSetting, element: Lambda, fold: Fold, down_columns: bool) -> DirectFold:
    loops = loops_for(setting, only(element, fold))
    if down_columns and setting.target.mask_registers:
        loops = replace(loops, masked_lanes=loops.lanes)
    reads = reads_in(body_of(fold.element))
    is_shared = not any(last_index(element).id in read.free for read in reads)
    shared_bytes = record_bytes(reads) * is_shared
    return DirectFold(element, fold, None, JOINED_LANES, down_columns, loops, shared_bytes)


def schedule_fold_chain(setting: CpuSetting, down: Generate, fold: Fold) -> AlongThenDown:
    return AlongThenDown(**vars(direct_fold(setting, down.element, fold, down_columns=True)))


@dataclass(frozen=True)
class Segments(Schedule):
    """Folds of uneven lengths. Short ones are dealt out, and then all threads run each long one."""

    element: Lambda
    fold: Fold
    #: The steps from which a fold is long; and up to which it runs without lanes, if that pays.
    long: int
    few: int | None

    def time(self, rt: CpuRunTime, estimate: Value) -> Value:
        """The lengths are not known yet, but segments cover the arrays that they read."""
        for read in reads_in(body_of(self.fold.element)):
            if rt.knows(read.array) and all(map(rt.knows, read.array.shape)):
                size = product(rt.k, rt.values(read.array.shape))
                estimate = estimate.max(size // _ITEMS_EACH_NANOSECOND)
        return estimate

    def share(self, rt: CpuRunTime, count: Value, time: Value) -> Value:
        """The folds of a task."""
        return ceiling(count, task_count(rt, time)).min(_MOST_SEGMENTS)

    def __str__(self) -> str:
        return "short folds on one thread each, lanes in each item"


def segments(setting: CpuSetting, element: Lambda, fold: Fold) -> Segments:
    return Segments(element, fold, _LONG, _FEW if gathers(setting, fold.element) else None)
