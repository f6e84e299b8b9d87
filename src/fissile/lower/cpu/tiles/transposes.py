"""Reads that run across the lanes, as in `a + b.T`: each block is transposed in registers first."""

from collections.abc import Mapping

from fissile.analysis.accesses import (
    GATHERED,
    items_apart,
    moving_axes,
    read_cost,
    reads_in,
    record_axes,
)
from fissile.analysis.extents import short_extent
from fissile.analysis.loop_nests import indices_of, per_item
from fissile.ir.array import Generate, Index, IndexVar, Lambda, affine, build
from fissile.ir.array.node import Node
from fissile.ir.array.walk import replace_inside
from fissile.ir.kernel.builder import Value
from fissile.ir.types import unsigned
from fissile.lower import buffers
from fissile.lower.accumulator import get, put
from fissile.lower.cpu.grain_size import ceiling, estimate, evenly, threads, units
from fissile.lower.cpu.state import Buffer, Lowering
from fissile.lower.cpu.traversal import Range, Traversal
from fissile.lower.cpu.writer import Writer

_MOST_LANES = 16
#: A record, such as a complex number or a pixel, is transposed whole, if it has no more fields.
_MOST_FIELDS = 8
#: The bytes that a block takes of each row of the source, and of each row of the result.
_SOURCE_BYTES, _TARGET_BYTES = 512, 4096


def _step(read: Index, index: IndexVar) -> tuple[int, int] | None:
    """The one axis on which `index` moves `read`, and by how much."""
    axes = moving_axes(read, index)
    terms = affine.unpinned_form(read.indices[axes[0]])[0] if len(axes) == 1 else {}
    scale = terms.pop(index, 0)
    return (axes[0], scale) if scale and all(index.id not in t.free for t in terms) else None


def _descent(lw: Lowering, read: Index, row: IndexVar, column: IndexVar) -> int:
    """The signed size of the neighbouring items or records that `read` visits along `row`.

    It is 0 if they are not neighbours, or unless `read` takes even strides along `column`.
    """
    down, across = _step(read, row), _step(read, column)
    if down is None or across is None or not read.array.free.isdisjoint((row.id, column.id)):
        return 0
    if abs(down[1]) != 1 or read_cost(lw.layouts, read, column) != GATHERED:
        return 0
    return down[1] * (items_apart(lw.layouts, read, row) or 0)


def is_transposed(lw: Lowering, read: Index, row: IndexVar, column: IndexVar) -> bool:
    """Whether `read` is contiguous along `row`, and takes even strides along `column`."""
    return _descent(lw, read, row, column) == 1


def transpose(
    lw: Lowering,
    read: Index,
    ranges: Mapping[IndexVar, Range],
    target: Buffer,
    width: Value,
    widest: int = _MOST_LANES,
) -> None:
    """Copies `read`, for the ranges of its row and its column, to `target[row, column]`.

    It writes `width` columns, with the last one repeated, and rounds both up to whole squares.
    A square has at most `widest` columns. The rows keep the order that they have in memory, and
    if `read` takes the first field of records, each field gets a row.
    """
    k, dtype = lw.k, unsigned(read.dtype.itemsize)
    (row, (top, bottom)), (column, (left, right)) = ranges.items()
    side = min(_MOST_LANES, widest, lw.target.vector_bits // 8 // dtype.itemsize)
    axis, scale = _step(read, column) or (0, 0)
    descent = _descent(lw, read, row, column)
    start, stop = top * abs(descent), bottom * abs(descent)
    with k.when((top < bottom) & (left < right)):
        with lw.scope([(row.id, top if descent > 0 else bottom - 1), (column.id, left)]):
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


def transposed_reads(lw: Lowering, element: Lambda) -> tuple[IndexVar, list[Index]] | None:
    """A leading index of `element`, and the reads that are transposed between it and the last."""
    *leading, column = indices_of(element)
    known = lw.bound | set(element.ids[1:])
    reads = [read for read in reads_in(per_item(element)) if read.free <= known]
    for row in reversed(leading):
        found = [read for read in reads if 0 < abs(_descent(lw, read, row, column)) <= _MOST_FIELDS]
        if found and short_extent(row.extent) is None and short_extent(column.extent) is None:
            return row, found
    return None


def _in_record(read: Index, fields: int) -> tuple[Index, Node]:
    """The read of the first field of `read`'s record, and the place of `read` in that record."""
    if fields == 1:
        return read, build.ZERO
    axes = record_axes(read)
    first = Index(read.array, (*read.indices[:-axes], *[build.ZERO] * axes))
    return first, build.ravel(read.indices[-axes:], read.array.shape[-axes:])


def lower_transposed(
    lw: Lowering, op: Generate, element: Lambda, row: IndexVar, reads: list[Index], writer: Writer
) -> None:
    k, (*leading, column) = lw.k, indices_of(element)
    batch = [index for index in leading if index is not row]
    tiles: dict[Index, Node] = {}
    from_tiles: dict[Node, Node] = {}
    for read in reads:
        first, field = _in_record(read, abs(_descent(lw, read, row, column)))
        tile = tiles.setdefault(first, build.var(read.dtype, 3))
        from_tiles[read] = Index(tile, (row, field, column))
    staged, order = replace_inside(element, from_tiles), (*batch, row, column)
    traversal = Traversal(lw, Lambda(element.token, order, staged.effects, staged.results))
    writer = writer.reordered([element.params.index(index) for index in order])

    *extents, rows, columns = traversal.extents
    descents = [_descent(lw, read, row, column) for read in tiles]
    sizes = [read.dtype.itemsize * abs(descent) for read, descent in zip(tiles, descents)]
    height = evenly(rows, _SOURCE_BYTES // sizes[0], _MOST_LANES)
    width = evenly(columns, max(64, _TARGET_BYTES // sum(sizes)), 64)
    pitch = width + _MOST_LANES  # so that the rows of a square use different cache sets
    memory = buffers.allocate_bytes(lw, threads(lw) * (height * pitch * sum(sizes)))
    grid = [*extents, ceiling(rows, height), ceiling(columns, width)]
    method = f"blocks transposed in registers, {traversal.method}"
    with units(lw, op, method, grid, estimate(lw, op)) as ((*outer, band, across), _, worker):
        top, left = band * height, across * width
        bottom, right = (top + height).min(rows), (left + width).min(columns)
        ranges = {row: (top, bottom), column: (left, right)}
        place, views = memory + worker * (height * pitch * sum(sizes)), []
        with lw.scope(zip([index.id for index in batch], outer)):
            lw.evaluate(element.roots)
            for read, descent, size in zip(tiles, descents, sizes):
                data = place + (top * pitch * abs(descent) + left) * -read.dtype.itemsize
                target = buffers.window(read.dtype, data, (pitch, k.const(1)))
                transpose(lw, read, ranges, target, right - left)
                if descent < 0:
                    data += (top + bottom - 1) * pitch * size
                views.append(buffers.window(read.dtype, data, (pitch * descent, *target.strides)))
                place += height * pitch * size
            with lw.scope(zip([min(tile.free) for tile in tiles.values()], views)):
                with traversal.box(outer, list(ranges.values())) as indices:
                    traversal.along(indices, ranges[column], writer.write, writer.align)
        writer.finish()
    k.do("fs_release", lw.call, memory)
