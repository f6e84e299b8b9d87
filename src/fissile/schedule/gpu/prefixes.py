"""Schedules for scans and filters: tiles along the last axis, and pieces of columns."""

from collections.abc import Sequence
from dataclasses import dataclass

from fissile.analysis.operators import rounds
from fissile.ir.array import Filter, Lambda, Scan
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import bits_for, ceiling
from fissile.ir.types import F64, I64, DType
from fissile.schedule.base import Schedule
from fissile.schedule.gpu.runs import run_width
from fissile.schedule.gpu.target import GpuTarget

#: What a thread holds of a tile: in bytes, in items, and in runs of a plain kernel.
_RUN_BYTES, _LONGEST_RUN, _MOST_PLAIN_RUNS = 64, 16, 4
#: With fewer columns than this, threads side by side would not fill a line of the cache.
_FEWEST_COLUMNS = 16
_SHORTEST_PIECE = 64
#: A filter's result may keep this much room that it does not use.
_SPARE_BYTES = 1 << 16


@dataclass(frozen=True)
class PrefixTiles(Schedule):
    """A group of threads takes a tile of a row, with a run of `width` items for each."""

    threads: int
    width: int
    #: Whether a tile waits for the totals of earlier ones. If not, the kernel runs twice.
    look_back: bool
    #: Whether results pass through shared memory, so that their stores are coalesced.
    staged: bool = False

    def group_bits(self, rows: Value, runs: Value) -> Value | None:
        """The threads of a group, as a power of two; None for a whole block."""
        return None if rows.constant == 1 else bits_for(runs.min(self.threads))

    def __str__(self) -> str:
        shape = f"tiles of {self.threads} runs of {self.width}"
        if self.look_back:
            return f"{shape}, in one pass with a look-back"
        return f"{shape}: their totals, and then their items"


@dataclass(frozen=True)
class Compaction(PrefixTiles):
    """A scan of the counts that are kept, into room for every item."""

    def shrinks(self, kept_bytes: Value, spare_bytes: Value) -> Value:
        """Whether the result is copied out of that room."""
        return spare_bytes > (2 * kept_bytes).max(_SPARE_BYTES)


@dataclass(frozen=True)
class ColumnPieces(Schedule):
    """A thread walks down a piece of a column: for its total, and then for its items."""

    busy_threads: int
    rounds: bool

    def pays(self, columns: Value) -> Value:
        return columns >= _FEWEST_COLUMNS

    def piece(self, lines: Value, length: Value) -> Value:
        k = lines.builder
        size = ceiling(length, ceiling(k.const(self.busy_threads), lines)).max(_SHORTEST_PIECE)
        if self.rounds:  # the error of a long sum grows with the pieces and with their size
            size = size.min(k.op("sqrt", length.to(F64)).to(I64).max(16 * _SHORTEST_PIECE))
        return size

    def __str__(self) -> str:
        return "a thread for each piece of a column"


def scan_tiles(target: GpuTarget, op: Scan, element: Lambda) -> PrefixTiles:
    """`element` is that of `op`, with the scanned axis last."""
    dtypes = [result.dtype for result in op.results]
    is_last = element.params[-1] is op.element.params[-1]
    staged = target.warp > 1 and is_last and not op.reverse
    return PrefixTiles(target.block_for(dtypes), _width(element, dtypes), target.progress, staged)


def column_pieces(target: GpuTarget, op: Scan) -> ColumnPieces:
    return ColumnPieces(target.busy_threads, rounds(op.combine))


def schedule_filter(target: GpuTarget, op: Filter) -> Compaction:
    dtypes = [result.dtype for result in op.results]
    threads, width = target.block_for([I64]), _width(op.element, dtypes)
    staged = threads * width * _size(dtypes) <= target.shared_bytes // 2
    return Compaction(threads, width, target.progress, staged)


def _size(dtypes: Sequence[DType]) -> int:
    return sum(dtype.itemsize for dtype in dtypes)


def _width(element: Lambda, dtypes: Sequence[DType]) -> int:
    fitting = 1 << max(1, _RUN_BYTES // _size(dtypes)).bit_length() - 1
    return min(_LONGEST_RUN, fitting, _MOST_PLAIN_RUNS * run_width(element))
