"""Chooses the schedule of a `Generate`, from its structure and never from a name."""

from dataclasses import replace

from fissile.analysis.loop_nests import is_even, own_loops
from fissile.analysis.tiled_folds import tiled_fold
from fissile.ir.array import Fold, Generate, Lambda
from fissile.schedule.base import Level, Schedule
from fissile.schedule.cpu.contraction import register_tiles
from fissile.schedule.cpu.folds import direct_fold, segments
from fissile.schedule.cpu.loops import Loops, loops_for
from fissile.schedule.cpu.packing import packed
from fissile.schedule.cpu.target import CpuSetting
from fissile.schedule.cpu.transposes import transposed
from fissile.schedule.cpu.unrolling import across_planes, across_records


def schedule_generate(setting: CpuSetting, op: Generate) -> Schedule:
    if (planar := across_planes(setting, op.element)) is not None:
        loops = loops_for(setting, planar)
        # The planes are independent work, so more than one register of each would only spill.
        return replace(loops.within(loops.masked_lanes), unrolled="planes")
    on_host = setting.level is Level.HOST
    found = tiled_fold(op.element, setting.layouts) if on_host else None
    if found and found.row:
        return register_tiles(setting, op.element, found.fold, found.row)
    element = across_records(setting, op.element)
    loops = loops_for(setting, element, peeled=True)
    plain = loops if element is op.element else replace(loops, unrolled="records")
    if not on_host:  # tiles need memory for each thread, which only the host hands out
        return plain
    if (tiled := tiled_fold(element, setting.layouts)) is None:
        general = _for_structure(setting, element, plain) or plain
        return packed(setting, element, general) or general
    if tiled.row:
        return register_tiles(setting, element, tiled.fold, tiled.row)
    return direct_fold(setting, element, tiled.fold, down_columns=True)


def _for_structure(setting: CpuSetting, element: Lambda, plain: Loops) -> Schedule | None:
    match own_loops(element):
        case []:
            return transposed(setting, element)
        case [Fold() as fold] if not plain.lanes:
            if is_even(element, fold):
                return direct_fold(setting, element, fold, down_columns=False)
            if len(element.params) == 1 and element.ids[-1] in fold.element.extents[0].free:
                return segments(setting, element, fold)
    return None
