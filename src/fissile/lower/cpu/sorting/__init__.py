"""`Sort`: a vectorised quicksort of integers that stand for the keys, or a counting sort.

Very short rows are sorted by ranking, and a row that is in order is copied. Threads share the rows
if there are many, and each row if there are few.
"""

from fissile.ir.array import Sort
from fissile.ir.errors import Unsupported, message_site
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling, product
from fissile.ir.types import I64
from fissile.lower import buffers
from fissile.lower.cpu.sorting.quicksort import SLACK
from fissile.lower.cpu.sorting.rows import Sorter
from fissile.lower.cpu.sorting.threads import sort_row
from fissile.lower.cpu.sorting.words import POSITION_BITS
from fissile.lower.cpu.state import Lowering
from fissile.lower.state import Buffer
from fissile.schedule.base import Level
from fissile.schedule.cpu.grain_size import task_count

_TOO_LONG = (
    f"argsort takes at most 2**{POSITION_BITS} items along its axis, not {{}}: "
    "use sort if the values are enough, or argsort the axis in parts"
)


def lower_sort(lw: Lowering, op: Sort) -> list[Buffer]:
    k, sorter, given = lw.k, Sorter(lw, op), lw.buffer(op.keys)
    rows, length = product(k, given.shape[:-1]), given.shape[-1]
    if op.positions and not sorter.counting:
        site = message_site(Unsupported, _TOO_LONG, op.line)
        lw.check(length <= 1 << POSITION_BITS, site, length)
    result = buffers.allocate(lw, I64 if op.positions else given.dtype, given.shape, SLACK)
    with k.when((rows > 0) & (length > 0)):
        keys = given if given.dense else buffers.copied(lw, given)
        if lw.level is Level.HOST:
            _on_threads(sorter, keys.data, result.data, rows, length)
        else:
            sorter.sort_rows(keys.data, result.data, rows, length)
        if keys is not given:
            lw.release(keys)
    return [result]


def _on_threads(sorter: Sorter, keys: Value, result: Value, rows: Value, length: Value) -> None:
    lw, k, schedule = sorter.lw, sorter.lw.k, sorter.schedule
    threads = lw.threads()
    with k.when(schedule.shares_each_row(rows, length, threads)), k.range(0, rows) as number:
        sort_row(sorter, *sorter.row(keys, result, number, length), length, threads)
    with k.otherwise():
        time = schedule.duration(rows, length)
        share = ceiling(rows, task_count(lw, time))
        with lw.kernel(sorter.op, schedule, ceiling(rows, share), time) as (task, _):
            first = task * share
            sorter.sort_rows(
                *sorter.row(keys, result, first, length), share.min(rows - first), length
            )
