"""Strided copies of any rank."""

from fissile.backends.host.layouts import CALL, Step
from fissile.backends.host.os import system
from fissile.backends.host.pool import run_tasks
from fissile.backends.host.records import record_since, start_time
from fissile.backends.host.routines import routine
from fissile.backends.host.structs import Struct
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.types import ELEMENT_TYPES, I64, POINTER

#: NumPy's own limit.
_MOST_AXES = 64
_TASK_BYTES = 128 << 10
_BYTES_PER_NANOSECOND = 16

_AXIS = Struct(extent=I64, to=I64, source=I64)
#: Axes are innermost first, and neighbours that run on from each other are merged.
_COPY = Struct(
    to=POINTER,
    source=POINTER,
    itemsize=I64,
    items=I64,
    task_items=I64,
    rank=I64,
    axes=(_MOST_AXES + 1) * _AXIS.size,
)


@routine(POINTER, POINTER, POINTER, I64)
def copy_run(k: Builder, job: Value, to: Value, source: Value, count: Value) -> None:
    itemsize, inner = _COPY(job).itemsize, _AXIS(_COPY(job)["axes"])
    to_step, source_step = inner.to, inner.source
    with k.when(to_step.eq(itemsize) & source_step.eq(itemsize)):
        system.memcpy(k, to, source, count * itemsize)
        k.ret()
    for size in sorted({dtype.itemsize for dtype in ELEMENT_TYPES}):
        with k.when(itemsize.eq(size)), k.range(0, count) as i:
            system.memcpy(k, to + i * to_step, source + i * source_step, size)


@routine(POINTER, POINTER, I64, I64, returns=I64)
def copy_task(k: Builder, _call: Value, job: Value, task: Value, _worker: Value) -> None:
    copy = _COPY(job)
    position = k.cell(task * copy.task_items)
    end = (position.get() + copy.task_items).min(copy.items)
    with k.loop():
        start = position.get()
        k.stay_while(start < end)
        rest, to, source = k.cell(start), k.cell(copy.to), k.cell(copy.source)
        with k.range(0, copy.rank) as number:
            axis = _AXIS(copy["axes"], number)
            extent, whole = axis.extent, rest.get()
            index = whole % extent
            to.set(to.get() + index * axis.to)
            source.set(source.get() + index * axis.source)
            rest.set(whole // extent)
        row = _AXIS(copy["axes"]).extent
        count = (row - start % row).min(end - start)
        copy_run(k, job, to.get(), source.get(), count)
        position.set(start + count)
    k.ret(0)


@routine(POINTER, POINTER, POINTER, I64, I64, POINTER)
def fs_copy(
    k: Builder, call: Value, to: Value, source: Value, itemsize: Value, rank: Value, layout: Value
) -> None:
    copy = _COPY(k.scratch(_COPY.size))
    copy.to, copy.source, copy.itemsize, copy.items, copy.rank = to, source, itemsize, 1, 1
    inner = _AXIS(copy["axes"])
    inner.extent, inner.to, inner.source = 1, itemsize, itemsize
    with k.range(0, rank) as step:
        extent, to_step, source_step = (
            k.load(I64, layout, rank * row - 1 - step) for row in (1, 2, 3)
        )
        copy.items = copy.items * extent
        last = _AXIS(copy["axes"], copy.rank - 1)
        runs_on = to_step.eq(last.to * last.extent) & source_step.eq(last.source * last.extent)
        with k.when(runs_on | extent.eq(1)):
            last.extent = last.extent * extent
        with k.otherwise():
            copy.rank = copy.rank + last.extent.ne(1).to(I64)
            axis = _AXIS(copy["axes"], copy.rank - 1)
            axis.extent, axis.to, axis.source = extent, to_step, source_step
    items = copy.items
    with k.when(CALL(call).in_kernel.ne(0)):
        copy.task_items = items
        copy_task(k, call, copy.pointer, 0, 0)
        k.ret()
    copy.task_items = _TASK_BYTES // itemsize
    tasks = (items + copy.task_items - 1) // copy.task_items
    dense = copy.rank.eq(1) & inner.to.eq(itemsize) & inner.source.eq(itemsize)
    work = k.select(dense, items * itemsize // _BYTES_PER_NANOSECOND, items)
    began = start_time(k)
    run_tasks(k, call, copy_task.address(k), copy.pointer, tasks, work)
    record_since(k, call, began, Step.COPY, k.const(-1), tasks, 2 * items * itemsize)
