"""Emits `Loops`: visits every index of an element function."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

from fissile.ir.array import Lambda, Op
from fissile.ir.kernel.builder import Value
from fissile.lower import buffers
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.tasks import each_row, shares
from fissile.lower.cpu.vector_loop import Alignment, Step, Sweep
from fissile.lower.state import Buffer, at_index
from fissile.schedule.base import Level, Schedule
from fissile.schedule.cpu.grain_size import TaskRange
from fissile.schedule.cpu.loops import Loops, loops_for, peeled_border

#: Gets the element's results, its indices but the last, and the step along the last.
Use = Callable[[list[Value], list[Value], Step], None]
Align = Callable[[list[Value], int], Alignment]
Range = tuple[Value, Value]


class Traversal:
    def __init__(self, lw: Lowering, loops: Loops) -> None:
        self.lw, self.loops, self.element = lw, loops, loops.element
        self.extents = lw.values(loops.element.extents)
        #: The extents of the axes that tasks cut.
        self.space = self.extents[: loops.parallel_axes]

    @classmethod
    def of(cls, lw: Lowering, element: Lambda) -> "Traversal":
        """For a plain loop within an algorithm, such as one that fills a tile."""
        return cls(lw, loops_for(lw.setting, element))

    def tasks(self, op: Op, schedule: Schedule) -> AbstractContextManager[TaskRange]:
        return shares(self.lw, op, schedule, self.space, self.loops.multiple)

    def run(self, share: TaskRange, use: Use, align: Align | None = None) -> None:
        """Visits one task's `share`."""
        with self.rows(share) as (outer, span):
            self.along(outer, span, use, align)

    @contextmanager
    def rows(self, share: TaskRange) -> Iterator[tuple[list[Value], Range]]:
        """Binds all indices but the last, for each row of `share`. Gives them, and its range."""
        lw, zero = self.lw, self.lw.k.const(0)
        ranges = [(share.start, share.stop), *[(zero, e) for e in self.extents[len(self.space) :]]]
        with each_row(lw, share, self.space[:-1]) as outer:
            with lw.scope(zip(self.element.ids[1:], outer)), self.box(outer, ranges) as indices:
                yield indices, ranges[-1]

    @contextmanager
    def box(self, outer: list[Value], ranges: Sequence[Range]) -> Iterator[list[Value]]:
        """Loops over all `ranges` but the last. The indices before them are bound to `outer`."""
        lw, element, outer = self.lw, self.element, list(outer)
        with ExitStack() as loops:
            for start, stop in ranges[:-1]:
                lw.evaluate(element.roots)
                outer.append(loops.enter_context(lw.k.range(start, stop)))
                loops.enter_context(lw.scope([(element.ids[len(outer)], outer[-1])]))
            lw.evaluate(element.roots)
            yield outer

    def along(self, outer: list[Value], span: Range, use: Use, align: Align | None = None) -> None:
        """Visits `span` of the last axis."""
        lw, width = self.lw, self.loops.lanes
        if width:
            element, span = self._border(outer, span, use)
            with lw.k.when(span[0] < span[1]), lw.scope():
                prefetches = lw.level is not Level.HOST
                sweep = Sweep(lw, element, width, self.loops.masked_lanes, prefetches)
                alignment = align(outer, width) if align else None
                sweep.run(*span, lambda values, step: use(values, outer, step), alignment)
            return
        with lw.k.range(*span) as index, at_index(lw, self.element, index) as values:
            use(values, outer, Step(index, index, False))

    def fill(self, ranges: Sequence[Range], panels: Sequence[Buffer]) -> None:
        """Stores each result over `ranges` in its panel, which takes the element's own indices."""
        lw = self.lw

        def keep(values: list[Value], outer: list[Value], step: Step) -> None:
            for panel, value in zip(panels, values, strict=True):
                lw.k.store(*buffers.address(lw, panel, [*outer, step.position]), value)

        with self.box([], ranges) as outer:
            self.along(outer, ranges[-1], keep)

    def _border(self, outer: list[Value], span: Range, use: Use) -> tuple[Lambda, Range]:
        """Visits a border that is peeled off. Gives what is left to visit."""
        lw, k, element, (start, stop) = self.lw, self.lw.k, self.element, span
        if (inner := peeled_border(lw.setting, self.loops)) is None:
            return element, span
        lw.evaluate(element.roots)
        first, last, holds = lw.values((inner.start, inner.stop, inner.holds))
        first = first.max(start).min(stop)
        last = k.select(holds, last, 0).min(stop).max(first)
        with k.range(start, stop - (last - first)) as number:
            index = k.select(number < first, number, number + (last - first))
            with at_index(lw, element, index) as values:
                use(values, outer, Step(index, index, False))
        return inner.element, (first, last)
