"""Reads that run across the threads, as in `a + b.T`: each tile turns in shared memory."""

from dataclasses import dataclass

from fissile.analysis.accesses import GATHERED, read_cost, reads_in
from fissile.analysis.cost import record_bytes
from fissile.analysis.extents import short_extent
from fissile.analysis.loop_nests import indices_of, own_loops, per_item
from fissile.ir.array import Index, IndexVar, Lambda
from fissile.ir.kernel.builder import Value
from fissile.schedule.base import RunTime, Schedule
from fissile.schedule.gpu.target import GpuSetting

#: A warp writes this many columns of four rows. With an odd pitch, each lane has its own bank.
STRIP = 32
#: The sides of a tile, best first, and the most shared memory for the larger.
_SIDES, _TILE_BYTES = (64, 32), 17 << 10
#: Along a shorter axis, the cache keeps what neighbouring threads read.
_SHORTEST = 16


@dataclass(frozen=True)
class Transposed(Schedule):
    element: Lambda
    #: The index along which `reads` lie together. The threads run along the last.
    row: IndexVar
    reads: tuple[Index, ...]
    side: int
    threads: int

    def pays(self, rt: RunTime) -> Value:
        rows, columns = rt.values([self.row.extent, self.element.extents[-1]])
        return rows.min(columns) >= _SHORTEST

    def __str__(self) -> str:
        return f"tiles of {self.side} by {self.side}, transposed in shared memory"


def transposed(setting: GpuSetting, element: Lambda) -> Transposed | None:
    *leading, column = indices_of(element)
    target, layouts = setting.target, setting.layouts
    if own_loops(element) or short_extent(column.extent) is not None or target.threads < STRIP:
        return None
    reads = [
        read
        for read in reads_in(per_item(element))
        if read.free <= setting.bound.union(element.ids[1:])
        and setting.knows(read.array)
        and read_cost(layouts, read, column) == GATHERED
    ]
    for row in reversed(leading):
        turned = [r for r in reads if row.id in r.free and read_cost(layouts, r, row) < GATHERED]
        rooms = zip(_SIDES, (min(_TILE_BYTES, target.shared_bytes), target.shared_bytes))
        sides = [side for side, room in rooms if side * (side + 1) * record_bytes(turned) < room]
        if turned and sides and short_extent(row.extent) is None:
            return Transposed(element, row, tuple(turned), sides[0], min(target.threads, 256))
    return None
