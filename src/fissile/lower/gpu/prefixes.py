"""Rows cut into runs, with what comes before each run: the frame of scans and filters.

A group of threads takes a tile of a row, so short rows share a block and a long row has many. What
comes before a tile is learnt by a look-back where blocks may wait for each other. Elsewhere the
kernel runs twice, first for the tiles' totals, and a small kernel scans those in between.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from fissile.ir.array import Op
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling
from fissile.lower import buffers
from fissile.lower.accumulator import get, put
from fissile.lower.gpu.groups import Group, Join, Record, Records
from fissile.lower.gpu.lookback import LookBack
from fissile.lower.gpu.state import GpuLowering, Thread
from fissile.lower.gpu.vector_access import Run
from fissile.lower.state import Buffer
from fissile.schedule.gpu.prefixes import PrefixTiles
from fissile.schedule.gpu.target import VECTOR_BYTES


class ScanTile(NamedTuple):
    """What a thread knows of its tile. A thread past the last row has an empty run."""

    group: Group
    row: Value
    run: Run
    is_last: Value
    #: Of its row; 0 past the last.
    length: Value

    def store(self, rows: Buffer, registers: Value) -> None:
        """Stores runs that go forwards along dense `rows`. All threads of the block must take part.

        A store of part of a 32-byte sector costs as much as one of all. So runs of several vectors
        pass through shared memory, and neighbouring threads store neighbouring vectors.
        """
        group, run, dtype = self.group, self.run, rows.dtype
        k, thread, one = run.lw.k, group.at.thread, run.lw.k.const(1)
        count, first = VECTOR_BYTES // dtype.itemsize, self.row * self.length
        if (vectors := run.width // count) <= 1:
            run.store(rows, first + run.start, one, registers)
            return
        pitch = run.width + count  # which spreads the runs over the banks
        table = k.shared(dtype, group.at.threads * pitch)
        for start in range(0, run.width, count):
            items = [k.load(dtype, registers, start + j) for j in range(count)]
            k.store_vector(table, thread * pitch + start, items)
        k.barrier()
        with k.unrolled(vectors) as turn:
            vector = turn * group.size + group.rank
            place = (thread - group.rank + vector // vectors) * pitch
            along = run.start - group.rank * run.width + vector * count
            part = Run(run.lw, count, along, self.length)
            items = k.load_vector(dtype, table, place + (vector & vectors - 1) * count, count)
            k.store(turned := part.registers(dtype), 0, *items)
            part.store(rows, first + along, one, turned)


class Prefix(NamedTuple):
    #: Waits for the total of the row's earlier tiles. All threads must call it together, once.
    tiles: Callable[[], Record]
    #: The totals of this tile's earlier runs, and of all its runs.
    runs: Record
    own: Record


#: Gives the total of a thread's run, and what finishes the run once its prefix is known.
Start = Callable[[ScanTile], tuple[Record, Callable[[Prefix], None]]]


class Prefixes:
    def __init__(
        self,
        lw: GpuLowering,
        op: Op,
        rows: Value,
        length: Value,
        schedule: PrefixTiles,
        neutral: Record,
        join: Join,
    ) -> None:
        self.lw, self.op, self.rows, self.length = lw, op, rows, length
        self.schedule, self.neutral, self.join = schedule, neutral, join
        self.dtypes = [value.dtype for value in neutral]
        self.threads, self.width = schedule.threads, schedule.width
        self.runs = ceiling(length, self.width)
        self.tiles = ceiling(self.runs, self.threads)
        self.bits = schedule.group_bits(rows, self.runs)
        size = self.threads if self.bits is None else 1 << self.bits
        self.blocks = ceiling(rows * self.tiles * size, self.threads)

    def launch(self, start: Start, reverse: bool = False, counted: bool = True) -> None:
        """In `reverse`, the runs of a row are taken from its end."""
        lw, k, join, neutral = self.lw, self.lw.k, self.join, self.neutral
        if (method := self.schedule).look_back:
            back = LookBack(lw, self.dtypes, self.rows, self.tiles)
            with lw.launch(self.op, method, self.blocks, self.threads, counted=counted) as at:
                tile, number = self._tile(back.in_order(at), reverse)
                total, finish = start(tile)
                runs, own = self._scanned(tile, total)
                back.announce(at, tile.row, number, own)
                wait = partial(back.before, at, tile.row, number, own, join, neutral)
                finish(Prefix(wait, runs, own))
            back.release()
            return
        count = k.select(self.tiles > 1, self.rows * self.tiles, 0)
        memory = [buffers.allocate(lw, dtype, [count]) for dtype in self.dtypes]
        totals = Records(self.dtypes, [buffer.data for buffer in memory])
        with k.range(k.select(self.tiles > 1, 0, 1), 2) as turn:
            with lw.launch(self.op, method, self.blocks, self.threads, counted=counted) as at:
                tile, _ = self._tile(at, reverse)
                total, finish = start(tile)
                runs, own = self._scanned(tile, total)
                with k.when(turn.eq(0)), k.when(at.thread.eq(0)):
                    totals[at.block] = own
                with k.otherwise():
                    earlier = [k.cell(value) for value in neutral]
                    with k.when(self.tiles > 1):
                        put(earlier, totals[at.block])
                    finish(Prefix(partial(get, earlier), runs, own))
            with k.when(turn.eq(0)):
                self._scan_totals(totals)
        for buffer in memory:
            lw.release(buffer)

    def _scanned(self, tile: ScanTile, total: Record) -> tuple[Record, Record]:
        """A run's total may have narrower types, if those hold the whole tile's."""
        neutral = [value.to(own.dtype) for value, own in zip(self.neutral, total)]
        runs, own = [
            [value.to(dtype) for value, dtype in zip(record, self.dtypes)]
            for record in tile.group.scan(total, self.join, neutral)
        ]
        return runs, own

    def _tile(self, at: Thread, reverse: bool) -> tuple[ScanTile, Value]:
        k, group = self.lw.k, Group(self.lw, at, self.bits)
        row = k.const(0) if self.bits is None else group.number // self.tiles
        number = group.number - row * self.tiles
        place = number * self.threads + group.rank
        length = k.select(row < self.rows, self.length, 0)
        stop = k.select(place < self.runs, length, 0)
        first = (self.runs - 1 - place).max(0) if reverse else place
        run = Run(self.lw, self.width, first * self.width, stop)
        return ScanTile(group, row, run, number.eq(self.tiles - 1), length), number

    def _scan_totals(self, totals: Records) -> None:
        """Replaces each total by that of the tiles before it."""
        lw, k, join = self.lw, self.lw.k, self.join
        with lw.launch(self.op, "scans the totals", self.rows, self.threads, counted=False) as at:
            share, row = ceiling(self.tiles, self.threads), at.block * self.tiles
            start = row + at.thread * share
            stop = (start + share).min(row + self.tiles)
            running = [k.cell(value) for value in self.neutral]
            with k.range(start, stop) as tile:
                put(running, join(get(running), totals[tile]))
            put(running, Group(lw, at).scan(get(running), join, self.neutral)[0])
            with k.range(start, stop) as tile:
                total = totals[tile]
                totals[tile] = get(running)
                put(running, join(get(running), total))
