"""`Permute`: writes at computed places, in place if the array is dead.

Where writes may collide, no two threads ever write one place. A small target gets a private copy
for each thread, and the copies are joined at the end. A large one is cut into a range for each
thread: every thread then goes through all the items, in order, and writes those in its range.
"""

from collections.abc import Sequence
from contextlib import ExitStack

from fissile.analysis.operators import neutral_of
from fissile.analysis.versions import is_single_write
from fissile.ir.array import Const, Permute
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling, product
from fissile.ir.types import BOOL, I64, U64
from fissile.lower import buffers
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.tasks import everything
from fissile.lower.cpu.traversal import Traversal
from fissile.lower.cpu.vector_loop import Step
from fissile.lower.outputs import targets_of
from fissile.lower.state import Buffer
from fissile.schedule.base import Level
from fissile.schedule.cpu.grain_size import TaskRange, cut, task_count
from fissile.schedule.cpu.scatter import (
    COPY_LANES,
    QUEUE_LANES,
    QUEUED,
    SCALAR_SLOWDOWN,
    UNROLLED,
    copy_pitch,
    schedule_permute,
)


def lower_permute(lw: Lowering, op: Permute) -> list[Buffer]:
    outputs = targets_of(lw, op)
    if is_single_write(op):
        _write_one(lw, op, outputs)
        return outputs
    writes = _Writes(lw, op, outputs)
    if op.collisions == "none":
        with writes.traversal.tasks(op, writes.schedule.loops) as share:
            writes.run(share)
    elif lw.level is Level.HOST:
        _in_parallel(lw, op, writes)
    else:
        writes.run(everything(writes.traversal.space))
    return outputs


def _write_one(lw: Lowering, op: Permute, outputs: list[Buffer]) -> None:
    """It needs no kernel, so a loop of such writes is as plain as in C."""
    keep, *values = lw.apply(op.element, [lw.k.const(0)] * len(op.element.params))
    target, items = values[: -len(outputs)], values[-len(outputs) :]
    with lw.k.when(keep):
        _update(lw, op, [buffers.address(lw, output, target) for output in outputs], items)


def _update(
    lw: Lowering, op: Permute, places: Sequence[tuple[Value, Value]], items: list[Value]
) -> None:
    old = [lw.k.load(item.dtype, *place) for item, place in zip(items, places)]
    for place, value in zip(places, lw.apply(op.combine, items + old)):
        lw.k.store(*place, value)


class _Writes:
    def __init__(self, lw: Lowering, op: Permute, outputs: list[Buffer]) -> None:
        self.lw, self.op, self.outputs = lw, op, outputs
        self.rank = op.defaults[0].rank
        self.schedule = schedule_permute(lw.setting, op)
        self.traversal = Traversal(lw, self.schedule.loops)
        #: The first place and the number of places that this task may write, if not all.
        self.range: tuple[Value, Value] | None = None
        self.everywhere = lw.k.const(True, BOOL)

    def run(self, share: TaskRange) -> None:
        k, fields = self.lw.k, self.op.element.results[1 + self.rank :]
        if self.schedule.queued:
            self._count = k.cell(0)
            #: The places, then each field, unless it is a constant.
            self._queue = [
                (dtype, k.scratch((QUEUED + 2 * QUEUE_LANES) * dtype.itemsize))
                for dtype in (I64, *[f.dtype for f in fields if not isinstance(f, Const)])
            ]
        self.traversal.run(share, self._write)
        if self.schedule.queued:
            self._flush(1)

    def _write(self, values: list[Value], _: list[Value], step: Step) -> None:
        lw, k = self.lw, self.lw.k
        keep, target, items = values[0], values[1 : 1 + self.rank], values[1 + self.rank :]
        flat = buffers.flat_index(self.outputs[0], target)

        def write(keep: Value) -> None:
            if self.schedule.queued:
                fields = self.op.element.results[1 + self.rank :]
                row = [flat, *[x for x, f in zip(items, fields) if not isinstance(f, Const)]]
                self._enqueue(row, None if step.whole and keep.constant else keep)
                return
            with ExitStack() if keep.constant else k.when(keep):
                _update(lw, self.op, [buffers.address(lw, o, target) for o in self.outputs], items)

        if self.range is None:
            write(keep)
        else:
            start, length = self.range
            if step.whole:
                with k.when(self.everywhere):
                    write(keep)
            with k.otherwise() if step.whole else ExitStack():
                write(keep & ((flat - start).to(U64) < length.to(U64)))
                lw.poll()
        if self.schedule.queued:
            with k.when(self._count.get() >= QUEUED, expected=False):
                self._flush(UNROLLED if step.whole else 1)

    def _enqueue(self, row: list[Value], keep: Value | None) -> None:
        lw, k, count = self.lw, self.lw.k, self._count.get()
        for value, (_, memory) in zip(row, self._queue):
            if keep is None:
                k.store(memory, count + lw.lane, value)
            else:
                k.store(memory, count, value, keep, packed=True)
        self._count.set(count + (lw.width if keep is None else k.special("count", I64, keep)))

    def _flush(self, unrolled: int) -> None:
        """Lanes may collide, so they are written in turn."""
        lw, k, count = self.lw, self.lw.k, self._count.get()

        def write(turn: Value) -> None:
            loaded = (k.load(dtype, memory, turn) for dtype, memory in self._queue)
            place, fields = next(loaded), self.op.element.results[1 + self.rank :]
            items = [lw.value(x) if isinstance(x, Const) else next(loaded) for x in fields]
            _update(lw, self.op, [(output.data, place) for output in self.outputs], items)

        even = count & -unrolled
        with k.range(0, even, unrolled) as first:
            for turn in range(unrolled):
                write(first + turn)
        if unrolled > 1:
            with k.range(even, count) as each:
                write(each)
        self._count.set(0)


