"""The schedule of a `Sort`: which algorithm takes which rows, and how threads share them."""

from dataclasses import dataclass

from fissile.ir.array import Sort
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling
from fissile.ir.types import I32, I64, DType
from fissile.schedule.base import Schedule
from fissile.schedule.cpu.grain_size import SORTED_KEY, task_count
from fissile.schedule.cpu.target import CpuRunTime, CpuSetting

#: The registers that the largest network sorts, and that a partition reads at each step.
_NETWORK, _STEP = 16, 4
#: From this length on, a segment's pivot is worth a full sample.
_LONG = 8192
#: With this many rows for each thread, whole rows keep the threads evenly busy.
_ROWS_FOR_EACH_THREAD = 4
#: What starting on a row costs, in keys.
_ROW_OVERHEAD = 8
#: The shortest row that is worth several threads, and the shortest segment worth a task.
_SHORTEST_ROW, _SHORTEST_SEGMENT = 1 << 15, 1 << 12
_SEGMENTS_FOR_EACH_THREAD, _MOST_SEGMENTS = 16, 4096
#: A block of words fits the first-level cache.
_BLOCK_BYTES = 1 << 14
#: Nanoseconds for each key of one pass.
_PASS = 1


@dataclass(frozen=True)
class RankingSort:
    """For very short rows, one in each lane."""

    dtype: DType
    lanes: int
    longest: int

    def suits(self, rows: Value, length: Value) -> Value:
        return (length <= self.longest) & (rows >= self.lanes)


@dataclass(frozen=True)
class CountingSort:
    """For long rows of 8-bit and 16-bit keys."""

    #: The counts in a table, and the lanes that clear them.
    ordinals: int
    lanes: int
    shortest: int

    def parts(self, result_bytes: Value, threads: Value) -> Value:
        """The tables take no more room than the result, unless there is only one part."""
        return threads.min(result_bytes // (self.ordinals * I64.itemsize)).max(1)


@dataclass(frozen=True)
class VectorQuicksort:
    word: DType
    lanes: int
    #: The registers that the largest network sorts.
    registers: int
    #: A partition reads `step` vectors of `partition_lanes` at a time.
    partition_lanes: int
    step: int
    #: From this length on, the pivot is the median of a full sample.
    sampled: int
    #: The words that a thread partitions at a time, where threads share a row.
    block: int

    def segments(self, length: Value, threads: Value) -> Value:
        """About how many a shared row is split into."""
        wanted = (threads * _SEGMENTS_FOR_EACH_THREAD).min(length // _SHORTEST_SEGMENT)
        return wanted.min(_MOST_SEGMENTS)


@dataclass(frozen=True)
class RowSort(Schedule):
    """A row takes the first of the three algorithms that suits its length."""

    ranking: RankingSort
    counting: CountingSort | None
    quicksort: VectorQuicksort
    #: The lanes of a pass over the keys as they are.
    key_lanes: int

    def shares_each_row(self, rows: Value, length: Value, threads: Value) -> Value:
        shortest = max(_SHORTEST_ROW, self.counting.shortest if self.counting else 0)
        return (threads > 1) & (rows < threads * _ROWS_FOR_EACH_THREAD) & (length >= shortest)

    def duration(self, rows: Value, length: Value) -> Value:
        """Nanoseconds on one thread."""
        return rows * (length + _ROW_OVERHEAD) * SORTED_KEY

    def __str__(self) -> str:
        counted = f", counted from {self.counting.shortest}" if self.counting else ""
        quicksort = f"a quicksort in {self.quicksort.lanes} lanes"
        return f"{quicksort}; rows are ranked up to {self.ranking.longest} keys{counted}"


def pass_time(length: Value) -> Value:
    """Nanoseconds for one pass over a row."""
    return length * _PASS


def pass_share(rt: CpuRunTime, count: Value, length: Value) -> Value:
    """How many of the `count` parts of a row each task of a pass takes."""
    return ceiling(count, task_count(rt, pass_time(length)))


def schedule_sort(setting: CpuSetting, op: Sort) -> RowSort:
    target, size = setting.target, op.keys.dtype.itemsize

    def lanes_of(dtype: DType) -> int:
        """Without partitions, two lanes are slower than one."""
        lanes = target.vector_bits // 8 // dtype.itemsize
        return lanes if lanes > 2 or target.partitions_lanes else 1

    ordinal = I64 if size == 8 else I32
    # The comparisons of ranking grow as the square of the length, so a network wins on longer rows.
    ranking = RankingSort(ordinal, lanes_of(ordinal), 12 if lanes_of(ordinal) >= 8 else 6)
    counting = None
    if size <= 2:
        # For shorter rows, going through the table costs more than a quicksort.
        ordinals = 1 << 8 * size
        counting = CountingSort(ordinals, lanes_of(I64), ordinals * (1 if op.positions else 4))
    word = I64 if op.positions else ordinal
    lanes = lanes_of(word)
    quicksort = VectorQuicksort(
        word,
        lanes,
        registers=min(_NETWORK, target.registers // 2) if lanes > 1 else _NETWORK,
        partition_lanes=lanes if target.partitions_lanes else 1,
        step=_STEP,
        sampled=_LONG,
        block=_BLOCK_BYTES // word.itemsize,
    )
    return RowSort(ranking, counting, quicksort, lanes_of(op.keys.dtype))
