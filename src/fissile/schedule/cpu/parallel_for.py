"""The schedule of a `ParallelFor`: whether the lanes run across its steps, or within each."""

from dataclasses import dataclass

from fissile.analysis.accesses import GATHERED, read_cost, reads_in
from fissile.analysis.cost import work
from fissile.analysis.dependence.steps import Step
from fissile.analysis.versions import target_of
from fissile.ir.array import Index, ParallelFor, Permute
from fissile.schedule.base import Schedule
from fissile.schedule.cpu.target import CpuSetting
from fissile.schedule.cpu.vectorisation import native_lanes, walks_a_list

#: Lanes must save this much arithmetic for each gather or scatter after the first.
_GATHER = 3
#: A step without lanes takes about this much longer than one in a vector.
_SCALAR_SLOWDOWN = 6


@dataclass(frozen=True)
class InPlace(Schedule):
    #: How many steps run at once; 0 if the lanes are left to the loops inside a step.
    lanes: int
    #: Whether vectors that need no mask have code of their own. Beside a loop, a mask is free.
    has_whole_steps: bool = False

    @property
    def slowdown(self) -> int:
        return 1 if self.lanes else _SCALAR_SLOWDOWN

    def __str__(self) -> str:
        return f"in place, {self.lanes} lanes across steps" if self.lanes else "in place, by steps"


def schedule_parallel_for(setting: CpuSetting, op: ParallelFor) -> InPlace:
    step = Step(op.body)
    [index], versions = step.indices, {x for at in step.arrays for x in step.versions(at)}
    if step.has_rows or any(node.rank and node not in versions for node in step.body):
        return InPlace(0)
    if any(walks_a_list(node, index) for node in step.body):
        return InPlace(0)
    writes = [node for node in step.body if isinstance(node, Permute)]
    accesses = reads_in(step.body) + [Index(x.defaults[0], target_of(x)) for x in writes]
    gathers = sum(read_cost(setting.layouts, access, index) == GATHERED for access in accesses)
    if sum(work(n) for n in step.body if not isinstance(n, Index)) < _GATHER * (gathers - 1):
        return InPlace(0)
    lanes = native_lanes(setting, op.body.replace(params=(index,)))
    return InPlace(2 * lanes) if step.has_loops else InPlace(lanes, has_whole_steps=True)
