"""Folds whose lengths differ from item to item, such as segments, balanced however skewed they are.

Short folds are dealt out a few at a time. A long one is only noted; afterwards all the threads run
it together.
"""

from fissile.analysis.accesses import reads_in
from fissile.ir.array import Fold, Generate, Lambda
from fissile.ir.array.walk import body_of
from fissile.ir.kernel.builder import Value
from fissile.ir.types import I64
from fissile.lower import buffers
from fissile.lower.cpu.fold import gathers
from fissile.lower.cpu.grain_size import ceiling, estimate, task_count
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.vector_loop import Step, at_index
from fissile.lower.cpu.vectors import wants_lanes
from fissile.lower.cpu.writer import Writer

#: Steps in a fold that is worth a launch of its own, and folds in a task.
_LONG, _MOST_FOLDS = 1 << 15, 1024
#: Steps in a fold that needs no pairwise blocks.
_FEW = 48
#: Nanoseconds for each item of an array that the folds go through.
_ITEMS_EACH_NANOSECOND = 2


def is_uneven(lw: Lowering, element: Lambda, fold: Fold) -> bool:
    return (
        len(element.params) == 1
        and element.ids[-1] in fold.element.extents[0].free
        and not wants_lanes(lw, element)
    )


def _time(lw: Lowering, op: Generate, fold: Fold) -> Value:
    """The lengths are not known yet, but segments cover the arrays that they read."""
    time = estimate(lw, op)
    for read in reads_in(body_of(fold.element)):
        if lw.knows(read.array) and all(map(lw.knows, read.array.shape)):
            size = buffers.product(lw.k, lw.values(read.array.shape))
            time = time.max(size // _ITEMS_EACH_NANOSECOND)
    return time


def lower_uneven(lw: Lowering, op: Generate, element: Lambda, fold: Fold, writer: Writer) -> None:
    k, count, time = lw.k, lw.value(element.extents[0]), _time(lw, op, fold)
    length = Lambda(element.token, element.params, element.effects, fold.element.extents)
    each = ceiling(count, task_count(lw, time)).min(_MOST_FOLDS)
    noted = buffers.allocate(lw, I64, [count + 1])  # pages that are never written take no memory
    k.store(noted.data, 0, 0)

    def run(index: Value) -> None:
        with at_index(lw, element, index) as values:
            writer.write(values, [], Step(index, index, False))

    def run_or_note(index: Value, steps: Value) -> None:
        with k.when(steps >= _LONG, expected=False):
            k.store(noted.data, k.atomic("add", I64, noted.data, 1) + 1, index)
        with k.otherwise():
            run(index)

    method = "short folds on one thread each, lanes in each item"
    with lw.kernel(op, method, ceiling(count, each), time) as (task, _):
        with k.range(task * each, (task * each + each).min(count)) as index:
            with at_index(lw, length, index) as [steps]:
                if gathers(lw, fold):  # only then is a short fold lowered in its own way
                    with k.when(steps <= _FEW, expected=True):
                        with lw.folding(fold, k.const(0), steps, short=True):
                            run(index)
                    with k.otherwise():
                        run_or_note(index, steps)
                else:
                    run_or_note(index, steps)
    with k.range(0, k.load(I64, noted.data)) as number:
        run(k.load(I64, noted.data, number + 1))
    lw.release(noted)
