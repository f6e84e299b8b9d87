"""Emits `Transposed`: copies each block to a tile through squares of registers, and reads that."""

from collections.abc import Mapping

from fissile.analysis.accesses import (
    descent,
    single_slope,
)
from fissile.analysis.loop_nests import indices_of
from fissile.ir.array import Generate, Index, IndexVar, affine
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling
from fissile.ir.types import unsigned
from fissile.lower import buffers
from fissile.lower.accumulator import get, put
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.tasks import units
from fissile.lower.cpu.traversal import Range, Traversal
from fissile.lower.cpu.writer import Writer
from fissile.lower.state import Buffer
from fissile.schedule.cpu.transposes import LARGEST_SQUARE, Transposed, square_side


def transpose(
    lw: Lowering,
    read: Index,
    ranges: Mapping[IndexVar, Range],
    target: Buffer,
    width: Value,
    widest: int = LARGEST_SQUARE,
) -> None:
    """Copies `read`, for the ranges of its row and its column, to `target[row, column]`.

    It writes `width` columns, with the last one repeated, and rounds both up to whole squares.
    A square has at most `widest` columns. The rows keep the order that they have in memory, and
    if `read` takes the first field of records, each field gets a row.
    """
    k, dtype = lw.k, unsigned(read.dtype.itemsize)
    (row, (top, bottom)), (column, (left, right)) = ranges.items()
    side = square_side(lw.target, dtype, widest)
    axis, scale = single_slope(read, column) or (0, 0)
    record = descent(lw.layouts, read, row, column)
    start, stop = top * abs(record), bottom * abs(record)
    with k.when((top < bottom) & (left < right)):
        with lw.scope([(row.id, top if record > 0 else bottom - 1), (column.id, left)]):
            at = lw.values([affine.from_form(affine.unpinned_form(i)) for i in read.indices])
        source = lw.buffer(read.array)
        corner = source.data + buffers.flat_index(source, at) * dtype.itemsize
        stride = source.strides[axis] * (scale * dtype.itemsize)
        with k.range(0, width, side) as across:
            lines = [corner + (across + n).min(right - left - 1) * stride for n in range(side)]
            with k.range(start, stop, side) as down, lw.lanes(side) as lane:
                cells = [k.cell(0, dtype) for _ in lines]
                with k.when(lane < stop - down, expected=True):
                    put(cells, [k.load(dtype, line, down - start + lane) for line in lines])
                for n, value in enumerate(_square(lw, get(cells))):
                    k.store(*buffers.address(lw, target, [down + n, left + across + lane]), value)


def _square(lw: Lowering, vectors: list[Value]) -> list[Value]:
    """Each round swaps one bit of the vector's number with that bit of the lane's."""
    side = len(vectors)
    for level in range(side.bit_length() - 1):
        bit = 1 << level
        low = [side + lane - bit if lane & bit else lane for lane in range(side)]
        high = [side + lane if lane & bit else lane + bit for lane in range(side)]
        vectors = [
            lw.k.shuffle(high if n & bit else low, vectors[n & ~bit], vectors[n | bit])
            for n in range(side)
        ]
    return vectors


def lower_transposed(lw: Lowering, op: Generate, schedule: Transposed, writer: Writer) -> None:
    k, element, traversal = lw.k, schedule.element, Traversal(lw, schedule.loops)
    *batch, row, column = order = indices_of(traversal.element)
    writer = writer.reordered([element.params.index(index) for index in order])
    *extents, rows, columns = traversal.extents
    sizes, (height, width, pitch) = schedule.record_bytes, schedule.block(rows, columns)
    memory = buffers.allocate_bytes(lw, lw.threads() * (height * pitch * sum(sizes)))
    grid = [*extents, ceiling(rows, height), ceiling(columns, width)]
    with units(lw, op, schedule, grid, lw.estimate(op)) as ((*outer, band, across), _unit, worker):
        top, left = band * height, across * width
        bottom, right = (top + height).min(rows), (left + width).min(columns)
        ranges = {row: (top, bottom), column: (left, right)}
        place, views = memory + worker * (height * pitch * sum(sizes)), []
        with lw.scope(zip([index.id for index in batch], outer)):
            lw.evaluate(element.roots)
            for (read, (record, _)), size in zip(schedule.tiles.items(), sizes):
                data = place + (top * pitch * abs(record) + left) * -read.dtype.itemsize
                target = buffers.window(read.dtype, data, (pitch, k.const(1)))
                transpose(lw, read, ranges, target, right - left)
                if record < 0:
                    data += (top + bottom - 1) * pitch * size
                views.append(buffers.window(read.dtype, data, (pitch * record, *target.strides)))
                place += height * pitch * size
            with lw.scope(zip([tile.id for _, tile in schedule.tiles.values()], views)):
                with traversal.box(outer, list(ranges.values())) as indices:
                    traversal.along(indices, ranges[column], writer.write, writer.align)
        writer.finish()
    k.do("fs_release", lw.call, memory)
