"""Branches and sequential loops, on the host, in a task or in each lane."""

from collections.abc import Sequence

from fissile.analysis.versions import is_single_write, only_updates
from fissile.ir.array import Cond, Const, For, Foreign, Lambda, Op, While
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of
from fissile.ir.kernel.builder import Cell, Operand, Value
from fissile.ir.types import POINTER
from fissile.lower import buffers
from fissile.lower.state import Buffer, Item, Lowering

#: A loop of plain steps that is known to be this short need not look for Ctrl-C.
_FEW_STEPS = 4096


class Variables:
    """Cells that hold the results of `op`."""

    def __init__(self, lw: Lowering, op: Op, first: Sequence[Item] | None = None) -> None:
        self.lw, self.results = lw, op.results
        self.cells: list[list[Cell]] = []
        #: The positions of the arrays that nothing else uses.
        self.unique: set[int] = set()
        #: The arrays that stay where they are, and so need no cells.
        self.fixed: dict[int, Buffer] = {}
        for position, result in enumerate(self.results):
            if first is not None and self._is_fixed(position, first[position]):
                self.cells.append([])
            elif first is not None:
                self.cells.append([lw.k.cell(part) for part in self._parts(first[position])])
            elif result.rank:
                types = [POINTER, POINTER, *[e.dtype for e in result.shape]]
                self.cells.append([lw.k.cell(0, dtype) for dtype in types])
            else:
                self.cells.append([lw.k.cell(0, result.dtype)])

    @staticmethod
    def _parts(item: Item) -> list[Item]:
        return [item.data, item.owner, *item.shape] if isinstance(item, Buffer) else [item]

    def _is_fixed(self, position: int, item: Item) -> bool:
        if isinstance(item, Buffer) and item.home is not None:
            self.fixed[position] = item
        return position in self.fixed

    def set(self, items: Sequence[Item]) -> None:
        for position, (cells, item) in enumerate(zip(self.cells, items, strict=True)):
            if self._is_fixed(position, item):
                continue
            for cell, part in zip(cells, self._parts(item), strict=True):
                cell.set(part)

    def get(self) -> list[Item]:
        items: list[Item] = []
        for position, (cells, result) in enumerate(zip(self.cells, self.results)):
            if position in self.fixed:
                items.append(buffers.renamed(self.fixed[position]))
                continue
            if not result.rank:
                items.append(cells[0].get())
                continue
            shape = [  # an extent that is known outside may be a constant
                self.lw.items[extent] if extent in self.lw.items else cell.get()
                for extent, cell in zip(result.shape, cells[2:])
            ]
            items.append(buffers.dense(result.dtype, cells[0].get(), cells[1].get(), shape))
        self.lw.unique.update(items[position].owner for position in self.unique)
        return items


def taken(lw: Lowering, nodes: Sequence[Node], free: Sequence[Node]) -> list[Item]:
    arrays = iter(buffers.take(lw, [node for node in nodes if node.rank], free))
    return [next(arrays) if node.rank else lw.items[node] for node in nodes]


def _step(
    lw: Lowering, function: Lambda, args: Sequence[Item], given: Sequence[Node]
) -> list[Item]:
    """The results of `function`, with a reference to each array. It takes over those `given`."""
    with lw.scope(zip(function.ids, (None, *args), strict=True)):
        lw.evaluate(function.params)
        for node in given:
            lw.own(node)
        lw.evaluate(function.roots, last=True)
        return taken(lw, function.results, function.results)


def results_of(lw: Lowering, side: Lambda) -> list[Item]:
    """Of a branch that takes over no array from outside."""
    return _step(lw, side, (), ())


def lower_cond(lw: Lowering, op: Cond) -> list[Item]:
    given = [node for node in lw.last_uses if lw.disown(node)]
    results = Variables(lw, op)
    results.unique = {position for position, result in enumerate(op.results) if result.rank}

    def take(side: Lambda) -> None:
        results.set(items := _step(lw, side, (), given))
        results.unique = {at for at in results.unique if items[at].owner in lw.unique}

    with lw.k.when(lw.items[op.condition]):
        take(op.then)
    with lw.k.otherwise():
        take(op.otherwise)
    return results.get()


def start(lw: Lowering, op: While | For) -> Variables:
    """An array that the steps only update is made the loop's own now, and so stays that."""
    first, params = taken(lw, op.init, buffers.unread(lw)), op.body.params[-len(op.init) :]
    changed = [at for at, new in enumerate(op.body.results) if new.rank and new is not params[at]]
    unique = changed if only_updates(op) else []
    for position in unique:
        first[position] = buffers.unshared(lw, first[position])
    state = Variables(lw, op, first)
    state.unique.update(at for at in unique if at not in state.fixed)
    if op not in lw.announced:
        lw.begin_loop()
        inner = body_of(op.body)
        if not any(isinstance(node, Foreign) for node in inner):
            lw.announced.update(node for node in inner if isinstance(node, While | For))
    return state


def _arrays(function: Lambda) -> list[Node]:
    return [param for param in function.params if param.rank]


def holds(lw: Lowering, op: While, state: Sequence[Item]) -> Value:
    condition: Value = _step(lw, op.test, state, ())[0]
    return condition


def stepped(lw: Lowering, op: While, state: Sequence[Item]) -> list[Item]:
    return _step(lw, op.body, state, _arrays(op.body))


def lower_while(lw: Lowering, op: While, state: Variables | None = None) -> list[Item]:
    state = state or start(lw, op)
    with lw.k.loop():
        now = state.get()
        lw.k.stay_while(holds(lw, op, now))
        state.set(stepped(lw, op, now))
        lw.poll()
    lw.k.mark_programs_loop()
    return state.get()


def lower_for(lw: Lowering, op: For, state: Variables | None = None) -> list[Item]:
    state = state or start(lw, op)
    [count] = op.body.extents
    few = isinstance(count, Const) and count.value <= _FEW_STEPS
    body, stop = body_of(op.body), lw.items[count]

    def steps(first: Operand, last: Operand, polls: bool) -> None:
        with lw.k.range(first, last) as index:
            state.set(_step(lw, op.body, [index, *state.get()], _arrays(op.body)))
            if polls:
                lw.poll()

    ops = [node for node in body if isinstance(node, Op)]
    loops = not all(isinstance(each, Cond) or is_single_write(each) for each in ops)
    if few or loops or not lw.polls_between_runs:
        steps(0, stop, not few or any(isinstance(node, For) for node in body))
    else:
        with lw.k.range(0, stop, _FEW_STEPS) as first:
            steps(first, first + (stop - first).min(_FEW_STEPS), False)
            lw.poll()
    lw.k.mark_programs_loop()
    return state.get()
