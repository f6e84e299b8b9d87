"""Emits `Transposed`: a block loads a tile along its rows, and reads it along its columns."""

from collections.abc import Sequence

from fissile.analysis.loop_nests import can_fail, indices_of, last_index
from fissile.ir.array import Generate, Index, build
from fissile.ir.array.node import Node
from fissile.ir.array.walk import inside, rewrite_inside
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling, product, unravel
from fissile.ir.types import I64
from fissile.lower import buffers
from fissile.lower.gpu.groups import Records
from fissile.lower.gpu.state import GpuLowering, Thread
from fissile.lower.gpu.vector_access import Run
from fissile.lower.state import Buffer
from fissile.schedule.gpu.runs import run_width
from fissile.schedule.gpu.transposes import STRIP, Transposed


class TransposedTiles:
    def __init__(self, lw: GpuLowering, schedule: Transposed) -> None:
        self.lw, self.schedule, self.element = lw, schedule, schedule.element
        self.reads, self.side, self.threads = schedule.reads, schedule.side, schedule.threads
        self.axes = schedule.row, last_index(self.element)
        self.batch = [index for index in indices_of(self.element) if index not in self.axes]
        self.rows, self.columns = lw.values([index.extent for index in self.axes])

    def write(self, op: Generate, outputs: Sequence[Buffer]) -> None:
        lw, k, side = self.lw, self.lw.k, self.side
        grid = lw.values([index.extent for index in self.batch])
        grid += [ceiling(self.rows, side), ceiling(self.columns, side)]
        with lw.launch(op, self.schedule, product(k, grid), self.threads) as at:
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
        across = STRIP // width
        down = self.threads // across
        with lw.scope(zip([each.id for each in starts + arrays], [*corner, *windows])):
            with k.range(at.thread // across, side, down) as i, k.when(i < self.rows - corner[0]):
                bound = bound | {row.id: corner[0] + i}
                with lw.scope([(row.id, bound[row.id])]), k.range(0, side, STRIP) as strip:
                    start = corner[1] + strip + (at.thread & (across - 1)) * width
                    with k.when(start < self.columns), lw.scope():
                        outer = [bound[id_] for id_ in element.ids[1:-1]]
                        Run(lw, width, start, self.columns).write(element, outer, outputs)
