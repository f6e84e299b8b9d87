"""Emits `BlockedFold`: a `Generate` of `Fold`s, block by block.

A task folds a block of results over a run of steps, into a tile in its own memory. Tiles of
consecutive runs are joined pairwise. Where the blocks are too few for the threads, the steps are
split among tasks too, and the last of them to finish joins the tiles of all. What follows the fold
in the element then runs over the tile, in vectors.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from fissile.analysis.loop_nests import indices_of
from fissile.ir.array import Fold, Generate, Index, IndexVar, Lambda, build
from fissile.ir.array.walk import replace_inside
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling, product
from fissile.ir.types import BOOL, I64, U64
from fissile.lower import buffers
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.tasks import pairs, units
from fissile.lower.cpu.traversal import Range, Traversal
from fissile.lower.cpu.vector_loop import Step
from fissile.lower.cpu.writer import Writer
from fissile.lower.state import Buffer
from fissile.schedule.cpu.folds import JOINED_LANES, BlockedFold, DirectFold, Sizes


class Block(NamedTuple):
    rows: Range
    columns: Range
    steps: Range


class Method(Protocol):
    """How the totals of a block are computed."""

    def memory(self, size: Sizes) -> Value:
        """The bytes that each thread needs for `run`."""

    def run(self, block: Block, size: Sizes, totals: Sequence[Buffer], memory: Value) -> None:
        """All indices but the row and the column are bound."""


def keep_totals(traversal: Traversal, span: Range, tiles: Sequence[Buffer]) -> None:
    """Stores the results over `span` in `tiles`, which have one row."""

    def keep(values: list[Value], _: list[Value], step: Step) -> None:
        for tile, value in zip(tiles, values):
            traversal.lw.k.store(tile.data, step.position, value)

    traversal.along([], span, keep)


class Direct:
    def __init__(self, lw: Lowering, schedule: DirectFold) -> None:
        self.lw, self.schedule, self.traversal = lw, schedule, Traversal(lw, schedule.loops)

    def memory(self, size: Sizes) -> Value:
        return self.lw.k.const(0)

    def run(self, block: Block, size: Sizes, totals: Sequence[Buffer], memory: Value) -> None:
        with self.lw.folding(self.schedule.fold, *block.steps, short=self.schedule.down_columns):
            keep_totals(self.traversal, block.columns, totals)


class _Tiles:
    """Tiles of totals: each holds a plane for each field of the fold."""

    def __init__(self, lw: Lowering, fold: Fold, size: Sizes, multiple: int) -> None:
        self.lw, self.fold = lw, fold
        self.pitch = (size.columns + multiple - 1) & -multiple
        self.items = (size.rows * self.pitch + 63) & -64
        self.dtypes = [result.dtype for result in fold.results]
        self.bytes = self.items * sum(dtype.itemsize for dtype in self.dtypes)

    def _planes(self, tile: Value) -> list[Value]:
        sizes = [dtype.itemsize for dtype in self.dtypes]
        return [tile + self.items * sum(sizes[:field]) for field in range(len(sizes))]

    def at(self, tile: Value, block: Block) -> list[Buffer]:
        """Views of `tile` that take the indices of the whole."""
        k, corner = self.lw.k, block.rows[0] * self.pitch + block.columns[0]
        return [
            buffers.window(dtype, plane + corner * -dtype.itemsize, (self.pitch, k.const(1)))
            for dtype, plane in zip(self.dtypes, self._planes(tile))
        ]

    def join(self, left: Value, right: Value, block: Block) -> None:
        lw, k = self.lw, self.lw.k
        planes = self._planes(left) + self._planes(right)
        used = (block.rows[1] - block.rows[0]) * self.pitch
        with k.range(0, used, JOINED_LANES) as first, lw.lanes(JOINED_LANES) as lane:
            pair = [k.load(t, plane, first + lane) for t, plane in zip(self.dtypes * 2, planes)]
            for plane, total in zip(planes, lw.apply(self.fold.combine, pair)):
                k.store(plane, first + lane, total)


def lower_blocked_fold(
    lw: Lowering, op: Generate, schedule: BlockedFold, method: Method, writer: Writer
) -> None:
    k, element, fold, row = lw.k, schedule.element, schedule.fold, schedule.row
    *leading, column = indices_of(element)
    batch = [index for index in leading if index is not row]
    extents = lw.values([index.extent for index in batch])
    whole = Sizes(
        k.const(1) if row is None else lw.value(row.extent),
        *lw.values((column.extent, fold.element.extents[0])),
    )
    time = lw.estimate(op)
    size, splits, span = schedule.blocking(lw, whole, product(k, extents), time)
    grid = [*extents, ceiling(whole.columns, size.columns), ceiling(whole.rows, size.rows)]

    tiles = _Tiles(lw, fold, size, schedule.multiple)
    levels = 65 - k.op("leading_zeros", (ceiling(span, size.steps) - 1).to(U64)).to(I64)
    own_bytes = levels * tiles.bytes + ((method.memory(size) + 63) & -64) + 128
    blocks = k.select(splits > 1, product(k, grid), 0)
    own = buffers.allocate_bytes(lw, lw.threads() * own_bytes + blocks * (splits * tiles.bytes + 8))
    shared = own + lw.threads() * own_bytes
    finished = shared + blocks * splits * tiles.bytes
    with k.range(0, blocks) as number:
        k.store(finished, number, 0)

    rest = Rest(lw, element, fold, batch, row, writer)
    with units(lw, op, schedule, [*grid, splits], time) as (at, unit, worker):
        *outer, across, band, split = at
        block = Block(
            _part(band, size.rows, whole.rows),
            _part(across, size.columns, whole.columns),
            _part(split, span, whole.steps),
        )
        stack = own + worker * own_bytes
        bottom = k.select(splits > 1, shared + unit * tiles.bytes, stack)
        with lw.scope(zip([index.id for index in batch], outer)):
            _fold_block(lw, method, tiles, block, size, bottom, stack, stack + levels * tiles.bytes)
            last = k.cell(True, BOOL)
            with k.when(splits > 1):
                before = k.atomic("add", I64, finished + 8 * (unit // splits), 1)
                last.set(before.eq(splits - 1))
            with k.when(last.get()):
                first = bottom + split * -tiles.bytes
                with pairs(k, splits) as (left, right):
                    tiles.join(first + left * tiles.bytes, first + right * tiles.bytes, block)
                rest.run(outer, block, tiles.at(first, block))
    k.do("fs_release", lw.call, own)


def _part(number: Value, size: Value, whole: Value) -> Range:
    return number * size, (number * size + size).min(whole)


def _fold_block(
    lw: Lowering,
    method: Method,
    tiles: _Tiles,
    block: Block,
    size: Sizes,
    bottom: Value,
    stack: Value,
    memory: Value,
) -> None:
    """Leaves the totals in `bottom`. Like a binary counter, tiles of equal weight are joined."""
    k, (start, stop) = lw.k, block.steps

    def level(depth: Value) -> Value:
        return k.select(depth.eq(0), bottom, stack + depth * tiles.bytes)

    runs, depth = k.cell(0), k.cell(0)
    with k.loop():
        run = runs.get()
        first = start + run * size.steps
        last = (first + size.steps).min(stop)
        totals = tiles.at(level(depth.get()), block)
        method.run(block._replace(steps=(first, last)), size, totals, memory)
        carries = k.cell(k.select(last < stop, run, -1))
        with k.loop():
            k.stay_while((carries.get() & 1).ne(0) & (depth.get() > 0))
            carries.set(carries.get() >> 1)
            depth.set(depth.get() - 1)
            tiles.join(level(depth.get()), level(depth.get() + 1), block)
        lw.poll()
        k.stay_while(last < stop)
        runs.set(run + 1)
        depth.set(depth.get() + 1)


class Rest:
    """What the element does with the totals."""

    def __init__(
        self,
        lw: Lowering,
        element: Lambda,
        fold: Fold,
        batch: list[IndexVar],
        row: IndexVar | None,
        writer: Writer,
    ) -> None:
        self.lw, self.row, column = lw, row, element.params[-1]
        self.totals = [build.var(result.dtype, 2) for result in fold.results]
        at = row or build.ZERO, column
        reads = {result: Index(tile, at) for result, tile in zip(fold.results, self.totals)}
        order = (*batch, *([row] if row else []), column)
        self.element = Lambda(element.token, order, (), replace_inside(element, reads).results)
        self.writer = writer.reordered([element.params.index(index) for index in order])

    def run(self, outer: list[Value], block: Block, totals: Sequence[Buffer]) -> None:
        lw, writer = self.lw, self.writer
        with lw.scope(zip([var.id for var in self.totals], totals)):
            traversal = Traversal.of(lw, self.element)
            ranges = [block.rows, block.columns] if self.row else [block.columns]
            with traversal.box(outer, ranges) as indices:
                traversal.along(indices, block.columns, writer.write, writer.align)
        writer.finish()
