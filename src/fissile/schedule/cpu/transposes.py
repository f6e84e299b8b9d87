"""Reads that run across the lanes, as in `a + b.T`. Each block is transposed in registers first."""

from dataclasses import dataclass

from fissile.analysis.accesses import descent, reads_in, record_axes
from fissile.analysis.extents import short_extent
from fissile.analysis.loop_nests import indices_of, per_item
from fissile.ir.array import Index, IndexVar, Lambda, Var, build
from fissile.ir.array.node import Node
from fissile.ir.array.walk import replace_inside
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import evenly
from fissile.ir.types import DType
from fissile.schedule.base import Schedule
from fissile.schedule.cpu.loops import Loops, loops_for
from fissile.schedule.cpu.target import CpuSetting, Target
from fissile.schedule.cpu.vectorisation import MOST_LANES

#: A square of vectors must fit the registers, of which there may be only this many.
LARGEST_SQUARE = 16
#: A record, such as a complex number or a pixel, is transposed whole, if it has no more fields.
_MOST_FIELDS = 8
#: The bytes that a block takes of each row of the source, and of each row of the result.
_SOURCE_BYTES, _TARGET_BYTES = 512, 4096


@dataclass(frozen=True)
class Transposed(Schedule):
    element: Lambda
    #: The index along which the reads are contiguous. The lanes run along the last.
    row: IndexVar
    #: For the first field of each record that is read: its `descent`, and the tile that holds it.
    tiles: dict[Index, tuple[int, Var]]
    #: Over the other indices, `row` and the last. It reads `tiles`.
    loops: Loops

    def block(self, rows: Value, columns: Value) -> tuple[Value, Value, Value]:
        """The height and the width of a block, and the items from one of its rows to the next."""
        height = evenly(rows, _SOURCE_BYTES // self.record_bytes[0], LARGEST_SQUARE)
        width = evenly(
            columns, max(MOST_LANES, _TARGET_BYTES // sum(self.record_bytes)), MOST_LANES
        )
        return height, width, width + LARGEST_SQUARE  # so a square's rows use different cache sets

    @property
    def record_bytes(self) -> list[int]:
        return [read.dtype.itemsize * abs(down) for read, (down, _) in self.tiles.items()]

    def __str__(self) -> str:
        return f"blocks transposed in registers, {self.loops}"


def transposed(setting: CpuSetting, element: Lambda) -> Transposed | None:
    """None unless some reads of `element` are transposed between a leading index and the last."""
    *leading, column = indices_of(element)
    known = setting.bound.union(element.ids[1:])
    reads = [read for read in reads_in(per_item(element)) if read.free <= known]
    for row in reversed(leading):
        if short_extent(row.extent) is not None or short_extent(column.extent) is not None:
            continue
        tiles: dict[Index, tuple[int, Var]] = {}
        from_tiles: dict[Node, Node] = {}
        for read in reads:
            if 0 < abs(down := descent(setting.layouts, read, row, column)) <= _MOST_FIELDS:
                first, field = _in_record(read, abs(down))
                _, tile = tiles.setdefault(first, (down, build.var(read.dtype, 3)))
                from_tiles[read] = Index(tile, (row, field, column))
        if tiles:
            order = (*[index for index in leading if index is not row], row, column)
            staged = replace_inside(element, from_tiles).replace(params=order)
            return Transposed(element, row, tiles, loops_for(setting, staged))
    return None


def square_side(target: Target, dtype: DType, widest: int) -> int:
    return min(LARGEST_SQUARE, widest, target.vector_bits // 8 // dtype.itemsize)


def _in_record(read: Index, fields: int) -> tuple[Index, Node]:
    """The read of the first field of `read`'s record, and the place of `read` in that record."""
    if fields == 1:
        return read, build.ZERO
    axes = record_axes(read)
    first = Index(read.array, (*read.indices[:-axes], *[build.ZERO] * axes))
    return first, build.ravel(read.indices[-axes:], read.array.shape[-axes:])
