"""Rows that are read several times, as by a softmax, and are short enough to stay in registers."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from fissile.analysis.cost import record_bytes, work
from fissile.analysis.extents import short_extent
from fissile.analysis.loop_nests import can_fail, last_index, per_item
from fissile.ir.array import Index, Lambda, Op
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of, postorder, substitute
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import bits_for, ceiling
from fissile.schedule.base import RunTime, Schedule
from fissile.schedule.gpu.rows import RowGroups, length_of
from fissile.schedule.gpu.runs import steady_reads

#: A thread's items, best first; their most bytes; and the most work that they leave written out.
_ITEMS, _MOST_BYTES, _MOST_WORK = (16, 8), 128, 2400
#: With fewer threads side by side, a load would take only part of a 32-byte sector.
_SMALLEST_GROUP = 8


@dataclass(frozen=True)
class HeldRows(Schedule):
    """A group of threads for each row. Each thread loads its items once, a group's size apart."""

    rows: RowGroups
    items: int
    #: For each read that is held: the same read at the index of the first fold.
    held: Mapping[Index, Node]

    @property
    def length(self) -> Node:
        return length_of(self.rows.folds[0])

    @property
    def loads(self) -> dict[Node, tuple[Lambda, Index]]:
        """For each of the values of `held`: a pass that makes it, and its read there."""
        passes = _passes(self.rows)
        reads = [(each, read) for each in passes for read in steady_reads(each)]
        return {self.held[read]: (each, read) for each, read in reads if read in self.held}

    def group_bits(self, rt: RunTime) -> Value:
        return bits_for(ceiling(rt.value(self.length), self.items))

    def pays(self, rt: RunTime) -> Value:
        size = 1 << self.group_bits(rt)
        return (size >= _SMALLEST_GROUP) & (size <= self.rows.threads)

    def __str__(self) -> str:
        return f"a group of threads for each row, which hold {self.items} items each in registers"


def held_rows(rows: RowGroups) -> HeldRows | None:
    """None unless the row's folds, and any items of its own, go along it and cannot fail."""
    element, folds, knows = rows.element, rows.folds, rows.setting.knows
    passes = _passes(rows)
    if not folds or len(folds) < len(rows.loops) or len(element.params) > rows.split + 1:
        return None
    length = length_of(folds[0])
    if not knows(length) or short_extent(length) is not None:
        return None
    if any(last_index(each).extent is not length for each in passes):
        return None
    if not all(each.commutative and rows.runs_along(each) for each in folds):
        return None
    functions = [element, *[function for each in folds for function in each.lambdas]]
    if can_fail([node for each in functions for node in body_of(each) if node not in folds]):
        return None
    held = _shared_reads(rows, passes)
    size = record_bytes(list(dict.fromkeys(held.values())))
    cost = sum(work(node) for each in passes for node in per_item(each))
    fitting = [n for n in _ITEMS if n * size <= _MOST_BYTES and n * cost <= _MOST_WORK]
    return HeldRows(rows, fitting[0], held) if held and fitting else None


def _passes(rows: RowGroups) -> list[Lambda]:
    return [*[each.element for each in rows.folds], *[rows.element] * rows.inner]


def _shared_reads(rows: RowGroups, passes: list[Lambda]) -> dict[Index, Node]:
    index, knows = last_index(passes[0]), rows.setting.knows
    found = [
        {
            read: substitute([read], {last_index(each).id: index})[0]
            for read in steady_reads(each)
            if all(knows(node) for node in postorder([read]) if isinstance(node, Op))
        }
        for each in passes
    ]
    uses = Counter(first for reads in found for first in set(reads.values()))
    return {read: first for reads in found for read, first in reads.items() if uses[first] > 1}
