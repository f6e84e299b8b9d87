"""Visits each item of an element function: in a kernel of its own, or in loops of one thread."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from fissile.ir.array import Lambda, Op
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling, product, unravel
from fissile.lower.gpu.state import GpuLowering
from fissile.lower.gpu.vector_access import Run
from fissile.lower.state import Buffer, at_index
from fissile.schedule.base import Schedule
from fissile.schedule.gpu.runs import runs_for


def run_count(lw: GpuLowering, extents: Sequence[Value], width: int) -> Value:
    """The runs in a space. None spans two rows."""
    return product(lw.k, extents[:-1]) * ceiling(extents[-1], width)


@contextmanager
def numbered_run(
    lw: GpuLowering, element: Lambda, number: Value, width: int, split: int = 0
) -> Iterator[tuple[list[Value], Run]]:
    """Binds the indices of `element` from `split` on, except the last. Gives them, and the run."""
    *leading, length = lw.values(element.extents[split:])
    *outer, position = unravel(number, [*leading, ceiling(length, width)])
    with lw.scope(zip(element.ids[1 + split : -1], outer, strict=True)):
        yield outer, Run(lw, width, position * width, length)


@contextmanager
def each_run(
    lw: GpuLowering, op: Op, how: Schedule | str, element: Lambda, width: int, counted: bool = True
) -> Iterator[tuple[list[Value], Run]]:
    """A kernel with a thread for each run of `element`."""
    count = run_count(lw, lw.values(element.extents), width)
    with lw.threads(op, how, count, counted) as number:
        with numbered_run(lw, element, number, width) as found:
            yield found


def write_plainly(
    lw: GpuLowering, op: Op, element: Lambda, outputs: Sequence[Buffer], counted: bool = True
) -> None:
    """Stores the results of `element`, in a kernel that is listed under `op`."""
    runs = runs_for(element)
    with each_run(lw, op, runs, element, runs.width, counted) as (outer, run):
        run.write(element, outer, outputs)


@contextmanager
def in_order(lw: GpuLowering, element: Lambda) -> Iterator[tuple[list[Value], list[Value]]]:
    """Loops of one thread. Gives each item's indices and results, in row-major order."""
    k, extents, indices = lw.k, lw.values(element.extents), []
    with ExitStack() as loops:
        if len(extents) > 1:  # a row's own work may be done only if the row has items
            loops.enter_context(k.when(product(k, extents) > 0))
        for id_, extent in zip(element.ids[1:-1], extents):
            indices.append(loops.enter_context(k.range(0, extent)))
            loops.enter_context(lw.scope([(id_, indices[-1])]))
            lw.evaluate(element.roots)
        with k.range(0, extents[-1]) as last:
            with at_index(lw, element, last) as values:
                yield [*indices, last], values
            lw.poll()
