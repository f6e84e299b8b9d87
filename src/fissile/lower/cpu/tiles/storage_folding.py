"""Storage folding: where a task keeps the part of each stage of stencils that its tile needs."""

from collections.abc import Sequence

from fissile.analysis.bounds.footprints import Span
from fissile.ir.array import Generate
from fissile.ir.array.node import Node
from fissile.ir.kernel.builder import Value
from fissile.lower import buffers
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.traversal import Range
from fissile.lower.state import Buffer
from fissile.schedule.cpu.stencils import TileSizes


class Tile:
    def __init__(self, lw: Lowering, layout: TileSizes, at: Sequence[Value], memory: Value) -> None:
        """`at` is its place in the grid."""
        self.lw, self.layout, self.memory = lw, layout, memory
        self.box = box = [
            (number * size, (number * size + size).min(extent))
            for number, size, extent in zip(at, layout.sizes, layout.extents)
        ]
        corner = [
            self._start(axis, layout.needs[axis], layout.steps - 1) for axis in range(len(box))
        ]
        corner[-1] &= -layout.quantum
        self.corner = corner[layout.slides :]
        #: The fronts at which any stage has a row to compute.
        self.fronts = box[0][0] - layout.halo(0), box[0][1]

    def _spans(self, axis: int, need: Span | None) -> tuple[Span, Span] | None:
        growth = self.layout.growth[axis]
        if need is None or growth is None or self.layout.needs[axis] is None:
            return None
        return need, growth

    def _start(self, axis: int, need: Span | None, later: Value) -> Value:
        spans = self._spans(axis, need)
        return self.box[axis][0] + (0 if spans is None else later * spans[1].low + spans[0].low)

    def _ahead(self, axis: int, need: Span | None, later: Value) -> Value:
        spans = self._spans(axis, need)
        return later * 0 if spans is None else later * spans[1].high + spans[0].high

    def lead(self, stage: Generate, later: Value) -> Value:
        """How far `stage` runs ahead of the front, in a step with `later` steps after it."""
        return self._ahead(0, self.layout.stages.needs[stage][0], later)

    def ranges(self, stage: Generate, later: Value) -> list[Range]:
        """What `stage` computes on each axis. Rows that wrap lie outside the first."""
        layout, k = self.layout, self.lw.k
        found = []
        for axis, extent in enumerate(self.lw.values(stage.element.extents)):
            if axis >= layout.rank or layout.needs[axis] is None:
                found.append((k.const(0), extent))
                continue
            need = layout.stages.needs[stage][axis]
            start = self._start(axis, need, later)
            stop = self.box[axis][1] + self._ahead(axis, need, later)
            wraps = layout.stages.periodic and not axis
            found.append((start, stop) if wraps else (start.max(0), stop.min(extent)))
        return found

    def window(self, array: Node, step: Value) -> Buffer:
        """Takes the indices of the whole `array`, but on a first axis that slides, a ring's."""
        layout, k = self.layout, self.lw.k
        before, fields = layout.places[array]
        shape = [*layout.held, *[k.const(fields)] * (array.rank - layout.rank)]
        strides = buffers.dense(array.dtype, self.memory, self.memory, shape).strides
        view = buffers.window(array.dtype, self.memory, strides)
        shift = buffers.flat_index(view, self.corner) * -array.dtype.itemsize
        data = self.memory + (layout.points * (step * layout.point_bytes + before) + shift)
        return buffers.window(
            array.dtype, data, (layout.points * fields,) * layout.slides + strides
        )
