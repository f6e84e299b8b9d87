"""`Permute`: writes at computed places, in place if the array is dead.

Writes that may collide are atomic. A small target gets a copy in each block's shared memory, which
takes most of the collisions. Where the last write wins, each place first learns which that is.
Records whose fields must change together are linked into a list for each place, which one thread
then combines. A lock would need a fence between blocks, and OpenCL 1.2 has none.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fissile.analysis.extents import short_size
from fissile.analysis.operators import neutral_of, operators
from fissile.ir.array import Const, Permute
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling, product
from fissile.ir.types import I32, I64
from fissile.lower import buffers
from fissile.lower.accumulator import get, put
from fissile.lower.gpu import atomics
from fissile.lower.gpu.elementwise import each_run, in_order, numbered_run, run_count
from fissile.lower.gpu.groups import Record, Records
from fissile.lower.gpu.state import GpuLowering
from fissile.lower.gpu.vector_access import Run
from fissile.lower.outputs import targets_of
from fissile.lower.state import Buffer
from fissile.schedule.base import Level
from fissile.schedule.gpu.runs import Runs, run_width

#: The shared memory of a block's copy. More would leave too few blocks on a processor.
_COPY_BYTES = 16 << 10
#: A copy pays when a block has this many items for each of its places, and of its threads.
_ITEMS_FOR_EACH_PLACE, _FEWEST_ITEMS = 4, 16
#: So few writes take less time in one thread than more launches would.
_FEW_WRITES = 32

#: Takes the item's position among all items, its place in the target, and its fields.
_Write = Callable[[Value, Value, Record], None]


def lower_permute(lw: GpuLowering, op: Permute) -> list[Buffer]:
    writes, k = _Writes(lw, op), lw.k
    if lw.level is not Level.HOST:
        writes.in_order()
    elif short_size(op.element.extents) is not None:
        writes.in_one_thread()
    elif op.collisions == "none":
        writes.launch("", writes.plainly)
    elif op.collisions == "last":
        with k.when((writes.count > 0) & (writes.count <= _FEW_WRITES)):
            writes.in_one_thread()
        with k.otherwise(), k.when(writes.count > 0):
            writes.last_wins()
    elif atomics.is_joint(op.combine):
        writes.through_lists()
    else:
        writes.atomically()
    return writes.outputs


class _Writes:
    def __init__(self, lw: GpuLowering, op: Permute) -> None:
        self.lw, self.op, self.outputs = lw, op, targets_of(lw, op)
        self.target = Records([o.dtype for o in self.outputs], [o.data for o in self.outputs])
        self.extents, self.rank = lw.values(op.element.extents), op.defaults[0].rank
        self.count = product(lw.k, self.extents)
        self.size = product(lw.k, self.outputs[0].shape)
        self.width = run_width(op.element)

    def _item(self, indices: list[Value], values: list[Value], write: _Write) -> None:
        keep, target, fields = values[0], values[1 : 1 + self.rank], values[1 + self.rank :]
        position = self.lw.k.const(0)
        for index, extent in zip(indices, self.extents):
            position = position * extent + index
        with self.lw.k.when(keep):
            write(position, buffers.flat_index(self.outputs[0], target), fields)

    def _run(self, outer: list[Value], run: Run, write: _Write) -> None:
        with run.items(self.op.element) as (j, values):
            self._item([*outer, run.start + j], values, write)

    def launch(self, how: str, write: _Write) -> None:
        method = f"{Runs(self.width)}{how}"
        with each_run(self.lw, self.op, method, self.op.element, self.width) as (outer, run):
            self._run(outer, run, write)

    def plainly(self, _: Value, place: Value, fields: Record) -> None:
        self.target[place] = self.lw.apply(self.op.combine, fields + self.target[place])

    def in_order(self) -> None:
        with in_order(self.lw, self.op.element) as (indices, values):
            self._item(indices, values, self.plainly)

    def in_one_thread(self) -> None:
        with self.lw.launch(self.op, "one thread", 1, threads=1):
            self.in_order()

    def last_wins(self) -> None:
        """Only the places that are written are touched, so the table needs no clearing."""
        lw, k = self.lw, self.lw.k
        winners = buffers.allocate(lw, I64, [self.size])

        def write(position: Value, place: Value, fields: Record) -> None:
            with k.when(turn.eq(0)):
                k.atomic("store", I64, winners.data + 8 * place, 0)
            with k.when(turn.eq(1)):
                k.atomic("max", I64, winners.data + 8 * place, position)
            with k.when(turn.eq(2)), k.when(k.load(I64, winners.data, place).eq(position)):
                self.plainly(position, place, fields)

        with k.range(0, 3) as turn:
            self.launch(", which clear, claim and then write their places", write)
        lw.release(winners)

    def through_lists(self) -> None:
        """Apart from one atomic exchange, each kernel reads only what earlier ones wrote."""
        lw, k, op = self.lw, self.lw.k, self.op
        # A device that lacks 64-bit atomics has no room for 2**31 records.
        link = I64 if lw.target.atomics64 else I32
        heads = buffers.allocate(lw, link, [self.size])
        places, earlier, *fields = [
            buffers.allocate(lw, dtype, [self.count]) for dtype in (I64, link, *self.target.dtypes)
        ]
        records = Records(self.target.dtypes, [each.data for each in fields])
        lw.fill(places.data, 0xFF, 8 * self.count)  # -1, for an item that is not written

        def store(position: Value, place: Value, record: Record) -> None:
            k.store(places.data, position, place)
            records[position] = record
            k.atomic("store", link, heads.data + link.itemsize * place, -1)

        @contextmanager
        def each_record(method: str) -> Iterator[tuple[Value, Value]]:
            with lw.threads(op, method, self.count, counted=False) as position:
                place = k.load(I64, places.data, position)
                with k.when(place >= 0), lw.scope():
                    yield position.to(link), place

        self.launch(", which store their records", store)
        with each_record("links the records of each place") as (position, place):
            before = k.atomic("xchg", link, heads.data + link.itemsize * place, position)
            k.store(earlier.data, position.to(I64), before)
        with each_record("combines each list of records") as (position, place):
            with k.when(k.load(link, heads.data, place).eq(position)):
                total, cursor = [k.cell(v) for v in self.target[place]], k.cell(position.to(I64))
                with k.loop(), lw.scope():
                    at = cursor.get()
                    k.stay_while(at >= 0)
                    put(total, lw.apply(op.combine, records[at] + get(total)))
                    cursor.set(k.load(link, earlier.data, at).to(I64))
                    lw.poll()
                self.target[place] = get(total)
        for each in (heads, places, earlier, *fields):
            lw.release(each)

    def _atomic(self, _: Value, place: Value, fields: Record) -> None:
        atomics.update(self.lw, self.op.combine, self.target.fields, place, fields)

    def atomically(self) -> None:
        lw, k = self.lw, self.lw.k
        neutral = lw.values(neutral_of(self.op.combine))
        if not neutral:
            self.launch(", written atomically", self._atomic)
            return
        # Shared memory has no 64-bit atomic sum, and a block's counts fit 32 bits.
        fields = zip(self.op.element.results[1 + self.rank :], operators(self.op.combine))
        counts = [
            op == "add" and isinstance(item, Const) and item.dtype == I64 and abs(item.value) <= 1
            for item, op in fields
        ]
        empty = [k.const(0, I32) if narrow else each for narrow, each in zip(counts, neutral)]
        room = min(_COPY_BYTES, lw.target.shared_bytes) // sum(v.dtype.itemsize for v in empty) & -4
        share = (self.size * _ITEMS_FOR_EACH_PLACE).max(_FEWEST_ITEMS * lw.target.threads)
        fits = (
            (self.size <= room) & (self.count >= share) & (self.count < lw.target.processors << 30)
        )
        with k.when(fits):
            self._through_copies(empty, room, self.count // share)
        with k.otherwise():
            self.launch(", written atomically", self._atomic)

    def _through_copies(self, empty: Record, room: int, blocks: Value) -> None:
        lw, k, op = self.lw, self.lw.k, self.op
        runs, method = (
            run_count(lw, self.extents, self.width),
            "a copy in each block's shared memory",
        )
        with lw.launch(op, method, blocks, resident=True) as at:
            copy = Records.shared(lw, empty, room)
            with k.range(at.thread, ceiling(self.size, 4) * 4, at.threads) as place:
                copy[place] = empty
            k.barrier()

            def write(_: Value, place: Value, fields: Record) -> None:
                narrowed = [value.to(dtype) for value, dtype in zip(fields, copy.dtypes)]
                atomics.update(lw, op.combine, copy.fields, place, narrowed)

            with lw.attempt(), k.range(at.number, runs, at.grid * at.threads) as number:
                with numbered_run(lw, op.element, number, self.width) as (outer, run):
                    self._run(outer, run, write)
                lw.poll()
            k.barrier()
            with k.range(at.thread, self.size, at.threads) as place:
                self._atomic(
                    place, place, [v.to(t) for v, t in zip(copy[place], self.target.dtypes)]
                )