def _in_parallel(lw: Lowering, op: Permute, writes: _Writes) -> None:
    k, schedule, traversal, outputs = lw.k, writes.schedule, writes.traversal, writes.outputs
    size, workers = product(k, outputs[0].shape), lw.threads()
    time = lw.estimate(op, SCALAR_SLOWDOWN)
    wanted = task_count(lw, time)
    private = k.const(False, BOOL)
    if schedule.private:
        neutral = lw.values(neutral_of(op.combine))
        private = schedule.copies_pay(product(k, traversal.extents), size, workers, wanted)
        copies = _Copies(lw, op, outputs, neutral, k.select(private, workers, 0))
    ranges = k.select(private, 1, schedule.ranges(size, workers, wanted))
    tasks = cut(traversal.space, k.select(ranges > 1, 1, wanted), schedule.loops.multiple)
    in_order = ~private & ranges.eq(1)  # no work at all keeps the tasks on the calling thread
    k.do("fs_work", lw.call, time)
    with lw.kernel(op, schedule, tasks.count * ranges, k.select(in_order, 0, time)) as (
        task,
        worker,
    ):
        length = ceiling(size, ranges)
        writes.range, writes.everywhere = (task % ranges * length, length), ranges.eq(1)
        if schedule.private:
            writes.outputs = copies.of(worker, private)
        writes.run(tasks.share(task // ranges))
    if schedule.private:
        copies.join()


class _Copies:
    """A copy of the target for each of `count` threads, cleared when its thread first needs it."""

    def __init__(
        self, lw: Lowering, op: Permute, outputs: list[Buffer], neutral: list[Value], count: Value
    ) -> None:
        k = lw.k
        self.lw, self.op, self.outputs, self.neutral, self.count = lw, op, outputs, neutral, count
        self.size = product(k, outputs[0].shape)
        self.padded = copy_pitch(self.size)
        self.memory = [buffers.allocate(lw, o.dtype, [count, self.padded]) for o in outputs]
        self.used = buffers.allocate(lw, I64, [count])
        with k.range(0, count) as worker:
            k.store(self.used.data, worker, 0)

    def _data(self, worker: Value) -> list[Value]:
        return [each.data + worker * self.padded * each.dtype.itemsize for each in self.memory]

    def of(self, worker: Value, private: Value) -> list[Buffer]:
        k, own = self.lw.k, self._data(worker)
        with k.when(private), k.when(k.load(I64, self.used.data, worker).eq(0)):
            k.store(self.used.data, worker, 1)
            with k.range(0, self.size, COPY_LANES) as first, k.lanes(COPY_LANES) as lane:
                for data, value in zip(own, self.neutral):
                    k.store(data, first + lane, value)
        return [
            o._replace(data=k.select(private, data, o.data)) for o, data in zip(self.outputs, own)
        ]

    def join(self) -> None:
        lw, k = self.lw, self.lw.k
        with k.range(0, self.count) as worker, k.when(k.load(I64, self.used.data, worker).ne(0)):
            with (
                k.range(0, self.size, COPY_LANES) as first,
                lw.lanes(COPY_LANES) as lane,
                k.when(lane < self.size - first),
            ):
                pointers = [*self._data(worker), *[output.data for output in self.outputs]]
                pair = [
                    k.load(o.dtype, p, first + lane) for o, p in zip(self.outputs * 2, pointers)
                ]
                for output, value in zip(self.outputs, lw.apply(self.op.combine, pair)):
                    k.store(output.data, first + lane, value)
        for buffer in (*self.memory, self.used):
            lw.release(buffer)
