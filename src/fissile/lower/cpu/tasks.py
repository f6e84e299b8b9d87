"""Kernels whose tasks each take a range of a space, or some blocks of a grid."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fissile.ir.array import Op
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.kernel.extents import ceiling, product, unravel
from fissile.lower.cpu.state import Lowering
from fissile.schedule.base import Level, Schedule
from fissile.schedule.cpu.grain_size import TaskRange, cut, task_count


@contextmanager
def pairs(k: Builder, count: Value) -> Iterator[tuple[Value, Value]]:
    """Loops over the joins of `count` parts in a balanced tree. A total replaces its left part."""
    gap = k.cell(1)
    with k.loop():
        step = gap.get()
        k.stay_while(step < count)
        with k.range(0, count - step, 2 * step) as left:
            yield left, left + step
        gap.set(2 * step)


def everything(extents: Sequence[Value]) -> TaskRange:
    k = extents[0].builder
    return TaskRange(k.const(0), product(k, extents[:-1]), k.const(0), extents[-1])


@contextmanager
def shares(
    lw: Lowering, op: Op, schedule: Schedule, extents: Sequence[Value], multiple: int
) -> Iterator[TaskRange]:
    """A kernel over the space `extents`. Inside a kernel, there is one share of everything."""
    if lw.level is not Level.HOST:
        yield everything(extents)
        return
    time = lw.estimate(op)
    tasks = cut(extents, task_count(lw, time), multiple)
    with lw.kernel(op, schedule, tasks.count, time) as (task, _):
        yield tasks.share(task)


@contextmanager
def units(
    lw: Lowering, op: Op, schedule: Schedule, extents: Sequence[Value], time: Value
) -> Iterator[tuple[list[Value], Value, Value]]:
    """A kernel over a grid of blocks. Gives each one's indices, its number, and the worker."""
    count = product(lw.k, extents)
    each = ceiling(count, task_count(lw, time))
    with lw.kernel(op, schedule, ceiling(count, each), time) as (task, worker):
        with lw.k.range(task * each, (task * each + each).min(count)) as unit:
            yield unravel(unit, extents), unit, worker


@contextmanager
def each_row(lw: Lowering, share: TaskRange, extents: Sequence[Value]) -> Iterator[list[Value]]:
    """Loops over the rows of `share`, and gives their indices on the axes `extents`."""
    if not extents:
        yield []
        return
    with lw.k.range(share.first, share.last) as row:
        yield unravel(row, extents)
