"""Visits every index of an element function whose items are independent."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from fissile.ir.array import Cond, Lambda, Op
from fissile.ir.builder import Value
from fissile.ir.walk import body_of
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.sweep import Alignment, Step, Sweep, at_index
from fissile.lower.cpu.vectors import interleaved, native_lanes, wants_lanes
from fissile.lower.cpu.workload import Share, each_row, shares

#: Gets the element's results, its indices but the last, and the step along the last.
Use = Callable[[list[Value], list[Value], Step], None]
Align = Callable[[list[Value], int], Alignment | None]


class Traversal:
    def __init__(self, lw: Lowering, element: Lambda) -> None:
        self.lw, self.element = lw, element
        self.extents = lw.values(element.extents)
        self.width = interleaved(lw, element) if wants_lanes(lw, element) else 0
        #: How many leading axes tasks may cut. A row that holds a loop of its own stays whole.
        self.split = len(self.extents)
        for node in body_of(element):
            if (
                isinstance(node, Op)
                and not isinstance(node, Cond)
                and node.free <= lw.bound | set(element.ids[1:])
            ):
                depth = max(k for k, id_ in enumerate(element.ids) if id_ in node.free)
                self.split = min(self.split, depth)

    @property
    def method(self) -> str:
        lanes = (
            f"{self.width} lanes along the last axis" if self.width else "lanes inside each item"
        )
        return lanes if self.split == len(self.extents) else f"one pass over each row; {lanes}"

    @contextmanager
    def tasks(self, op: Op, note: str = "") -> Iterator[Share]:
        multiple = max(1, self.width) if self.split == len(self.extents) else 1
        with shares(self.lw, op, self.method + note, self.extents[: self.split], multiple) as share:
            yield share

    def run(self, share: Share, use: Use, align: Align | None = None) -> None:
        """Visits one task's `share`."""
        lw, element = self.lw, self.element
        with (
            each_row(lw, share, self.extents[: self.split - 1]) as outer,
            lw.scope(zip(element.ids[1:], outer)),
        ):
            zero = lw.k.const(0)
            ranges = [(share.start, share.stop), *[(zero, e) for e in self.extents[self.split :]]]
            self.box(outer, ranges, use, align)

    def box(
        self,
        outer: list[Value],
        ranges: Sequence[tuple[Value, Value]],
        use: Use,
        align: Align | None = None,
    ) -> None:
        """Visits `ranges` of the last axes. The indices before them are bound to `outer`."""
        lw, element, outer = self.lw, self.element, list(outer)
        roots = element.effects + element.results
        with ExitStack() as loops:
            for start, stop in ranges[:-1]:
                lw.evaluate(roots)
                outer.append(loops.enter_context(lw.k.range(start, stop)))
                loops.enter_context(lw.scope([(element.ids[len(outer)], outer[-1])]))
            if self.width:
                sweep = Sweep(lw, element, self.width, native_lanes(lw, element))
                alignment = align(outer, self.width) if align else None
                sweep.run(*ranges[-1], lambda values, step: use(values, outer, step), alignment)
                return
            lw.evaluate(roots)
            with lw.k.range(*ranges[-1]) as index, at_index(lw, element, index) as values:
                use(values, outer, Step(index, index, False))
