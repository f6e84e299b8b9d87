"""Folds whose lengths differ from item to item, such as segments, balanced however skewed they are.

Short folds are dealt out a few at a time. A long one is only noted; afterwards all the threads run
it together.
"""

from fissile.ir.array import Generate
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling
from fissile.ir.types import I64
from fissile.lower import buffers
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.vector_loop import Step
from fissile.lower.cpu.writer import Writer
from fissile.lower.state import at_index
from fissile.schedule.cpu.folds import Segments


def lower_segments(lw: Lowering, op: Generate, schedule: Segments, writer: Writer) -> None:
    k, element, fold = lw.k, schedule.element, schedule.fold
    count, time = lw.value(element.extents[0]), schedule.time(lw, lw.estimate(op))
    length = element.replace(results=fold.element.extents)
    each = schedule.share(lw, count, time)
    noted = buffers.allocate(lw, I64, [count + 1])  # pages that are never written take no memory
    k.store(noted.data, 0, 0)

    def run(index: Value) -> None:
        with at_index(lw, element, index) as values:
            writer.write(values, [], Step(index, index, False))

    def run_or_note(index: Value, steps: Value) -> None:
        with k.when(steps >= schedule.long, expected=False):
            k.store(noted.data, k.atomic("add", I64, noted.data, 1) + 1, index)
        with k.otherwise():
            run(index)

    with lw.kernel(op, schedule, ceiling(count, each), time) as (task, _):
        with k.range(task * each, (task * each + each).min(count)) as index:
            with at_index(lw, length, index) as [steps]:
                if schedule.few is not None:
                    with k.when(steps <= schedule.few, expected=True):
                        with lw.folding(fold, k.const(0), steps, short=True):
                            run(index)
                    with k.otherwise():
                        run_or_note(index, steps)
                else:
                    run_or_note(index, steps)
    with k.range(0, k.load(I64, noted.data)) as number:
        run(k.load(I64, noted.data, number + 1))
    lw.release(noted)
