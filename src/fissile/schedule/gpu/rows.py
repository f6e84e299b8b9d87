"""The schedule of an element whose rows have loops of their own: a group of threads for each row.

The size of a group is chosen at run time: one thread for a short row or a column, and up to a block
for a long row. Rows that are too few to fill the device are cut into pieces.
"""

import operator
from dataclasses import dataclass
from functools import reduce

from fissile.analysis.accesses import reads_cost
from fissile.analysis.extents import short_extent
from fissile.analysis.loop_nests import indices_of, last_index, own_loops, per_item
from fissile.ir.array import Fold, Lambda, Op
from fissile.ir.array.node import Node
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import bits_for, ceiling, product
from fissile.schedule.base import RunTime, Schedule
from fissile.schedule.gpu.folds import fold_width, share_of_block
from fissile.schedule.gpu.runs import runs_for
from fissile.schedule.gpu.target import GpuSetting

#: A thread with fewer runs than this would spend its time joining totals.
_RUNS_FOR_EACH_THREAD = 4
#: A guess at the length of a row that only the kernel learns.
_UNEVEN_LENGTH = 128
#: The fewest steps of a column that are worth a thread and a stored total.
_SHORTEST_PIECE = 64


@dataclass(frozen=True)
class RowGroups(Schedule):
    setting: GpuSetting
    element: Lambda
    #: How many leading axes make up the rows, and the loops that run once for each.
    split: int
    loops: tuple[Op, ...]
    #: Whether a row gets one thread, since threads cannot share the arrays that they make.
    alone: bool
    #: Whether a row stands for a piece of another.
    is_piece: bool

    @property
    def inner(self) -> bool:
        """Whether a row has items of its own."""
        return self.split < len(self.element.params)

    @property
    def folds(self) -> list[Fold]:
        """Those that the threads of a group share."""
        return [loop for loop in self.loops if isinstance(loop, Fold) and not self.alone]

    @property
    def is_worthwhile(self) -> bool:
        return self.inner or any(short_extent(length_of(each)) is None for each in self.folds)

    @property
    def threads(self) -> int:
        """Of a block."""
        return self.setting.target.block_for(r.dtype for each in self.folds for r in each.results)

    def count(self, rt: RunTime, start: int, stop: int | None) -> Value:
        return product(rt.k, rt.values(self.element.extents[start:stop]))

    def runs_along(self, each: Fold) -> bool:
        """Whether its steps lie closer together in memory than its rows do."""
        steps, layouts = per_item(each.element), self.setting.layouts
        row = indices_of(self.element)[self.split - 1]
        return reads_cost(layouts, steps, last_index(each.element)) < reads_cost(
            layouts, steps, row
        )

    def group_bits(self, rt: RunTime, rows: Value) -> Value:
        """The threads of a group, as a power of two."""
        useful = coalesced = rt.k.const(1)
        for each in self.folds:
            length = length_of(each)
            count = rt.value(length) if rt.knows(length) else rt.k.const(_UNEVEN_LENGTH)
            runs = ceiling(count, fold_width(each))
            useful = useful.max(runs)
            coalesced = coalesced.max(runs) if self.runs_along(each) else coalesced
        if self.inner and not self.alone:
            width = runs_for(self.element).width
            coalesced = coalesced.max(ceiling(self.count(rt, self.split, None), width))
        filling = (self.setting.target.busy_threads // rows.max(1)).min(useful.max(coalesced))
        return bits_for(ceiling(coalesced, _RUNS_FOR_EACH_THREAD).max(filling).min(self.threads))

    def too_few(self, rt: RunTime) -> Value | None:
        """Whether the rows should be cut into pieces; None if they cannot be."""
        target, token = self.setting.target, self.element.ids[0]
        if self.alone or any(token in loop.free for loop in self.loops):
            return None
        rows, tile = self.count(rt, 0, self.split), 2 * _RUNS_FOR_EACH_THREAD * target.threads
        few = rows * target.threads < target.busy_threads
        reasons = [few & (self.count(rt, self.split, None) > 4 * tile)] if self.inner else []
        for each in [each for each in self.folds if can_cut(rt, each)]:
            length = rt.value(length_of(each))
            if self.runs_along(each):
                reasons.append(few & (length > tile * fold_width(each)))
            else:
                reasons.append((2 * rows < target.busy_threads) & (length >= 8 * _SHORTEST_PIECE))
        return reduce(operator.or_, reasons) & (self.count(rt, 0, None) > 0) if reasons else None

    def piece(self, rt: RunTime, each: Fold, rows: Value) -> Value:
        """The steps in a piece of `each`, of which there are `rows`."""
        target, length = self.setting.target, rt.value(length_of(each))
        if self.runs_along(each):
            return share_of_block(target, each, length, rows, target.threads)
        wanted = ceiling(rt.k.const(2 * target.busy_threads), rows)
        return ceiling(length, wanted).max(_SHORTEST_PIECE)

    def __str__(self) -> str:
        who = "a thread" if self.alone else "a group of threads"
        return f"{who} for each {'piece of a row' if self.is_piece else 'row'}"


def row_groups(setting: GpuSetting, element: Lambda, is_piece: bool = False) -> RowGroups:
    """The rows are the leading axes that the loops of `element` depend on."""
    rank = len(element.params)
    depths = {id_: depth for depth, id_ in enumerate(element.ids)} | {element.ids[0]: rank}
    depth = {loop: max(depths.get(id_, 0) for id_ in loop.free) for loop in own_loops(element)}
    split = max([each for each in depth.values() if each < rank], default=rank)
    loops = tuple([loop for loop in depth if depth[loop] <= split])
    alone = any(result.rank for loop in loops for result in loop.results)
    return RowGroups(setting, element, split, loops, alone, is_piece)


def length_of(fold: Fold) -> Node:
    return last_index(fold.element).extent


def can_cut(rt: RunTime, fold: Fold) -> bool:
    return rt.knows(length_of(fold)) and short_extent(length_of(fold)) is None
