"""The size of a tile of stencils, and where its task keeps the part of each stage that it needs."""

from collections.abc import Container, Sequence
from functools import reduce
from math import prod

from fissile.analysis.bounds.footprints import Span
from fissile.analysis.bounds.inference import Stages, hull, spatial_rank
from fissile.analysis.extents import short_extent
from fissile.ir.array import Generate
from fissile.ir.array.node import Node
from fissile.ir.kernel.builder import Value
from fissile.ir.types import F64, I64
from fissile.lower import buffers
from fissile.lower.cpu.grain_size import ceiling, evenly, task_count, threads
from fissile.lower.cpu.state import Buffer, Lowering
from fissile.lower.cpu.traversal import Range

#: The most bytes in a row of a tile, and in a whole tile of one axis.
_ROW_BYTES, _LINE_BYTES = 16384, 16384
_MOST_STEPS = 64
#: A tile is at least this many halos high, and this many if that leaves enough tiles.
_FEWEST_HALOS, _ENOUGH_HALOS = 2, 16
_TASKS_FOR_EACH_THREAD = 6


class TileStorage:
    def __init__(
        self,
        lw: Lowering,
        stages: Stages,
        kept: list[Generate],
        finals: Container[Node],
        most: Value,
        step_time: Value,
    ) -> None:
        """`kept` have windows. A pass takes at most `most` steps, of `step_time` each."""
        self.lw, self.stages = lw, stages
        self.rank = rank = spatial_rank(stages.order)
        self.slides = rank > 1
        #: On each axis: what all stages need of one step, and what each step adds; or None.
        self.needs = list(hull([*stages.needs.values()]))[:rank]
        self.growth = list(stages.growth)[:rank]
        for axis in range(1, rank):
            short = any(short_extent(stage.element.extents[axis]) for stage in stages.order)
            if short or 1 < axis < rank - 1 or self.growth[axis] is None:
                self.needs[axis] = None

        def longest(axis: int, cut: bool) -> Value:
            own = [s.element.extents[axis] for s in stages.order if s in finals or not cut]
            return reduce(Value.max, lw.values(own))

        self.extents = [longest(a, need is not None) for a, need in enumerate(self.needs)]
        #: For each array with a window: the bytes before its own for each point, and its items.
        self.places: dict[Node, tuple[int, int]] = {}
        self.point_bytes = 0
        for stage in kept:
            fields = prod(short_extent(e) or 0 for e in stage.element.extents[rank:])
            for result in stage.results:
                self.places[result] = self.point_bytes, fields
                depth = stages.depths[stage] if self.slides else 1
                self.point_bytes += depth * fields * result.dtype.itemsize
        sizes = [result.dtype.itemsize for stage in stages.order for result in stage.results]
        #: A window's rows start at multiples of this many items.
        self.quantum = 64 // min(sizes)

        self.sizes, self.steps = list(self.extents), most
        self._choose(max(sizes), step_time)
        self.grid = list(map(ceiling, self.extents, self.sizes))
        held = [size + self.halo(axis) for axis, size in enumerate(self.sizes)]
        # An odd number of cache lines, so that neighbouring rows use different sets.
        held[-1] = (held[-1] + 2 * self.quantum) & -self.quantum | self.quantum
        self.held = held[self.slides :]
        self.points = buffers.product(lw.k, self.held)
        self.bytes = self.points * self.point_bytes * self.steps

    def _width(self, spans: Sequence[Span | None], axis: int) -> int:
        span = spans[axis]
        return 0 if span is None or self.needs[axis] is None else span.width

    def halo(self, axis: int) -> Value:
        return self._width(self.needs, axis) + (self.steps - 1) * self._width(self.growth, axis)

    def _limit(self, steps: Value) -> None:
        self.steps = self.steps.min(steps.max(1))

    def _choose(self, itemsize: int, step_time: Value) -> None:
        """As many steps as fit in the cache, unless their halos would outweigh the tile."""
        lw, k, sizes, most = self.lw, self.lw.k, self.sizes, self.steps
        if self.needs[-1] is not None:
            widest = (_ROW_BYTES if self.slides else _LINE_BYTES) // itemsize
            sizes[-1] = evenly(sizes[-1], widest, 64)
            if growth := self._width(self.growth, -1):
                self._limit(k.const(widest // (8 * growth)))
        plane = buffers.product(k, sizes[1 + (self.rank > 2) :] if self.slides else sizes)
        room = (lw.target.cache_bytes // 2) // (plane * self.point_bytes).max(1)
        cuts_planes = self.rank > 2 and self.needs[1] is not None
        if self.rank <= 2:
            self._limit(room)
        elif cuts_planes:
            rows = (room // (3 * max(1, self._width(self.growth, 1)))).to(F64)
            self._limit(k.op("sqrt", rows).to(I64).max(room // sizes[1].max(1)))
        else:
            self._limit(room // sizes[1].max(1))
        if self.slides and (growth := self._width(self.growth, 0)):
            self._limit(sizes[0] // (threads(lw) * (_FEWEST_HALOS * growth)))
        self._limit(k.const(_MOST_STEPS))
        self.steps = evenly(most, self.steps)
        if cuts_planes:
            rows = (room // self.steps - self.halo(1)).max(_FEWEST_HALOS * self.halo(1))
            sizes[1] = evenly(sizes[1], rows.max(1))
        if self.slides:
            others = buffers.product(k, list(map(ceiling, self.extents[1:], sizes[1:]))).max(1)
            each = sizes[0] * others // (threads(lw) * (_ENOUGH_HALOS * self.halo(0)).max(1))
            wanted = threads(lw) * each.min(_TASKS_FOR_EACH_THREAD).max(1)
            wanted = wanted.min(task_count(lw, step_time * self.steps))
            bands = ceiling(wanted, others).min(sizes[0] // self.halo(0).max(1)).max(1)
            sizes[0] = ceiling(sizes[0], bands)

    def tile(self, at: Sequence[Value], memory: Value) -> "Tile":
        box = [
            (number * size, (number * size + size).min(extent))
            for number, size, extent in zip(at, self.sizes, self.extents)
        ]
        return Tile(self, box, memory)


class Tile:
    def __init__(self, layout: TileStorage, box: list[Range], memory: Value) -> None:
        self.layout, self.box, self.memory = layout, box, memory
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
        layout, k = self.layout, self.layout.lw.k
        found = []
        for axis, extent in enumerate(layout.lw.values(stage.element.extents)):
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
        layout, k = self.layout, self.layout.lw.k
        before, fields = layout.places[array]
        shape = [*layout.held, *[k.const(fields)] * (array.rank - layout.rank)]
        strides = buffers.dense(array.dtype, self.memory, self.memory, shape).strides
        view = buffers.window(array.dtype, self.memory, strides)
        shift = buffers.flat_index(view, self.corner) * -array.dtype.itemsize
        data = self.memory + (layout.points * (step * layout.point_bytes + before) + shift)
        return buffers.window(
            array.dtype, data, (layout.points * fields,) * layout.slides + strides
        )
