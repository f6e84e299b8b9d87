"""`Permute`: writes at computed places, in place if the array is dead.

Writes that may collide are atomic. A small target gets a copy in each block's shared memory, which
takes most of the collisions. Where the last write wins, each place first learns which that is.
Records whose fields must change together are linked into a list for each place, which one thread
then combines. A lock would need a fence between blocks, and OpenCL 1.2 has none.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fissile.analysis.operators import neutral_of
from fissile.ir.array import Permute
from fissile.ir.errors import CompilerError
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling, product
from fissile.ir.types import I64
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
from fissile.schedule.gpu.runs import Runs
from fissile.schedule.gpu.scatters import (
    AtomicWrites,
    LastWins,
    LinkedRecords,
    OneThread,
    SharedCopies,
    schedule_permute,
)

#: Takes the item's position among all items, its place in the target, and its fields.
_Write = Callable[[Value, Value, Record], None]


def lower_permute(lw: GpuLowering, op: Permute) -> list[Buffer]:
    writes, k = _Writes(lw, op), lw.k
    if lw.level is not Level.HOST:
        writes.in_order()
        return writes.outputs
    match schedule := schedule_permute(lw.target, op):
        case OneThread():
            writes.in_one_thread()
        case LastWins():
            with k.when((writes.count > 0) & ~schedule.pays(writes.count)):
                writes.in_one_thread()
            with k.otherwise(), k.when(writes.count > 0):
                writes.last_wins(schedule)
        case LinkedRecords():
            writes.through_lists(schedule)
        case SharedCopies():
            with k.when(schedule.pays(writes.count, writes.size)):
                writes.through_copies(schedule)
            with k.otherwise():
                writes.launch(schedule.otherwise, writes.atomically)
        case AtomicWrites():
            writes.launch(schedule, writes.atomically)
        case Runs():
            writes.launch(schedule, writes.plainly)
        case _:
            raise CompilerError(f"lower: no rule for the schedule {type(schedule).__name__}")
    return writes.outputs


class _Writes:
    def __init__(self, lw: GpuLowering, op: Permute) -> None:
        self.lw, self.op, self.outputs = lw, op, targets_of(lw, op)
        self.target = Records([o.dtype for o in self.outputs], [o.data for o in self.outputs])
        self.extents, self.rank = lw.values(op.element.extents), op.defaults[0].rank
        self.count = product(lw.k, self.extents)
        self.size = product(lw.k, self.outputs[0].shape)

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

    def launch(self, runs: Runs, write: _Write) -> None:
        with each_run(self.lw, self.op, runs, self.op.element, runs.width) as (outer, run):
            self._run(outer, run, write)

    def plainly(self, _: Value, place: Value, fields: Record) -> None:
        self.target[place] = self.lw.apply(self.op.combine, fields + self.target[place])

    def in_order(self) -> None:
        with in_order(self.lw, self.op.element) as (indices, values):
            self._item(indices, values, self.plainly)

    def in_one_thread(self) -> None:
        with self.lw.launch(self.op, OneThread(), 1, threads=1):
            self.in_order()

    def last_wins(self, schedule: LastWins) -> None:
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
            self.launch(schedule, write)
        lw.release(winners)

    def through_lists(self, schedule: LinkedRecords) -> None:
        """Apart from one atomic exchange, each kernel reads only what earlier ones wrote."""
        lw, k, op, link = self.lw, self.lw.k, self.op, schedule.link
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

        self.launch(schedule, store)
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

    def atomically(self, _: Value, place: Value, fields: Record) -> None:
        atomics.update(self.lw, self.op.combine, self.target.fields, place, fields)

    def through_copies(self, schedule: SharedCopies) -> None:
        lw, k, op, width = self.lw, self.lw.k, self.op, schedule.otherwise.width
        empty = [v.to(t) for v, t in zip(lw.values(neutral_of(op.combine)), schedule.dtypes)]
        runs, blocks = run_count(lw, self.extents, width), self.count // schedule.share(self.size)
        with lw.launch(op, schedule, blocks, resident=True) as at:
            copy = Records.shared(lw, empty, schedule.room)
            with k.range(at.thread, ceiling(self.size, 4) * 4, at.threads) as place:
                copy[place] = empty
            k.barrier()

            def write(_: Value, place: Value, fields: Record) -> None:
                narrowed = [value.to(dtype) for value, dtype in zip(fields, copy.dtypes)]
                atomics.update(lw, op.combine, copy.fields, place, narrowed)

            with lw.attempt(), k.range(at.number, runs, at.grid * at.threads) as number:
                with numbered_run(lw, op.element, number, width) as (outer, run):
                    self._run(outer, run, write)
                lw.poll()
            k.barrier()
            with k.range(at.thread, self.size, at.threads) as place:
                self.atomically(
                    place, place, [v.to(t) for v, t in zip(copy[place], self.target.dtypes)]
                )
