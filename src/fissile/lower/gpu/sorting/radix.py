"""Long rows, from the lowest digit up. A digit has as many values as a block has threads.

For each digit, blocks count the values in their parts of a row, and a scan turns the counts into
offsets. Each block then orders its tiles by the digit in shared memory, so that the keys with one
value leave side by side.
"""

from collections.abc import Callable
from typing import NamedTuple

from fissile.ir.array import Sort
from fissile.ir.errors import Unsupported, message_site
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling, unravel
from fissile.ir.types import I64, U32, unsigned
from fissile.lower import buffers
from fissile.lower.gpu.groups import Group, Record, Records
from fissile.lower.gpu.prefixes import Prefix, Prefixes, ScanTile
from fissile.lower.gpu.state import GpuLowering, Thread
from fissile.lower.gpu.vector_access import Run
from fissile.lower.ordinals import Ordinals
from fissile.schedule.gpu.sorts import RadixPasses

_TOO_LONG = (
    "on a GPU, sort and argsort take fewer than 2**32 items along their axis, not {}: "
    "sort the axis in parts"
)


def _add(left: Record, right: Record) -> Record:
    return [left[0] + right[0]]


class _Pass(NamedTuple):
    shift: Value
    is_first: Value
    is_last: Value
    #: The keys, and for `argsort` their positions.
    source: Records
    target: Records


