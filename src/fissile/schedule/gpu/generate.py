"""Chooses the schedule of a `Generate` outside kernels, from its structure alone."""

from fissile.analysis.extents import short_extent
from fissile.analysis.loop_nests import last_index, own_loops
from fissile.ir.array import Generate, Lambda
from fissile.passes.loops.unroll_and_jam import unrolled
from fissile.schedule.base import Schedule
from fissile.schedule.gpu.contraction import shared_panels
from fissile.schedule.gpu.folds import segments
from fissile.schedule.gpu.rows import RowGroups, row_groups
from fissile.schedule.gpu.runs import Runs, runs_for
from fissile.schedule.gpu.stencils import stencil_columns
from fissile.schedule.gpu.target import GpuSetting
from fissile.schedule.gpu.transposes import transposed

#: The most items of a last axis that is unrolled for the sake of tiles.
_MOST_PARTS = 4


def schedule_generate(setting: GpuSetting, op: Generate) -> Schedule:
    element = _without_parts(op.element)
    return (
        shared_panels(setting, element)
        or segments(setting, op.element)
        or transposed(setting, element)
        or stencil_columns(setting, op.element)
        or general_schedule(setting, op)
    )


def general_schedule(setting: GpuSetting, op: Generate) -> RowGroups | Runs:
    """What takes any `Generate`, and so a call for which tiles do not pay."""
    rows = row_groups(setting, op.element)
    return rows if rows.is_worthwhile else runs_for(op.element)


def _without_parts(element: Lambda) -> Lambda:
    """With a short last axis, such as the two parts of a complex number, as several results."""
    part = last_index(element)
    if not 0 < (short_extent(part.extent) or 0) <= _MOST_PARTS or len(element.params) < 3:
        return element
    if element.effects or any(part.id in loop.free for loop in own_loops(element)):
        return element
    return unrolled(element, [part])
