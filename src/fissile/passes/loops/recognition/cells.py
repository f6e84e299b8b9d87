"""Keeps the few items of an array that a step writes, its *cells*, in scalars.

for k:  f[i, 0] += g(k)     ->  s = for k, s = f[i, 0]:  s + g(k);   f[i, 0] = s
"""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from fissile.analysis.dependence.arrays import Conflict, Dependences, Independent
from fissile.analysis.dependence.invariants import Invariants, checks_in, guarded_read
from fissile.analysis.dependence.steps import Access, Step
from fissile.analysis.extents import SHORT
from fissile.analysis.versions import is_plain_write, is_updated
from fissile.ir.array import FALSE, TRUE, For, Index, Lambda, Permute, Result, build
from fissile.ir.array.build import ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import apply
from fissile.ir.types import BOOL, DType
from fissile.passes.building import Code, write
from fissile.passes.loops.scalar_replacement import ScalarReplacement

#: For some positions of the state: the indices of each cell.
Cells: TypeAlias = Mapping[int, list[Nodes]]


def cells_of(step: Step, position: int, known: Invariants) -> list[Nodes] | None:
    """The items that `step` writes, if each is a single one at indices that are `known`."""
    found: dict[Nodes, None] = {}
    for access in step.accesses(position):
        if access.subscripts is None:
            return None
        if access.is_write:
            cell = known.hoisted_all(access.subscripts)
            if cell is None or not is_plain_write(access.node):
                return None
            found[cell] = None
    return [*found]


def applied(op: Permute, now: Callable[[Node], Node]) -> tuple[Node, Nodes, Callable[[Node], Node]]:
    """For a single write: whether it happens, where, and the new item from the old."""
    element, combine, anchor = now(op.element), now(op.combine), now(op.anchor)
    assert isinstance(element, Lambda) and isinstance(combine, Lambda)
    keep, *target, item = apply(element, [ZERO] * len(element.params), anchor)
    return keep, tuple(target), lambda old: apply(combine, (item, old), anchor)[0]


class OnCells(ScalarReplacement):
    """An array is held as the value of each cell, and whether it has been written.

    Its other items are read from the state `before` the loop.
    """

    def __init__(self, step: Step, cells: Cells, known: Invariants, before: Nodes) -> None:
        self._positions = {array: at for at in cells for array in step.versions(at)}
        super().__init__(self._positions)
        self._step, self._cells, self._known, self._before = step, cells, known, before

    def first(self, position: int) -> Nodes:
        array = self._before[position]
        return tuple(
            [x for cell in self._cells[position] for x in (guarded_read(array, cell), FALSE)]
        )

    def dtypes(self, array: Node) -> list[DType]:
        return [array.dtype, BOOL] * len(self._cells[self._positions[array]])

    def _slot(self, array: Node, indices: Nodes) -> int | None:
        cells, place = self._cells[self._positions[array]], self._known.hoisted_all(indices)
        return 2 * cells.index(place) if place in cells else None

    def read(self, node: Index) -> Node:
        if (slot := self._slot(node.array, node.indices)) is None:
            return Index(self._before[self._positions[node.array]], self.flat(node.indices))
        return build.after(checks_in(self.flat(node.indices)), self.held[node.array][slot])

    def make(self, array: Node) -> Nodes:
        assert isinstance(array, Result) and isinstance(array.op, Permute)
        op = array.op
        [older], (keep, target, update) = op.defaults, applied(op, self.now)
        slot, items = self._slot(array, op.element.results[1:-1]), list(self.held[older])
        assert slot is not None
        old, was_written = items[slot : slot + 2]
        # A write that a later one replaces still has its indices checked.
        waits = [] if was_written is FALSE or older in self._step.state else [old]
        items[slot] = build.after(waits + checks_in(target), prim("select", keep, update(old), old))
        items[slot + 1] = prim("bitwise_or", was_written, keep)
        return tuple(items)

    def rebuilt(self, node: Node) -> Node:
        is_ours = isinstance(node, Permute) and node.defaults[0] in self.arrays
        return TRUE if is_ours else super().rebuilt(node)


def promoted(op: For, step: Step) -> tuple[For, Callable[[Code], Code]] | None:
    """`op` with scalars for the cells that all its steps share; and what then stores those."""
    dependences, known = Dependences(step), step.invariants
    cells = {
        position: found
        for position in step.arrays
        if is_updated(op, position)
        and (found := cells_of(step, position, known))
        and len(found) <= SHORT
        and all(_is_settled(dependences, pair) for pair in dependences.pairs(position))
    }
    if not cells:
        return None
    scalars = OnCells(step, cells, known, op.init)
    scalars.visit((*op.body.params, *step.body, op.body))
    first = [scalars.first(at) if at in cells else (x,) for at, x in enumerate(op.init)]
    init = tuple([x for part in first for x in part])

    def store(code: Code) -> Code:
        last, results = iter(code.results), []
        for position, array in enumerate(op.init):
            for cell in cells.get(position, ()):
                array = write(op.anchor, array, cell, next(last), next(last))
            results.append(array if position in cells else next(last))
        return Code(code.effects, tuple(results))

    return op.replace(init=init, body=scalars.now(op.body)), store


def _is_settled(dependences: Dependences, pair: Conflict) -> bool:
    """Whether two accesses are always to one item, or never."""

    def place(access: Access) -> Nodes | None:
        return dependences.step.invariants.hoisted_all(access.subscripts or ())

    return place(pair.earlier) == place(pair.later) or dependences.ever(pair) == Independent()
