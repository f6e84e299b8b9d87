"""Estimates how long a kernel takes, and cuts it into tasks."""

from collections.abc import Sequence
from typing import NamedTuple

from fissile.analysis.cost import work_by_nest
from fissile.analysis.loop_nests import Loop, nests_within
from fissile.ir.array import Op, Sort
from fissile.ir.array.walk import body_of
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling, product
from fissile.ir.types import F64, I64
from fissile.schedule.cpu.target import CpuRunTime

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


def duration(rt: CpuRunTime, op: Op, slowdown: float = 1) -> Value:
    """Nanoseconds for all of `op` on one thread."""
    k, body = rt.k, body_of(op.lambdas[0])
    costs = work_by_nest(op, body)
    for sort in [node for node in body if isinstance(node, Sort)]:
        keys = [Loop(-1, extent, False) for extent in sort.keys.shape]
        costs[(*nests_within(op).of(sort), *keys)] += round(SORTED_KEY / _UNIT)
    total = k.const(0, F64)
    for nest, cost in costs.items():
        time = k.const(cost * _UNIT * slowdown, F64)
        for level in nest if cost else ():
            if level.extent is not None and rt.knows(level.extent):
                time = time * rt.value(level.extent).to(F64)
            else:
                time = time * (_STEPS_OF_FOLD if level.parallel else _STEPS_OF_LOOP)
        total = total + time
    return k.op("convert", total.min(2.0**60), dtype=I64)


def task_count(rt: CpuRunTime, time: Value) -> Value:
    """How many tasks to aim for. It depends on the threads, so no rounding may depend on it."""
    most = rt.threads() * _TASKS_FOR_EACH_THREAD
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
