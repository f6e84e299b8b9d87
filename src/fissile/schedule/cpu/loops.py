"""The plain loop nest: rows in order, and vectors along the last axis."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from fissile.analysis.cost import item_work
from fissile.analysis.extents import constant_extent, short_extent
from fissile.analysis.loop_nests import own_loops, per_item
from fissile.ir.array import Fold, Lambda
from fissile.passes.loops.partitioning import (
    Interior,
    Pieces,
    everywhere,
    interior,
    is_padded,
    split_at_tests,
)
from fissile.schedule.base import Schedule
from fissile.schedule.cpu.target import CpuSetting
from fissile.schedule.cpu.vectorisation import gathers, interleaved, native_lanes, wants_lanes

#: Beside this much work for each result, a mask costs nothing, and one copy of the code is enough.
_HEAVY = 64
#: Alignment costs a row one more step, and saves about an eighth of each.
STEPS_THAT_REPAY_ALIGNMENT = 8


@dataclass(frozen=True)
class Loops(Schedule):
    element: Lambda
    #: Of a whole step, and of a masked one. With 0, each step is one item, with lanes inside it.
    lanes: int
    masked_lanes: int
    #: How many leading axes tasks may cut.
    parallel_axes: int
    #: Whether the items of a thin border may be visited out of order, and so without lanes.
    peeled: bool = False
    #: The short axes that have become results of `element`: its last ones, or its first.
    unrolled: Literal["records", "planes"] | None = None

    @property
    def whole_rows(self) -> bool:
        return self.parallel_axes < len(self.element.params)

    @property
    def multiple(self) -> int:
        """Tasks cut the last of their axes at multiples of this."""
        return 1 if self.whole_rows else max(1, self.lanes)

    def within(self, lanes: int) -> "Loops":
        """With no more than `lanes`."""
        return replace(
            self, lanes=min(self.lanes, lanes), masked_lanes=min(self.masked_lanes, lanes)
        )

    def __str__(self) -> str:
        words = f"{self.lanes} lanes along the last axis" if self.lanes else "lanes in each item"
        words = f"one pass over each row, {words}" if self.whole_rows else words
        notes = {"records": ", across short rows", "planes": ", all planes at once", None: ""}
        return words + notes[self.unrolled]


def loops_for(setting: CpuSetting, element: Lambda, peeled: bool = False) -> Loops:
    lanes = interleaved(setting, element) if wants_lanes(setting, element) else 0
    axes = len(element.params)
    if axes > 1 and short_extent(element.extents[-1]):
        axes -= 1
    known = setting.bound.union(element.ids[1:])
    for loop in own_loops(element):
        if loop.free <= known:  # each task that had a part of its row would run it again
            axes = min(axes, max(k for k, id_ in enumerate(element.ids) if id_ in loop.free))
    return Loops(element, lanes, min(lanes, native_lanes(setting, element)), axes, peeled)


def peeled_border(setting: CpuSetting, loops: Loops) -> Interior | None:
    """What is left of a row without a thin border, where vectors would gather an item or two."""
    if not loops.peeled or any(isinstance(node, Fold) for node in per_item(loops.element)):
        return None
    if setting.target.mask_registers and not gathers(setting, loops.element):
        return None
    inner = interior(setting.knows, loops.element)
    return inner if inner.thin else None


class VectorLoop(NamedTuple):
    """One row: whole steps in the `interior`, piece by piece, and masked steps elsewhere."""

    interior: Interior
    pieces: Pieces
    has_whole_steps: bool
    masked_lanes: int


def left_to_masks(setting: CpuSetting, lanes: int, masked: int) -> int:
    """The most items at a row's end for which masked steps beat a whole one that overlaps."""
    return lanes // 2 if setting.target.mask_registers and masked < lanes else 0


def vector_loop_for(setting: CpuSetting, element: Lambda, lanes: int, masked: int) -> VectorLoop:
    """All indices of `element` but the last must be bound."""
    inner = interior(setting.knows, element)
    if not inner.thin and is_padded(setting.knows, element):
        inner = everywhere(element)
    pieces = split_at_tests(setting.knows, inner.element)
    heavy = pieces.element is element and item_work(element) > _HEAVY * len(element.results)
    too_short = (constant_extent(element.extents[-1]) or lanes) < lanes
    if setting.target.mask_registers and (heavy or too_short):
        return VectorLoop(inner, pieces, False, lanes)
    return VectorLoop(inner, pieces, not too_short, masked)
