"""Finds which values differ between lanes. The rest stay scalar, and branches on them stay so.

with lanes(16) as lane:
    row = load(offsets, task)      # uniform
    x = load(items, row + lane)    # varying
    if x > 0: n = 1                # n is varying: it is set in some lanes only
"""

from collections import Counter
from collections.abc import Iterable

from fissile.ir import kernel
from fissile.ir.errors import CompilerError
from fissile.ir.kernel.builder import Cell, Value

_UNIFORM_OPS = frozenset(("lane", "any", "count"))


def _private_cells(lanes: kernel.Lanes) -> dict[Cell, kernel.Statement]:
    """For each cell that only one loop beside its declaration reads: that loop.

    Lanes that have left the loop never see the cell again, so it needs no mask there."""
    everything = list(kernel.statements(lanes.body))
    if not any(isinstance(statement, kernel.Loop) for statement in everything):
        return {}
    used = {value for statement in everything for value in statement.uses()}

    def reads(statements: Iterable[kernel.Statement]) -> Counter[Cell]:
        return Counter(s.cell for s in statements if isinstance(s, kernel.Get) and s.value in used)

    everywhere, found = reads(everything), {}
    for block in (block for each in (lanes, *everything) for block in each.blocks()):
        declared = {s.cell for s in block if isinstance(s, kernel.Set) and s.declares}
        for loop in (statement for statement in block if isinstance(statement, kernel.Loop)):
            for cell, count in reads(kernel.statements(loop.body)).items():
                if cell in declared and count == everywhere[cell]:
                    found[cell] = loop
    return dict(found)


class Uniformity:
    def __init__(self, lanes: kernel.Lanes) -> None:
        self.varying: set[Value | Cell] = {lanes.lane}
        #: Branches and loops that not all lanes go through alike.
        self.divergent: set[kernel.Statement] = set()
        #: Assignments made under a narrower mask than their cell's declaration.
        self.partial: set[kernel.Set] = set()
        self._declared: dict[Cell, kernel.Statement] = {}
        self._lanes = lanes
        self._private = _private_cells(lanes)
        self._settled = False
        while not self._settled:
            self._settled = True
            self._visit(lanes.body, lanes, lanes)

    def usual_size(self) -> int:
        """The bytes in most of the items that masks choose between."""
        chosen = Counter[int]()
        for statement in kernel.statements(self._lanes.body):
            match statement:
                case kernel.Let(item, "select") | kernel.Load((item, *_)) | kernel.Set(_, item):
                    pass
                case kernel.Store(_, _, (item, *_)):
                    pass
                case _:
                    continue
            if item in self.varying and item.dtype.kind != "b":
                chosen[item.dtype.itemsize] += 1
        return max(chosen, key=lambda size: (chosen[size], -size), default=4)

    def _visit(
        self, block: kernel.Block, control: kernel.Statement, loop: kernel.Statement
    ) -> None:
        varying = self.varying
        for statement in block:
            differs = not varying.isdisjoint(statement.uses())
            match statement:
                case kernel.Let(value, op, args):
                    if (differs and op not in _UNIFORM_OPS) or (op, len(args)) == ("shuffle", 2):
                        varying.add(value)
                case kernel.Load(values) if differs:
                    varying.update(values)
                case kernel.Get(value, cell) if cell in varying:
                    varying.add(value)
                case kernel.Set():
                    self._assign(statement, differs, control)
                case kernel.Leave() if differs and loop not in self.divergent:
                    self.divergent.add(loop)
                    self._settled = False
                case kernel.If() | kernel.For() | kernel.Loop():
                    if differs:
                        self.divergent.add(statement)
                    if isinstance(statement, kernel.For) and statement.start in varying:
                        varying.add(statement.index)
                    for inner in statement.blocks():
                        self._visit(
                            inner,
                            statement if statement in self.divergent else control,
                            loop if isinstance(statement, kernel.If) else statement,
                        )

    def _assign(self, statement: kernel.Set, differs: bool, control: kernel.Statement) -> None:
        cell = statement.cell
        if statement.declares:
            self._declared[cell] = control
        elif cell not in self._declared:
            if differs:
                raise CompilerError("emit: lanes set a cell from outside to different values")
            return
        elif self._declared[cell] is not control and self._private.get(cell) is not control:
            self.partial.add(statement)
            differs = True
        if differs and cell not in self.varying:
            self.varying.add(cell)
            self._settled = False
