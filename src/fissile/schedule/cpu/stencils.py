"""The tiles of a chain of stencils, and how many steps of a loop of them a tile takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from fissile.analysis.accesses import source_of
from fissile.analysis.bounds.footprints import Span
from fissile.analysis.bounds.inference import Stages, hull, spatial_rank, stages_of
from fissile.analysis.extents import short_extent
from fissile.diagnostics.units import several
from fissile.ir.array import Generate, StencilChain, Timesteps
from fissile.ir.array.node import Node
from fissile.ir.errors import CompilerError
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling, evenly, product
from fissile.ir.types import F64, I64
from fissile.schedule.base import Schedule
from fissile.schedule.cpu.grain_size import task_count
from fissile.schedule.cpu.memory import CACHE_LINE
from fissile.schedule.cpu.target import CpuRunTime, CpuSetting

#: The most bytes in a row of a tile, and in a whole tile of one axis.
_ROW_BYTES, _LINE_BYTES = 16384, 16384
#: The most steps of a loop in one pass.
_MOST_STEPS = 64
#: A tile is at least this many halos high, and this many if that leaves enough tiles.
_FEWEST_HALOS, _ENOUGH_HALOS = 2, 16
#: Each task computes its halo again, so a thread gets few of them.
_TASKS_FOR_EACH_THREAD = 6


@dataclass(frozen=True)
class StencilTiles(Schedule):
    stages: Stages
    #: The stages that give the results.
    finals: frozenset[Node]
    #: Whether it is a loop, of which a tile takes several steps.
    in_time: bool
    cache_bytes: int

    @property
    def kept(self) -> list[Generate]:
        """The stages that have a window in each task's memory."""
        return [stage for stage in self.stages.order if self.in_time or stage not in self.finals]

    def __str__(self) -> str:
        stages = several(len(self.stages.order), "stage")
        return f"{stages} tiled together{', several steps at a time' * self.in_time}"


def schedule_stencils(setting: CpuSetting, op: StencilChain | Timesteps) -> StencilTiles:
    if (stages := stages_of(op.body)) is None:
        raise CompilerError("schedule: a pass has broken a chain of stencils")
    finals = frozenset(map(source_of, op.body.results))
    return StencilTiles(stages, finals, isinstance(op, Timesteps), setting.target.cache_bytes)


class TileSizes:
    """The size of a tile, the steps that it takes, and the memory that its windows need."""

    def __init__(
        self, rt: CpuRunTime, schedule: StencilTiles, most: Value, step_time: Value
    ) -> None:
        """A pass takes at most `most` steps, of `step_time` each."""
        stages, finals = schedule.stages, schedule.finals
        self.rt, self.stages, self.cache_bytes = rt, stages, schedule.cache_bytes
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
            return reduce(Value.max, rt.values(own))

        self.extents = [longest(a, need is not None) for a, need in enumerate(self.needs)]
        #: For each array with a window: the bytes before its own for each point, and its items.
        self.places: dict[Node, tuple[int, int]] = {}
        self.point_bytes = 0
        for stage in schedule.kept:
            fields = math.prod(short_extent(e) or 0 for e in stage.element.extents[rank:])
            for result in stage.results:
                self.places[result] = self.point_bytes, fields
                depth = stages.depths[stage] if self.slides else 1
                self.point_bytes += depth * fields * result.dtype.itemsize
        sizes = [result.dtype.itemsize for stage in stages.order for result in stage.results]
        #: A window's rows start at multiples of this many items.
        self.quantum = CACHE_LINE // min(sizes)

        self.sizes, self.steps = list(self.extents), most
        self._choose(max(sizes), step_time)
        self.grid = list(map(ceiling, self.extents, self.sizes))
        held = [size + self.halo(axis) for axis, size in enumerate(self.sizes)]
        # An odd number of cache lines, so that neighbouring rows use different sets.
        held[-1] = (held[-1] + 2 * self.quantum) & -self.quantum | self.quantum
        self.held = held[self.slides :]
        self.points = product(rt.k, self.held)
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
        rt, k, sizes, most = self.rt, self.rt.k, self.sizes, self.steps
        if self.needs[-1] is not None:
            widest = (_ROW_BYTES if self.slides else _LINE_BYTES) // itemsize
            sizes[-1] = evenly(sizes[-1], widest, 64)
            if growth := self._width(self.growth, -1):
                self._limit(k.const(widest // (8 * growth)))
        plane = product(k, sizes[1 + (self.rank > 2) :] if self.slides else sizes)
        room = (self.cache_bytes // 2) // (plane * self.point_bytes).max(1)
        cuts_planes = self.rank > 2 and self.needs[1] is not None
        if self.rank <= 2:
            self._limit(room)
        elif cuts_planes:
            rows = (room // (3 * max(1, self._width(self.growth, 1)))).to(F64)
            self._limit(k.op("sqrt", rows).to(I64).max(room // sizes[1].max(1)))
        else:
            self._limit(room // sizes[1].max(1))
        if self.slides and (growth := self._width(self.growth, 0)):
            self._limit(sizes[0] // (rt.threads() * (_FEWEST_HALOS * growth)))
        self._limit(k.const(_MOST_STEPS))
        self.steps = evenly(most, self.steps)
        if cuts_planes:
            rows = (room // self.steps - self.halo(1)).max(_FEWEST_HALOS * self.halo(1))
            sizes[1] = evenly(sizes[1], rows.max(1))
        if self.slides:
            others = product(k, list(map(ceiling, self.extents[1:], sizes[1:]))).max(1)
            each = sizes[0] * others // (rt.threads() * (_ENOUGH_HALOS * self.halo(0)).max(1))
            wanted = rt.threads() * each.min(_TASKS_FOR_EACH_THREAD).max(1)
            wanted = wanted.min(task_count(rt, step_time * self.steps))
            bands = ceiling(wanted, others).min(sizes[0] // self.halo(0).max(1)).max(1)
            sizes[0] = ceiling(sizes[0], bands)
