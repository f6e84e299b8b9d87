"""Schedules for `Scan` and `Filter`."""

from collections.abc import Sequence
from dataclasses import dataclass

from fissile.analysis.cost import record_bytes
from fissile.ir.array import Filter, Lambda, Scan
from fissile.ir.array.node import Nodes
from fissile.ir.array.walk import body_of
from fissile.ir.kernel.builder import Value
from fissile.ir.types import BOOL
from fissile.schedule.base import Schedule
from fissile.schedule.cpu.grain_size import Cut, cut, task_count
from fissile.schedule.cpu.loops import Loops, loops_for
from fissile.schedule.cpu.target import CpuRunTime, CpuSetting
from fissile.schedule.cpu.vectorisation import MOST_LANES, fits_lanes

#: A block stays in the first-level cache or near it, and takes far longer than passing a turn.
_BLOCK_BYTES = 1 << 16
#: With fewer rows than this for each thread, the threads share each row.
_ROWS_FOR_EACH_THREAD = 4
#: Scans that run side by side are dealt out at least this many at a time, to fill cache lines.
NEIGHBOURS = 256


@dataclass(frozen=True)
class ChainedScan(Schedule):
    """One pass: each block is worked on in cache, and hands its totals to the next."""

    loops: Loops
    #: In items.
    block: int

    def tasks(self, rt: CpuRunTime, space: Sequence[Value], time: Value) -> tuple[Cut, Value]:
        """The tasks, and whether each has one block of a row. Otherwise each has whole rows."""
        k, wanted = rt.k, task_count(rt, time)
        tasks = cut(space, wanted, 1)
        if self.loops.whole_rows:
            return tasks, k.const(False, BOOL)
        few = tasks.rows < rt.threads() * _ROWS_FOR_EACH_THREAD
        shared = few & (wanted > 1) & (tasks.length > self.block)
        height, piece = (
            k.select(shared, 1, tasks.height),
            k.select(shared, self.block, tasks.length),
        )
        return tasks._replace(height=height, piece=piece), shared

    def __str__(self) -> str:
        return f"one pass, {self.loops}"


@dataclass(frozen=True)
class ScanAcrossRows(Schedule):
    """Along another axis than the last, so each lane has a scan of its own."""

    #: Its last two indices are the scanned one, and that of the lanes.
    loops: Loops

    def __str__(self) -> str:
        return f"row by row, {self.loops}"


def block_length(fields: Nodes) -> int:
    return max(MOST_LANES, 1 << (_BLOCK_BYTES // record_bytes(fields)).bit_length() - 1)


def schedule_filter(setting: CpuSetting, op: Filter) -> ChainedScan:
    return ChainedScan(loops_for(setting, op.element), block_length(op.results))


def scan_along_rows(setting: CpuSetting, op: Scan, element: Lambda) -> ChainedScan:
    """`element` is that of `op`, going forwards. A scan across the lanes keeps to one register."""
    loops = loops_for(setting, element)
    lanes = loops.masked_lanes if fits_lanes(body_of(op.combine)) else 0
    return ChainedScan(loops.within(lanes), block_length(op.results))


def scan_across_rows(setting: CpuSetting, op: Scan, element: Lambda) -> ScanAcrossRows:
    params, axis = element.params, op.axis
    order = (*params[:axis], *params[axis + 1 : -1], params[axis], params[-1])
    loops = loops_for(setting, element.replace(params=order))
    return ScanAcrossRows(loops if fits_lanes(body_of(op.combine)) else loops.within(0))
