"""What `explain` says about fission. Nothing runs, so what a result decides is left open."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from fissile.diagnostics import units
from fissile.distribute import stepping
from fissile.distribute.arrays import Part, Pieced, Planned, resized
from fissile.distribute.cost_model import CostModel
from fissile.distribute.moving import lacking
from fissile.distribute.placement import Cut, Share, shape_of, size_of
from fissile.ir.array import Cond, For, Op, Reshape, Stored, While
from fissile.ir.array.node import Node
from fissile.ir.contents import Contents
from fissile.passes.fission.host_program import Block, Stage
from fissile.passes.fission.scalars import Values
from fissile.passes.fission.splits import Apart, Carried

_MOST_LISTED = 8


def described(judge: CostModel, values: Values, has_lost: bool) -> str:
    if has_lost:
        return f"runs whole on {_home(judge, None, values)}: that has been faster than the split"
    if not judge.is_worth_walking(None, values):
        return f"runs whole on {_home(judge, None, values)}: {_why_whole(judge, None, values)}"
    return "\n".join(_block(judge, judge.outline.block(), values, ""))


def _home(judge: CostModel, stage: Stage | None, values: Values) -> str:
    stages = [stage] if stage else list(judge.outline.block().stages.values())
    arrays = stage.arrays if stage else judge.outline.program.inputs
    held = [values[array] for array in arrays if array.rank]
    return judge.home(stages, sum(judge.work(each, values) for each in stages), held).name


def _why_whole(judge: CostModel, stage: Stage | None, values: Values) -> str:
    inner = list(judge.outline.stages(stage)) if stage is None or stage.is_control else [stage]
    if not any(each.splits for each in inner):
        return "it cannot be split"
    if len(judge.setting(inner[0], 1).weights) == 1 < len(judge.places):
        return "the other devices are too slow to help"
    return "the work is too small to gain from splitting"


def _block(judge: CostModel, block: Block, values: Values, indent: str) -> Iterator[str]:
    for stage in block.stages.values():
        node, lines = stage.node, ["how it is cut depends on what comes before"]
        if isinstance(node, Stored):
            values[node] = values[node.array]
            continue
        with suppress(KeyError):
            lines = list(_stage(judge, stage, values))
        for result in stage.results:
            if result.rank and result not in values:
                values[result] = Planned(
                    result.dtype, _shape(judge, values, result), judge.places[0]
                )
        place = f" at {node.line}" if node.line else ""
        yield f"{indent}{node.noun}{place}: {lines[0]}"
        yield from (f"{indent}  {line}" for line in lines[1:])


def _shape(judge: CostModel, values: Values, array: Node) -> tuple[int, ...]:
    with suppress(KeyError):
        if len(shape := shape_of(values, array)) == array.rank:
            return shape
    return tuple([int(judge.guess(extent, values)) for extent in array.shape])


def _stage(judge: CostModel, stage: Stage, values: Values) -> Iterator[str]:
    node, work = stage.node, judge.work(stage, values)
    if isinstance(node, Reshape):
        yield "each piece where it lies, if the cuts fall between the new rows"
    elif stage.is_control and judge.is_worth_stepping(stage, values):
        yield from _control(judge, stage, values)
    elif not stage.is_control and (detour := judge.verdict(stage, values).detour):
        if detour.lifted is None:
            yield f"on {detour.place.name} alone: it reads more than another device holds"
        else:
            size = sum(size_of(values, [each.items]) for each in detour.lifted.lookups)
            picked = f"the host picks {units.size(size)} from arrays that are too large for it"
            yield f"on {detour.place.name}, after {picked}"
    elif stage.is_control or (layout := judge.layout(stage, values, work, False)) is None:
        yield f"whole on {_home(judge, stage, values)}: {_why_whole(judge, stage, values)}"
    else:
        split, shares, moved, streams = layout
        yield f"{_count(shares, streams)} {split.method}; {units.size(moved)} will move"
        yield from _listed(shares)
        if isinstance(split, Apart | Carried) and not streams:
            _plan(judge, values, stage.results, split.axis, shares)


def _control(judge: CostModel, stage: Stage, values: Values) -> Iterator[str]:
    loop, inner = stage.node, Values(values)
    assert isinstance(loop, Op)
    state = [values.get(node) for node in loop.init] if isinstance(loop, For | While) else []
    if isinstance(loop, For) and (ghosted := stage.ghosted) and values[ghosted.extent] > 1:
        steps = max(1, values[loop.body.extents[0]])
        setting = judge.setting(stage, judge.work(stage, values))
        plan = stepping.rounds(ghosted, values, state, steps, setting)
        halos = (
            2 * (len(plan.cuts) - (not ghosted.periodic)) * ghosted.growth * plan.steps * plan.row
        )
        arrays = [each for each in state if isinstance(each, Contents)]
        first = sum(lacking(array, 0, *cut) for array in arrays for cut in plan.cuts)
        yield (
            f"{_count(plan.cuts, plan.streams)} along axis 0; {units.size(first)} will move, then "
            f"{units.size(halos)} of halos after every {units.several(plan.steps, 'step')}"
        )
        yield from _listed(plan.cuts)
        if not plan.streams:
            _plan(judge, values, stage.results, 0, plan.cuts)
        return
    functions = loop.lambdas
    if isinstance(loop, Cond):
        with suppress(KeyError):
            functions = [loop.then if values[loop.condition] else loop.otherwise]
        yield "the host takes the branch"
    else:
        yield "the host takes its steps; the first is shown"
    for function in functions:
        inner[function.token] = True
        for param, value in zip(function.params[::-1], [*state[::-1], 0]):
            if value is not None:
                inner[param] = value
        yield from _block(judge, judge.outline.block(function, stage), inner, "")


def _count(cuts: Sequence[Any], streams: bool) -> str:
    return units.several(len(cuts), "piece") + (" that stream" if streams else "")


def _listed(cuts: Sequence[Cut | Share]) -> Iterator[str]:
    yield from (f"{cut.first}:{cut.stop} on {cut.home.name}" for cut in cuts[:_MOST_LISTED])
    if len(cuts) > _MOST_LISTED:
        yield f"and {len(cuts) - _MOST_LISTED} more"


def _plan(
    judge: CostModel, values: Values, arrays: Sequence[Node], axis: int, cuts: Sequence[Cut | Share]
) -> None:
    if judge.on_host:  # there the pieces fill whole arrays
        return
    for array in (each for each in arrays if each.rank):
        shape = _shape(judge, values, array)
        parts = [
            Part(a, b, a, Planned(array.dtype, resized(shape, axis, b - a), home))
            for a, b, home, *_ in cuts
        ]
        values[array] = Pieced(axis, parts)
