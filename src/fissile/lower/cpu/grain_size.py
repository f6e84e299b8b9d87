"""Estimates how long a kernel takes, and cuts it into tasks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from fissile.analysis.cost import work_by_nest
from fissile.analysis.loop_nests import Loop, nests_within
from fissile.ir.array import For, Op, Sort, While
from fissile.ir.array.walk import body_of
from fissile.ir.kernel.builder import Builder, Operand, Value
from fissile.ir.types import F64, I64
from fissile.lower.buffers import product
from fissile.lower.cpu.state import UNBOUNDED as UNBOUNDED
from fissile.lower.cpu.state import Level, Lowering
from fissile.lower.extents import ceiling as ceiling
from fissile.lower.extents import unravel as unravel

#: Nanoseconds for each unit of `cost.work`, for one item of a vector.
_UNIT = 0.035
#: Nanoseconds for each key of a sort.
SORTED_KEY = 5
#: Guesses for the steps of a loop that are not known before the kernel starts.
_STEPS_OF_FOLD, _STEPS_OF_LOOP = 32, 256
#: Nanoseconds. A task is long enough to hide its dealing, and short enough to hear Ctrl-C.
SHORTEST_TASK, _LONGEST_TASK = 4_000, 2_000_000
#: Enough to even out tasks of unequal length, and threads that are held up.
_TASKS_FOR_EACH_THREAD = 24


def evenly(total: Value, most: Operand, multiple: int = 1) -> Value:
    """The size of equal parts of `total`: at most `most`, before rounding up to `multiple`."""
    return ceiling(ceiling(total, ceiling(total, most)), multiple) * multiple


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


def estimate(lw: Lowering, op: Op, slowdown: float = 1) -> Value:
    """Nanoseconds for all of `op` on one thread."""
    k, body = lw.k, body_of(op.lambdas[0])
    costs = work_by_nest(op, body)
    for sort in [node for node in body if isinstance(node, Sort)]:
        keys = [Loop(-1, extent, False) for extent in sort.keys.shape]
        costs[(*nests_within(op).of(sort), *keys)] += round(SORTED_KEY / _UNIT)
    total = k.const(0, F64)
    for nest, cost in costs.items():
        time = k.const(cost * _UNIT * slowdown, F64)
        for level in nest if cost else ():
            if level.extent is not None and lw.knows(level.extent):
                time = time * lw.value(level.extent).to(F64)
            else:
                time = time * (_STEPS_OF_FOLD if level.parallel else _STEPS_OF_LOOP)
        total = total + time
    if lw.level is Level.HOST and any(isinstance(node, While | For | Sort) for node in body):
        k.do("fs_work", lw.call, UNBOUNDED)
    return k.op("convert", total.min(2.0**60), dtype=I64)


def threads(lw: Lowering) -> Value:
    return lw.k.call("fs_threads", I64, lw.call)


def task_count(lw: Lowering, time: Value) -> Value:
    """How many tasks to aim for. It depends on the threads, so no rounding may depend on it."""
    most = threads(lw) * _TASKS_FOR_EACH_THREAD
    return (time // SHORTEST_TASK).min(most.max(time // _LONGEST_TASK)).max(1)


class TaskRange(NamedTuple):
    """Rows `first` to `last` of the leading axes taken as one, and a range of the next axis."""

    first: Value
    last: Value
    start: Value
    stop: Value


class Cut(NamedTuple):
    """A space of `rows` by `length`, in tasks of `height` by `piece`, in row-major order."""

    rows: Value
    length: Value
    height: Value
    piece: Value

    @property
    def pieces(self) -> Value:
        return ceiling(self.length, self.piece)

    @property
    def count(self) -> Value:  # type: ignore[override]
        return ceiling(self.rows, self.height) * self.pieces

    def share(self, task: Value) -> TaskRange:
        band = task.builder.const(0) if self.rows.constant == 1 else task // self.pieces
        first, start = band * self.height, (task - band * self.pieces) * self.piece
        last, stop = (first + self.height).min(self.rows), (start + self.piece).min(self.length)
        return TaskRange(first, last, start, stop)


def cut(extents: Sequence[Value], wanted: Value, multiple: int) -> Cut:
    """About `wanted` tasks, which cut the last axis only at multiples of `multiple`."""
    rows, length = product(wanted.builder, extents[:-1]), extents[-1]
    height = rows if rows.constant == 1 else ceiling(rows, wanted)
    pieces = wanted if rows.constant == 1 else ceiling(wanted, rows)
    return Cut(rows, length, height, (ceiling(length, pieces) + (multiple - 1)) & -multiple)


def everything(extents: Sequence[Value]) -> TaskRange:
    k = extents[0].builder
    return TaskRange(k.const(0), product(k, extents[:-1]), k.const(0), extents[-1])


@contextmanager
def shares(
    lw: Lowering, op: Op, method: str, extents: Sequence[Value], multiple: int
) -> Iterator[TaskRange]:
    """A kernel over the space `extents`. Inside a kernel, there is one share of everything."""
    if lw.level is not Level.HOST:
        yield everything(extents)
        return
    time = estimate(lw, op)
    tasks = cut(extents, task_count(lw, time), multiple)
    with lw.kernel(op, method, tasks.count, time) as (task, _):
        yield tasks.share(task)


@contextmanager
def units(
    lw: Lowering, op: Op, method: str, extents: Sequence[Value], time: Value
) -> Iterator[tuple[list[Value], Value, Value]]:
    """A kernel over a grid of blocks. Gives each one's indices, its number, and the worker."""
    count = product(lw.k, extents)
    each = ceiling(count, task_count(lw, time))
    with lw.kernel(op, method, ceiling(count, each), time) as (task, worker):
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
