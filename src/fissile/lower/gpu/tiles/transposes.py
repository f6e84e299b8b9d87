"""Reads that run across the threads, as in `a + b.T`: each tile turns in shared memory."""

from collections.abc import Sequence

from fissile.analysis.accesses import GATHERED, read_cost, reads_in
from fissile.analysis.extents import short_extent
from fissile.analysis.loop_nests import indices_of, own_loops, per_item
from fissile.ir.array import Generate, Index, IndexVar, Lambda, build
from fissile.ir.array.node import Node
from fissile.ir.array.walk import inside, rewrite_inside
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling, product, unravel
from fissile.ir.types import I64
from fissile.lower import buffers
from fissile.lower.gpu.groups import Records
from fissile.lower.gpu.rows import write_generally
from fissile.lower.gpu.state import GpuLowering, Thread, can_fail
from fissile.lower.gpu.tiles.parts import unstacked
from fissile.lower.gpu.vector_access import Run, run_width
from fissile.lower.state import Buffer

#: A warp writes this many columns of four rows. With an odd pitch, each lane has its own bank.
_STRIP = 32
_SIDES, _TILE_BYTES = (64, 32), 17 << 10
#: Along a shorter axis, the cache keeps what neighbouring threads read.
_SHORTEST = 16


def transpose(lw: GpuLowering, op: Generate, outputs: Sequence[Buffer]) -> bool:
    element, views = unstacked(op.element, outputs)
    *leading, column = indices_of(element)
    if own_loops(element) or short_extent(column.extent) is not None:
        return False
    reads = [
        read
        for read in reads_in(per_item(element))
        if read.free <= lw.bound | set(element.ids[1:])
        and lw.knows(read.array)
        and read_cost(lw.layouts, read, column) == GATHERED
    ]
    for row in reversed(leading):
        turned = [r for r in reads if row.id in r.free and read_cost(lw.layouts, r, row) < GATHERED]
        size = sum(read.dtype.itemsize for read in turned)
        rooms = zip(_SIDES, (min(_TILE_BYTES, lw.target.shared_bytes), lw.target.shared_bytes))
        side = next((side for side, room in rooms if side * (side + 1) * size < room), 0)
        if turned and side and short_extent(row.extent) is None and lw.target.threads >= _STRIP:
            rows, columns = lw.values([row.extent, column.extent])
            with lw.k.when(rows.min(columns) >= _SHORTEST), lw.scope():
                _Tiles(lw, element, row, turned, side).write(op, views)
            with lw.k.otherwise(), lw.scope():
                write_generally(lw, op, outputs)
            return True
    return False


class _Tiles:
    def __init__(
        self, lw: GpuLowering, element: Lambda, row: IndexVar, reads: Sequence[Index], side: int
    ) -> None:
        self.lw, self.element, self.reads, self.side = lw, element, reads, side
        self.axes = row, indices_of(element)[-1]
        self.batch = [index for index in indices_of(element) if index not in self.axes]
        self.rows, self.columns = lw.values([index.extent for index in self.axes])
        self.threads = min(lw.target.threads, 256)

    def write(self, op: Generate, outputs: Sequence[Buffer]) -> None:
        lw, k, side = self.lw, self.lw.k, self.side
        grid = lw.values([index.extent for index in self.batch])
        grid += [ceiling(self.rows, side), ceiling(self.columns, side)]
        method = f"tiles of {side} by {side}, transposed in shared memory"
        with lw.launch(op, method, product(k, grid), self.threads) as at:
            *outer, top, left = unravel(at.block, grid)
            bound = dict(zip([index.id for index in self.batch], outer))
            dtypes = [read.dtype for read in self.reads]
            tile = Records(dtypes, [k.shared(dtype, side * (side + 1)) for dtype in dtypes])
            with lw.scope(bound.items()):
                corner = top * side, left * side
                is_whole = (corner[0] + side <= self.rows) & (corner[1] + side <= self.columns)
                with k.when(is_whole, expected=True), lw.attempt():
                    self._load(at, tile, corner, overhangs=False)
                with k.otherwise(), lw.attempt():
                    self._load(at, tile, corner, overhangs=True)
                k.barrier()
                with lw.attempt():
                    if can_fail(inside(self.reads, self.element.ids)):
                        lw.poll(period=1)  # another thread's failure may have spoilt the tile
                    self._finish(at, tile, corner, bound, outputs)

    def _load(
        self, at: Thread, tile: Records, corner: tuple[Value, Value], overhangs: bool
    ) -> None:
        """A tile that overhangs the array reads the last row, or column, again."""
        lw, k, side = self.lw, self.lw.k, self.side
        down = min(side, self.threads)
        first, own = at.thread >> down.bit_length() - 1, at.thread & (down - 1)
        with k.unrolled(side // down) as band, k.unrolled(side * down // self.threads) as turn:
            i, j = band * down + own, turn * (self.threads // down) + first
            places = corner[0] + i, corner[1] + j
            if overhangs:
                places = places[0].min(self.rows - 1), places[1].min(self.columns - 1)
            with lw.scope(zip([index.id for index in self.axes], places)):
                tile[j * (side + 1) + i] = lw.values(self.reads)

    def _finish(
        self,
        at: Thread,
        tile: Records,
        corner: tuple[Value, Value],
        bound: dict[int, Value],
        outputs: Sequence[Buffer],
    ) -> None:
        lw, k, side, (row, _) = self.lw, self.lw.k, self.side, self.axes
        starts, arrays = [build.var(I64) for _ in corner], [build.var(t, 2) for t in tile.dtypes]
        within = tuple(build.prim("subtract", i, start) for i, start in zip(self.axes, starts))
        staged: dict[Node, Node] = {r: Index(a, within) for r, a in zip(self.reads, arrays)}
        element = rewrite_inside(self.element, lambda node, _: staged.get(node))
        strides = k.const(1), k.const(side + 1)
        windows = [buffers.window(t, data, strides) for t, data in zip(tile.dtypes, tile.fields)]
        width = min(4, run_width(element, element.results))
        across = _STRIP // width
        down = self.threads // across
        with lw.scope(zip([each.id for each in starts + arrays], [*corner, *windows])):
            with k.range(at.thread // across, side, down) as i, k.when(i < self.rows - corner[0]):
                bound = bound | {row.id: corner[0] + i}
                with lw.scope([(row.id, bound[row.id])]), k.range(0, side, _STRIP) as strip:
                    start = corner[1] + strip + (at.thread & (across - 1)) * width
                    with k.when(start < self.columns), lw.scope():
                        outer = [bound[id_] for id_ in element.ids[1:-1]]
                        Run(lw, width, start, self.columns).write(element, outer, outputs)
