"""Merge sorts: of short rows by the threads of a block, and of any row by one thread."""

from fissile.ir.array import Sort
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import bits_for, ceiling
from fissile.ir.types import I32, I64, U16
from fissile.lower import buffers
from fissile.lower.gpu.groups import Records
from fissile.lower.gpu.state import GpuLowering
from fissile.lower.ordinals import Ordinals
from fissile.schedule.gpu.sorts import BlockMerges


class BlockSort:
    """Each thread sorts a run. Then pairs of lists are merged until each row is one list: a thread
    finds by bisection where its run of the merged list starts in the two, and merges only that."""

    def __init__(self, lw: GpuLowering, op: Sort, schedule: BlockMerges) -> None:
        self.lw, self.op, self.keys = lw, op, Ordinals(op.keys.dtype)
        self.dtypes = [self.keys.bits, *[U16] * op.positions]
        self.schedule, self.threads, self.run = schedule, schedule.threads, schedule.run

    def sort(self, keys: Value, result: Value, rows: Value, length: Value) -> None:
        lw, k = self.lw, self.lw.k
        bits = bits_for(ceiling(length, self.run))
        blocks = ceiling(rows << bits, self.threads)
        with lw.launch(self.op, self.schedule, blocks, self.threads) as at:
            # A merge reads one item ahead, which may lie past the tile.
            table = Records(self.dtypes, [k.shared(t, self.schedule.tile + 1) for t in self.dtypes])
            own = Records(self.dtypes, [k.private(t, self.run) for t in self.dtypes])
            rank, row = at.thread & ((1 << bits) - 1), at.number >> bits
            first, count = (at.thread - rank) * self.run, k.select(row < rows, length, 0)
            with k.unrolled(self.run) as j:
                key, place = k.cell(self.keys.last, self.keys.bits), (j << bits) + rank
                with k.when(place < count):
                    key.set(k.load(self.keys.bits, keys, row * length + place))
                table[first + place] = [key.get(), place.to(U16)][: len(self.dtypes)]
            k.barrier()
            self._sort_run(table, own, at.thread * self.run)
            k.barrier()
            with k.range(0, bits) as level:
                self._merge(table, own, at.thread.to(I32), level.to(I32))
                k.barrier()
                with k.unrolled(self.run) as j:
                    table[at.thread * self.run + j] = own[j]
                k.barrier()
            with k.unrolled(self.run) as j, k.when((place := (j << bits) + rank) < count):
                item = table[first + place][-1]
                k.store(result, row * length + place, item.to(I64) if self.op.positions else item)

    def _sort_run(self, table: Records, own: Records, start: Value) -> None:
        """Each key goes to the place that the count of the keys before it gives."""
        k = self.lw.k
        with k.unrolled(self.run) as j:
            own[j] = table[start + j]
        with k.unrolled(self.run) as j:
            before, key = k.cell(0, I32), self.keys.at(own.fields[0], j)
            with k.unrolled(self.run) as i:
                other = self.keys.at(own.fields[0], i)
                before.set(before.get() + k.select(i < j, other <= key, other < key).to(I32))
            table[start + before.get().to(I64)] = own[j]

    def _merge(self, table: Records, own: Records, thread: Value, level: Value) -> None:
        k = self.lw.k

        def key(place: Value) -> Value:
            return self.keys.at(table.fields[0], place.to(I64))

        size, start = self.run << level, (thread & -(2 << level)) * self.run
        middle, earlier = start + size, thread * self.run - start
        low, high = k.cell((earlier - size).max(0)), k.cell(earlier.min(size))
        with k.loop():
            k.stay_while(low.get() < high.get())
            guess = (low.get() + high.get()) >> 1
            more = key(start + guess) <= key(middle + earlier - 1 - guess)
            low.set(k.select(more, guess + 1, low.get()))
            high.set(k.select(more, high.get(), guess))
        places = [k.cell(start + low.get()), k.cell(middle + earlier - low.get())]
        heads = [k.cell(k.load(self.keys.bits, table.fields[0], p.get().to(I64))) for p in places]
        with k.unrolled(self.run) as j:
            (left, right), (a, b) = [p.get() for p in places], [head.get() for head in heads]
            in_order = self.keys.ordinal(a) <= self.keys.ordinal(b)
            is_left = (right >= middle + size) | ((left < middle) & in_order)
            taken = k.select(is_left, left, right)
            own[j] = [k.select(is_left, a, b), *table[taken.to(I64)][1:]]
            following = k.load(self.keys.bits, table.fields[0], (taken + 1).to(I64))
            for place, head, moves in zip(places, heads, (is_left, ~is_left)):
                place.set(place.get() + moves.to(I32))
                head.set(k.select(moves, following, head.get()))


def sort_in_thread(
    lw: GpuLowering, op: Sort, keys: Value, result: Value, rows: Value, length: Value
) -> None:
    k, ordinals = lw.k, Ordinals(op.keys.dtype)
    dtype = I64 if op.positions else ordinals.bits
    spare, levels = buffers.allocate(lw, dtype, [length]), bits_for(length)
    with k.range(0, rows) as row:
        given, final = keys + row * length * ordinals.size, result + row * length * dtype.itemsize

        def lists(level: Value) -> Value:
            return k.select(((levels - level) & 1).eq(0), final, spare.data)

        def key(item: Value) -> Value:
            return ordinals.at(given, item) if op.positions else ordinals.ordinal(item)

        with k.range(0, length) as place:
            item = place if op.positions else k.load(dtype, given, place)
            k.store(lists(k.const(0)), place, item)
        with k.range(0, levels) as level, k.range(0, length, 2 << level) as start:
            middle, stop = [(start + (half << level)).min(length) for half in (1, 2)]
            left, right = k.cell(start), k.cell(middle)
            with k.range(start, stop) as place:
                a, b = [k.load(dtype, lists(level), c.get().min(stop - 1)) for c in (left, right)]
                is_left = (right.get() >= stop) | ((left.get() < middle) & (key(a) <= key(b)))
                k.store(lists(level + 1), place, k.select(is_left, a, b))
                left.set(left.get() + is_left.to(I64))
                right.set(right.get() + (~is_left).to(I64))
                lw.poll()
    lw.release(spare)
