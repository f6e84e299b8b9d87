"""`ParallelFor`: tasks of consecutive steps, which may also run across the lanes."""

from fissile.ir.array import ParallelFor
from fissile.lower.control import lower_for
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.tasks import everything
from fissile.lower.parallel_for import SharedState
from fissile.lower.state import Buffer
from fissile.schedule.base import Level
from fissile.schedule.cpu.grain_size import TaskRange, cut, task_count
from fissile.schedule.cpu.parallel_for import InPlace, schedule_parallel_for


def lower_parallel_for(lw: Lowering, op: ParallelFor) -> list[Buffer]:
    if lw.level is Level.LANES:
        return lower_for(lw, op)
    state, extents = SharedState(lw, op), lw.values(op.body.extents)
    schedule = schedule_parallel_for(lw.setting, op)
    if lw.level is not Level.HOST:
        _run(lw, state, schedule, everything(extents))
        return state.results()
    time = lw.estimate(op, schedule.slowdown)
    tasks = cut(extents, task_count(lw, time), max(1, schedule.lanes))
    with lw.kernel(op, schedule, tasks.count, time, counted=False) as (task, _):
        _run(lw, state, schedule, tasks.share(task))
    return state.results()


def _run(lw: Lowering, state: SharedState, schedule: InPlace, share: TaskRange) -> None:
    k, start, stop, width = lw.k, share.start, share.stop, schedule.lanes
    if not width:
        with k.range(start, stop) as index:
            state.step(index)
            lw.poll()
        return
    if schedule.has_whole_steps:
        end = start + ((stop - start) & -width)
        with k.range(start, end, width) as first, lw.lanes(width) as lane:
            state.step(first + lane)
        start = end
    with k.range(start, stop, width) as first, lw.lanes(width) as lane:
        with k.when(lane < stop - first, expected=True):
            state.step(first + lane)
