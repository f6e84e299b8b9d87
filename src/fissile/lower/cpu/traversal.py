"""Visits every index of an element function."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from fissile.analysis.extents import short_extent
from fissile.analysis.loop_nests import per_item
from fissile.ir.array import Cond, Fold, Lambda, Op
from fissile.ir.array.walk import body_of
from fissile.ir.kernel.builder import Value
from fissile.lower import buffers
from fissile.lower.cpu.grain_size import TaskRange, each_row, shares
from fissile.lower.cpu.partitioning import interior
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.vector_loop import Alignment, Step, Sweep, at_index
from fissile.lower.cpu.vectors import interleaved, native_lanes, wants_lanes
from fissile.lower.state import Buffer

#: Gets the element's results, its indices but the last, and the step along the last.
Use = Callable[[list[Value], list[Value], Step], None]
Align = Callable[[list[Value], int], Alignment]
Range = tuple[Value, Value]


class Traversal:
    def __init__(self, lw: Lowering, element: Lambda, in_order: bool = True) -> None:
        """Unless `in_order`, the items of a thin border are visited first, and without lanes."""
        self.lw, self.element, self.in_order = lw, element, in_order
        self.extents = lw.values(element.extents)
        #: The lanes of a whole step, and of a masked one. With 0, each step is one item.
        self.width = interleaved(lw, element) if wants_lanes(lw, element) else 0
        self.narrow = min(self.width, native_lanes(lw, element))
        #: How many leading axes tasks may cut. A row that holds a loop of its own stays whole.
        self.split = len(self.extents)
        if self.split > 1 and short_extent(element.extents[-1]):
            self.split -= 1
        known = lw.bound | set(element.ids[1:])
        for node in body_of(element):
            if isinstance(node, Op) and not isinstance(node, Cond) and node.free <= known:
                depth = max(k for k, id_ in enumerate(element.ids) if id_ in node.free)
                self.split = min(self.split, depth)

    @property
    def whole_rows(self) -> bool:
        return self.split < len(self.extents)

    @property
    def multiple(self) -> int:
        """Tasks should cut axis `split - 1` at multiples of this."""
        return 1 if self.whole_rows else max(1, self.width)

    @property
    def method(self) -> str:
        lanes = f"{self.width} lanes along the last axis" if self.width else "lanes in each item"
        return f"one pass over each row, {lanes}" if self.whole_rows else lanes

    @contextmanager
    def tasks(self, op: Op, note: str = "") -> Iterator[TaskRange]:
        extents = self.extents[: self.split]
        with shares(self.lw, op, self.method + note, extents, self.multiple) as share:
            yield share

    def run(self, share: TaskRange, use: Use, align: Align | None = None) -> None:
        """Visits one task's `share`."""
        with self.rows(share) as (outer, span):
            self.along(outer, span, use, align)

    @contextmanager
    def rows(self, share: TaskRange) -> Iterator[tuple[list[Value], Range]]:
        """Binds all indices but the last, for each row of `share`. Gives them, and its range."""
        lw, zero = self.lw, self.lw.k.const(0)
        ranges = [(share.start, share.stop), *[(zero, e) for e in self.extents[self.split :]]]
        with each_row(lw, share, self.extents[: self.split - 1]) as outer:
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
        lw = self.lw
        if self.width:
            element, span = (
                (self.element, span) if self.in_order else self._border(outer, span, use)
            )
            with lw.k.when(span[0] < span[1]), lw.scope():
                sweep = Sweep(lw, element, self.width, self.narrow)
                alignment = align(outer, self.width) if align else None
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
        """Visits a thin border, where vectors would be gathered for an item or two.

        Gives what is left to visit."""
        lw, k, element, (start, stop) = self.lw, self.lw.k, self.element, span
        lw.evaluate(element.roots)
        inner = interior(lw, element)
        if not inner.thin or any(isinstance(node, Fold) for node in per_item(element)):
            return element, span
        first, last, holds = lw.values((inner.start, inner.stop, inner.holds))
        first = first.max(start).min(stop)
        last = k.select(holds, last, 0).min(stop).max(first)
        with k.range(start, stop - (last - first)) as number:
            index = k.select(number < first, number, number + (last - first))
            with at_index(lw, element, index) as values:
                use(values, outer, Step(index, index, False))
        return inner.element, (first, last)
