"""Loops that read the same strided items again and again: those are packed, a strip at a time.

    generate(n, i -> fold(m, c -> fold(d, k -> (x[i, k] - centre[c, k]) ** 2)))
    ->  for each strip of i:  panel[k, i] = x[i, k];  then lanes along i, which read panel[k, i]

The repeats come from the loops around the one that reads, or from the rows of the result. Each lane
runs its loops in order, so they need not be folds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fissile.analysis.accesses import CONTIGUOUS, read_cost, reads_in
from fissile.analysis.cost import record_bytes
from fissile.analysis.extents import short_extent
from fissile.analysis.loop_nests import last_index, own_loops
from fissile.ir.array import Fold, For, Index, Lambda, Op, Var, build
from fissile.ir.array.node import Node
from fissile.ir.array.walk import inside, postorder, replace_inside
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling
from fissile.ir.types import F64
from fissile.schedule.base import Schedule
from fissile.schedule.cpu.grain_size import task_count
from fissile.schedule.cpu.loops import Loops, loops_for
from fissile.schedule.cpu.target import CpuRunTime, CpuSetting

#: Packing an item costs about as much as this many strided reads of it save.
_FEWEST_REPEATS = 3
#: The most that a thread packs at once.
_MOST_BYTES = 4 << 20
#: Each task packs for itself, so a thread gets few of them, if the strips are few.
_TASKS_FOR_EACH_THREAD = 8


@dataclass(frozen=True)
class Packed(Schedule):
    element: Lambda
    #: The bodies of loops, outermost first. The last computes what is packed.
    nest: tuple[Lambda, ...]
    #: What is packed, with the panel that holds each.
    panels: dict[Node, Var]
    #: It reads `panels`. A strip is as wide as its lanes.
    loops: Loops
    #: For a call in which packing does not pay.
    otherwise: Schedule

    @property
    def step_bytes(self) -> int:
        return self.loops.lanes * record_bytes(self.panels)

    def pays(self, rt: CpuRunTime) -> Value:
        """If it does, no loop is empty, so what is packed would be read anyway."""
        *rows, columns = rt.values(self.element.extents)
        *around, steps = rt.values([body.extents[0] for body in self.nest])
        repeats = rt.k.const(1, F64)
        for extent in (*rows, *around):
            repeats = repeats * extent.max(0).to(F64)
        fits = (steps > 0) & (steps <= _MOST_BYTES // self.step_bytes)
        return fits & (repeats >= _FEWEST_REPEATS) & (columns >= self.loops.masked_lanes)

    def height(self, rt: CpuRunTime, rows: Value, strips: Value, time: Value) -> Value:
        """The rows of a strip that one task takes."""
        tasks = task_count(rt, time).min(rt.threads() * _TASKS_FOR_EACH_THREAD)
        return ceiling(rows, ceiling(tasks, strips))

    def __str__(self) -> str:
        return f"packed strips, {self.loops}"


def packed(setting: CpuSetting, element: Lambda, otherwise: Schedule) -> Packed | None:
    if element.effects or short_extent(element.extents[-1]) is not None:
        return None
    for nest in _nests(setting, element):
        if len(element.params) + len(nest) > 2 and (operands := _operands(setting, element, nest)):
            panels = {node: build.var(node.dtype, 2) for node in operands}
            at = last_index(nest[-1]), last_index(element)
            reads = {node: Index(panel, at) for node, panel in panels.items()}
            loops = loops_for(setting, replace_inside(element, reads))
            if loops.lanes and not loops.whole_rows:
                return Packed(element, tuple(nest), panels, loops, otherwise)
    return None


def _nests(setting: CpuSetting, function: Lambda) -> Iterator[list[Lambda]]:
    """The nests of loops in `function` whose steps are all taken, and are known beforehand."""
    for loop in own_loops(function):
        if not isinstance(loop, Fold | For):
            continue
        body = loop.lambdas[0]
        if len(body.extents) == 1 and not body.effects and setting.knows(body.extents[0]):
            yield from ([body, *inner] for inner in _nests(setting, body))
            yield [body]


def _operands(setting: CpuSetting, element: Lambda, nest: Sequence[Lambda]) -> list[Node]:
    """The largest parts of the innermost step that make strided reads, and that are repeated."""
    column, step = last_index(element), last_index(nest[-1])
    own = {column.id, step.id}
    known = setting.bound | own | {body.ids[0] for body in (element, *nest)}
    parts = postorder(nest[-1].results, lambda node: () if node.free <= known else node.operands)
    return [
        node
        for node in parts
        if own <= node.free <= known
        and not (node.rank or isinstance(node, Op | Lambda))
        and any(
            read_cost(setting.layouts, read, column) > CONTIGUOUS
            for read in reads_in(inside([node], own))
        )
    ]