class RadixSort:
    def __init__(
        self, lw: GpuLowering, op: Sort, schedule: RadixPasses, rows: Value, length: Value
    ) -> None:
        self.lw, self.op, self.rows, self.length = lw, op, rows, length
        self.keys, self.schedule = Ordinals(op.keys.dtype), schedule
        self.dtypes = [self.keys.bits, *[U32] * op.positions]
        self.threads, self.team, self.run = schedule.threads, schedule.team, schedule.run
        self.digit_bits, self.tile = schedule.digit_bits, schedule.tile
        self.teams = self.threads // self.team
        #: The keys of one block, and the blocks of one row.
        self.share = schedule.share(rows, length)
        self.parts = ceiling(length, self.share)

    def sort(self, keys: Value, result: Value) -> None:
        lw, k = self.lw, self.lw.k
        site = message_site(Unsupported, _TOO_LONG, self.op.line)
        lw.check(self.length < 1 << 32, site, self.length)
        passes = -(-8 * self.keys.size // self.digit_bits)
        counts = buffers.allocate(lw, U32, [self.rows, k.const(self.threads), self.parts])
        memory = [counts]

        def spare(needed: bool) -> list[Value]:
            shape = [self.rows * int(needed), self.length]
            memory.extend(buffers.allocate(lw, dtype, shape) for dtype in self.dtypes)
            return [each.data for each in memory[-len(self.dtypes) :]]

        # By the number of passes still to come: where a pass leaves its items.
        odd, even = spare(passes > 1), spare(passes > 2) if self.op.positions else [result]
        with k.range(0, passes) as number:
            is_odd = ((passes - 1 - number) & 1).ne(0)
            source = [k.select(is_odd, a, b) for a, b in zip(even, odd)]
            source[0] = k.select(number.eq(0), keys, source[0])
            target = [k.select(is_odd, a, b) for a, b in zip(odd, even)]
            ends = number.eq(0), number.eq(passes - 1)
            arrays = Records(self.dtypes, source), Records(self.dtypes, target)
            step = _Pass(number * self.digit_bits, *ends, *arrays)
            self._count(step, counts.data)
            self._scan(counts.data)
            self._move(step, counts.data, result)
        for each in memory:
            lw.release(each)

    def _digit(self, step: _Pass, key: Value) -> Value:
        bits = (self.keys.ordinal(key) ^ self.keys.least).bits_as(unsigned(self.keys.size))
        shift = (step.shift & (8 * self.keys.size - 1)).to(bits.dtype)
        return (bits >> shift).to(I64) & (self.threads - 1)

    def _part(self, at: Thread) -> tuple[Value, Value, Value, Value]:
        """Where a block's row starts, the bounds of its part, and the place of a thread's count."""
        row, part = unravel(at.block, [self.rows, self.parts])
        start, place = part * self.share, (row * self.threads + at.thread) * self.parts + part
        return row * self.length, start, (start + self.share).min(self.length), place

    def _count(self, step: _Pass, counts: Value) -> None:
        lw, k, blocks = self.lw, self.lw.k, self.rows * self.parts
        width = self.schedule.counted
        keys = buffers.window(self.keys.bits, step.source.fields[0], ())
        with lw.launch(self.op, "counts a digit", blocks, self.threads, counted=False) as at:
            row, start, stop, place = self._part(at)
            table = k.shared(U32, self.threads)
            k.store(table, at.thread, k.const(0, U32))
            k.barrier()
            with k.range(start + at.thread * width, stop, self.threads * width) as first:
                run = Run(lw, width, first, stop)
                own = run.load(keys, row + first, k.const(1))
                with run.each() as j:
                    digit = self._digit(step, k.load(self.keys.bits, own, j))
                    k.atomic("add", U32, table + 4 * digit, 1)
            k.barrier()
            k.store(counts, place, k.load(U32, table, at.thread))
        lw.account(self.rows * self.length * self.keys.size)

    def _scan(self, counts: Value) -> None:
        """Replaces each count by the sum of those before it in its row."""
        lw, k, length = self.lw, self.lw.k, self.threads * self.parts
        zero, array = k.const(0, U32), buffers.window(U32, counts, ())

        def start(tile: ScanTile) -> tuple[Record, Callable[[Prefix], None]]:
            run, total = tile.run, k.cell(zero)
            first = tile.row * length + run.start
            own = run.load(array, first, k.const(1))
            with run.each() as j:
                count = k.load(U32, own, j)
                k.store(own, j, total.get())
                total.set(total.get() + count)

            def finish(prefix: Prefix) -> None:
                before = prefix.tiles()[0] + prefix.runs[0]
                with run.each() as j:
                    k.store(own, j, k.load(U32, own, j) + before)
                run.store(array, first, k.const(1), own)

            return [total.get()], finish

        tiles = Prefixes(lw, self.op, self.rows, length, self.schedule.offsets, [zero], _add)
        tiles.launch(start, counted=False)

    def _move(self, step: _Pass, offsets: Value, result: Value) -> None:
        lw, k, threads, blocks = self.lw, self.lw.k, self.threads, self.rows * self.parts
        with lw.launch(self.op, self.schedule, blocks, threads, counted=False) as at:
            row, start, stop, place = self._part(at)
            tile = Records(self.dtypes, [k.shared(dtype, self.tile) for dtype in self.dtypes])
            #: For each digit: from a place in the ordered tile to one in the row.
            moves, offset = k.shared(U32, threads), k.cell(k.load(U32, offsets, place))
            with k.range(start, stop, self.tile) as first:
                count = (stop - first).min(self.tile)
                before, total = self._order(step, at, tile, row, first, count)
                k.store(moves, at.thread, offset.get() - before)
                offset.set(offset.get() + total)
                k.barrier()
                with k.unrolled(self.run) as j, k.when((own := j * threads + at.thread) < count):
                    item = tile[own]
                    to = k.load(U32, moves, self._digit(step, item[0])) + own.to(U32)
                    self._put(step, result, row + to.to(I64), item)
                k.barrier()
        size = sum(dtype.itemsize for dtype in self.dtypes)
        read = k.select(step.is_first, self.keys.size, size)
        written = k.select(step.is_last, self.op.results[0].dtype.itemsize, size)
        lw.account(self.rows * self.length * (read + written))

    def _put(self, step: _Pass, result: Value, place: Value, item: Record) -> None:
        k = self.lw.k
        if not self.op.positions:
            step.target[place] = item
            return
        with k.when(step.is_last):
            k.store(result, place, item[1].to(I64))
        with k.otherwise():
            step.target[place] = item

    def _order(
        self, step: _Pass, at: Thread, tile: Records, row: Value, first: Value, count: Value
    ) -> tuple[Value, Value]:
        """Fills `tile`. Gives the place and the number of the keys with this thread's digit."""
        lw, k, threads, zero = self.lw, self.lw.k, self.threads, self.lw.k.const(0, U32)
        team, lane = at.thread >> (self.team.bit_length() - 1), at.thread & (self.team - 1)
        keys, ranks = k.private(self.keys.bits, self.run), k.private(U32, self.run)
        start = team * (self.team * self.run) + lane
        with k.unrolled(self.run) as j:
            k.store(keys, j, k.const(self.keys.last, self.keys.bits))
            with k.when(j * self.team < count - start):
                k.store(keys, j, step.source[row + first + start + j * self.team][0])
        counts = k.shared(U32, self.teams * threads)
        masks = None if self.schedule.votes else k.shared(U32, self.teams * threads)
        with k.unrolled(self.teams) as each:
            for table in (counts,) if masks is None else (counts, masks):
                k.store(table, each * threads + at.thread, zero)
        k.barrier()
        with k.unrolled(self.run) as j:
            digit = self._digit(step, k.load(self.keys.bits, keys, j))
            k.store(ranks, j, self._rank(counts, masks, team * threads + digit, lane.to(U32)))
        k.barrier()
        total = k.cell(zero)
        with k.unrolled(self.teams) as each:
            total.set(total.get() + k.load(U32, counts, each * threads + at.thread))
        [before], _ = Group(lw, at).scan([total.get()], _add, [zero])
        running = k.cell(before)
        with k.unrolled(self.teams) as each:
            own = k.load(U32, counts, each * threads + at.thread)
            k.store(counts, each * threads + at.thread, running.get())
            running.set(running.get() + own)
        k.barrier()
        with k.unrolled(self.run) as j:
            item, own = [k.load(self.keys.bits, keys, j)], first + start + j * self.team
            if self.op.positions:
                position = k.cell(own.to(U32))
                with k.when(~step.is_first & (j * self.team < count - start)):
                    position.set(step.source[row + own][1])
                item.append(position.get())
            ahead = k.load(U32, counts, team * threads + self._digit(step, item[0]))
            tile[(ahead + k.load(U32, ranks, j)).to(I64)] = item
        return before, total.get()

    def _rank(self, counts: Value, masks: Value | None, place: Value, lane: Value) -> Value:
        """Counts a key at `place`, whose low bits are its digit. Gives the team's earlier count.

        The threads with one digit find each other by ballots, or else through `masks`.
        """
        k, own = self.lw.k, 1 << lane
        if masks is None:
            found = k.cell(0xFFFFFFFF, U32)
            with k.unrolled(self.digit_bits) as bit:
                is_set = (place & (1 << bit)).ne(0)
                votes = k.ballot(is_set)
                found.set(found.get() & k.select(is_set, votes, ~votes))
            peers, earlier = found.get(), k.cell(0, U32)
            with k.when(peers >> 1 < own):  # the last of them
                earlier.set(k.atomic("add", U32, counts + 4 * place, k.popcount(peers).to(U32)))
            last = (31 - k.op("leading_zeros", peers)).to(I64)
            return k.from_lane(earlier.get(), last) + k.popcount(peers & (own - 1)).to(U32)
        k.atomic("or", U32, masks + 4 * place, own)
        k.barrier()
        rank = k.popcount(k.load(U32, masks, place) & (own - 1)).to(U32) + k.load(
            U32, counts, place
        )
        k.barrier()
        k.atomic("and", U32, masks + 4 * place, ~own)
        k.atomic("add", U32, counts + 4 * place, 1)
        return rank
