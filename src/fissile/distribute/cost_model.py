"""Decides whether a stage, a loop or a whole program gains from being split."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from fissile.analysis.dependence.steps import is_loop
from fissile.distribute.arrays import Pieced
from fissile.distribute.launching import Launcher
from fissile.distribute.members import Member
from fissile.distribute.moving import lacking
from fissile.distribute.oversize.detours import Detour, detour
from fissile.distribute.placement import Chooser, Placement, Setting
from fissile.ir.array import Cond, Filter, For, Op, Permute, While
from fissile.ir.array.node import Node, memoised
from fissile.ir.array.walk import body_of
from fissile.ir.contents import Contents
from fissile.passes.fission.effort import UNKNOWN_TRIPS
from fissile.passes.fission.host_program import HostProgram, Stage
from fissile.passes.fission.scalars import Values

#: Splitting must save this many times the overhead of a device.
_LEAST_GAIN = 2
#: An array in pieces that is smaller than this is as easily put together.
_SMALL = 1 << 16
#: In bytes a second: a guess at a copy into new memory, on the host and on a device of its own.
_HOST_COPY, _DEVICE_COPY = 5e9, 2e11


def is_in_pieces(array: Any) -> bool:
    apart = isinstance(array, Pieced) and len(array.parts) > 1
    return apart and array.nbytes >= _SMALL


@memoised
def _has_scalar_steps(op: Node) -> bool:
    """Whether `op` is a loop that has nothing to split: the host would take it item by item."""
    if not isinstance(op, For | While):
        return False
    return all(isinstance(node, For | While) for node in body_of(op.body) if is_loop(node))


class Verdict(NamedTuple):
    """On an operation. With neither a layout nor a detour, it runs whole."""

    work: float
    layout: Placement | None
    detour: Detour | None


class CostModel:
    def __init__(
        self, launcher: Launcher, outline: HostProgram, probing: bool, tight: bool
    ) -> None:
        """If `tight`, the program has run out of memory in one piece."""
        self.outline, self.tight, self._probing = outline, tight, probing
        self.places, self.memory, self.forced = launcher.places, launcher.memory, launcher.forced
        self.is_limited, self.on_host = launcher.is_limited, launcher.on_host

    def work(self, stage: Stage, values: Values) -> float:
        """Of one run, or of one step of a loop. It guesses at extents that are not known yet."""
        if stage.is_control:
            return sum(self.work(inner, values) for inner in self._plain(stage))
        if stage.effort is None:
            return 0
        known = [values[array].shape for array in stage.arrays if array in values]
        largest = max(map(math.prod, known), default=0)
        return stage.effort.of(lambda extent: self.guess(extent, values), largest)

    def guess(self, extent: Node, values: Values) -> float:
        try:
            return float(max(0, values[extent]))
        except KeyError:
            arrays = [each for each in values.values() if isinstance(each, Contents)]
            return max([UNKNOWN_TRIPS, *[max(array.shape) for array in arrays]])

    def _plain(self, outer: Stage | None) -> list[Stage]:
        return [stage for stage in self.outline.stages(outer) if not stage.is_control]

    def setting(self, stage: Stage, work: float, tight: bool = False) -> Setting:
        paces = self.memory.paces(stage)
        weights = paces.shares(self.places, self._probing)
        fastest = max(weights, key=weights.__getitem__)
        seconds = work * paces.of(fastest) * weights[fastest]
        return Setting(self.places, weights, seconds, self.forced and self.forced.ways, tight)

    def gains(self, stage: Stage, work: float) -> bool:
        if self.forced:
            return True
        weights = self.setting(stage, work).weights
        least = _LEAST_GAIN * max(place.overhead for place in weights)
        return len(weights) > 1 and self._saved(stage, work) > least

    def _size(self, arrays: Iterable[Node], values: Values) -> float:
        return sum(
            array.dtype.itemsize * math.prod([self.guess(e, values) for e in array.shape])
            for array in arrays
            if array.rank
        )

    def overflows(self, stage: Stage, values: Values) -> bool:
        """Whether `stage` is too large for one of the devices."""
        if not self.is_limited:
            return False
        made, read = self._size(stage.results, values), self._size(stage.arrays, values)
        return any(made + read * (not place.is_host) > place.limit for place in self.places)

    def is_worth_splitting(self, values: Values) -> bool:
        """As `is_worth_walking` for the program, from memory if nothing has changed."""
        basis = [self.outline, self.places, self._probing, self.tight, self.memory.revision]
        for node in self.outline.program.inputs:
            value = values[node]
            basis.append((value.shape, is_in_pieces(value)) if node.rank else value)
        last, verdict = self.memory.verdicts.get(None, (None, False))
        if basis != last:
            verdict = self.is_worth_walking(None, values)
            self.memory.verdicts[None] = basis, verdict
        return bool(verdict)

    def is_worth_walking(self, outer: Stage | None, values: Values) -> bool:
        """Whether anything in the program, or in the loop or branch `outer`, should be split."""
        if outer and _has_scalar_steps(outer.node):
            return False
        arrays = self.outline.program.inputs if outer is None else outer.arrays
        pieced = any(is_in_pieces(values[array]) for array in arrays if array.rank)
        # The host reads single items where they lie.
        if outer and ((pieced and isinstance(outer.node, Cond)) or self.overflows(outer, values)):
            return True
        for stage in self._walked(outer):
            is_needed = pieced or self.tight or self.forced or self.overflows(stage, values)
            if is_needed and not stage.is_control and stage.splits:
                return True
        if outer and not self.forced:
            return self._net_saving(outer, values) > 0
        return any(self._saving(stage, values) > 0 for stage in self._inside(outer))

    def _inside(self, outer: Stage | None) -> Iterator[Stage]:
        """The stages that stand directly in the program, or in the loop or branch `outer`."""
        for function in outer.node.lambdas if outer and isinstance(outer.node, Op) else [None]:
            yield from self.outline.block(function, outer).stages.values()

    def _walked(self, outer: Stage | None) -> Iterator[Stage]:
        for stage in self._inside(outer):
            yield stage
            if stage.is_control and not _has_scalar_steps(stage.node):
                yield from self._walked(stage)

    def _saving(self, stage: Stage, values: Values) -> float:
        """The seconds that splitting `stage` would save, if it is worth splitting."""
        work, steps = self.work(stage, values), self._steps(stage, values)
        if not stage.is_control:
            return self._saved(stage, work) if self.gains(stage, work) and stage.splits else 0
        if self._gains_in_rounds(stage, values):
            return self._saved(stage, work * steps)
        if _has_scalar_steps(stage.node):
            return 0
        return steps * max(0, self._net_saving(stage, values))

    def _saved(self, stage: Stage, work: float) -> float:
        _, weights, seconds, *_ = self.setting(stage, work)
        # A slow device gains little, but is given its trial where that costs little too.
        return seconds * max(1 / max(weights.values()) - 1, 0.1)

    def _net_saving(self, outer: Stage, values: Values) -> float:
        """Of one step that the host takes. It pays for each stage, and cannot update in place."""
        stages = [stage for stage in self._inside(outer) if isinstance(stage.node, Op)]
        updated = [x for stage in stages if isinstance(stage.node, Permute) for x in stage.results]
        copying = self._size(updated, values) / (_HOST_COPY if self.on_host else _DEVICE_COPY)
        # A guess at an extent that changes with the step is far too high as a rule.
        known = [x for x in stages if x.is_control or not (x.effort and x.effort.varies(values))]
        overhead = len(stages) * min(place.overhead for place in self.places)
        return sum([self._saving(stage, values) for stage in known]) - overhead - copying

    def _steps(self, stage: Stage, values: Values) -> float:
        if isinstance(stage.node, For):
            return self.guess(stage.node.body.extents[0], values)
        return UNKNOWN_TRIPS if isinstance(stage.node, While) else 1

    def is_worth_stepping(self, stage: Stage, values: Values) -> bool:
        """Whether the host should take the steps of a loop or a branch."""
        return self.is_worth_walking(stage, values) or self._gains_in_rounds(stage, values)

    def _gains_in_rounds(self, stage: Stage, values: Values) -> bool:
        if not isinstance(stage.node, For):
            return False
        work = self.work(stage, values) * self._steps(stage, values)
        return self.gains(stage, work) and stage.ghosted is not None

    def verdict(self, stage: Stage, values: Values) -> Verdict:
        """From memory if nothing has changed."""
        revision = self.memory.paces(stage).revision
        basis = self._data(stage, values), self.places, self._probing, revision
        verdict: Verdict
        last, verdict = self.memory.verdicts.get(stage, (None, None))
        if basis != last or (verdict.layout and stage.is_ragged):
            work, way = self.work(stage, values), None
            layout = self.layout(stage, values, work, tight=False)
            if self.overflows(stage, values) and stage.splits:
                way = detour(stage, values, layout, self.places)
            verdict = Verdict(work, layout, way)
            self.memory.verdicts[stage] = basis, verdict
        return verdict

    def layout(self, stage: Stage, values: Values, work: float, tight: bool) -> Placement | None:
        """None if `stage` should run whole."""
        arrays = [values[array] for array in stage.arrays]
        needed = tight or any(map(is_in_pieces, arrays)) or self.overflows(stage, values)
        if not (work and (needed or self.gains(stage, work)) and stage.splits):
            return None
        made = 0 if isinstance(stage.node, Filter) else self._size(stage.results, values)
        if not self.places[0].can_keep(made):
            return None  # a device will say so at once
        setting = self.setting(stage, work, tight)
        brief = int(math.log2(1e-9 + setting.seconds))
        data = self._data(stage, values), tight
        timing = setting._replace(seconds=brief)
        last_data, last_timing, layout = self.memory.layouts.get(stage, (None, None, None))
        if (last_data, last_timing) != (data, timing) or stage.is_ragged:
            splits = [layout.split] if layout and last_data == data else stage.splits
            layout = Chooser(stage, values, setting).best(splits)
            self.memory.layouts[stage] = data, timing, layout
        return layout if layout and (layout.shares[1:] or tight) else None

    def _data(self, stage: Stage, values: Values) -> list[Any]:
        """All that a layout takes from `values`, unless the stage is ragged."""
        data = [values[node] for node in stage.counts]
        for array in stage.arrays:
            data.append(self._outline_of(values[array]))
        return data

    def _outline_of(self, array: Contents) -> Any:
        if self.on_host and type(array) is Contents:
            return array.shape
        holders = [place.holds(array) for place in self.places]
        if not isinstance(array, Pieced):
            return array.shape, holders
        return array.shape, array.axis, [(p.stop, self._outline_of(p.data)) for p in array.parts]

    def home(self, stages: Sequence[Stage], work: float, arrays: Sequence[Contents]) -> Member:
        """Where what runs whole would be done first."""
        paces = self.memory.paces(stages[0]) if stages else None
        size = sum(array.nbytes for array in arrays)

        def cost(place: Member) -> tuple[bool, float]:
            missing = sum(lacking(array, 0, 0, array.shape[0], place) for array in arrays)
            pace = paces.of(place) if paces else place.pace
            launching = 0 if place.is_host else place.overhead
            misfits = size > place.limit and not place.is_host
            return misfits, launching + missing / place.bandwidth + max(work, 1) * pace

        return min(self.places, key=cost)
