"""Scalars that kernels give inside a loop of launches stay on the device, so the host never waits.

    for _ in range(n):  x = step(x, total);  total = log(sum(x))

`total` lives in a slot of the status. Arithmetic on it is done by the kernels that use it, and a
branch or a check on it by a kernel of one thread.
"""

from collections.abc import Iterable, Sequence

from fissile.analysis.versions import state_of
from fissile.ir.array import After, Extent, Fold, For, Index, While
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of
from fissile.lower import buffers, control
from fissile.lower.gpu.state import GpuLowering
from fissile.lower.state import Item


def from_kernels(op: While | For, seeds: Iterable[Node] = ()) -> set[Node]:
    """The scalars and operations in the loop that depend on what kernels give, or on `seeds`."""
    body, found = [node for function in op.lambdas for node in body_of(function)], set(seeds)
    while True:
        known = len(found)
        for node in body:
            operands = (node.value,) if isinstance(node, After) else node.operands
            given = isinstance(node, Index | Fold) or not found.isdisjoint(operands)
            if given and not node.rank and not isinstance(node, Extent):
                found.add(node)
        for function in op.lambdas:
            state = zip(state_of(op, function), op.body.results)
            found.update(old for old, new in state if new in found and not old.rank)
        if len(found) == known:
            return found


class ResidentState(control.Variables):
    def __init__(self, lw: GpuLowering, op: While | For, resident: set[Node]) -> None:
        self.gpu = lw
        lw.resident |= resident
        state = enumerate(state_of(op))
        self.slots = {place: lw.slot() for place, param in state if param in lw.resident}
        first = control.taken(lw, op.init, buffers.unread(lw))
        super().__init__(lw, op, self._hosts(first))
        self._store(first)

    def _hosts(self, items: Sequence[Item]) -> list[Item]:
        zeros = {place: self.gpu.k.const(0, items[place].dtype) for place in self.slots}
        return [zeros.get(place, item) for place, item in enumerate(items)]

    def _store(self, items: Sequence[Item]) -> None:
        if self.slots:
            with self.gpu.launch(None, "keeps a loop's scalars", 1, threads=1):
                for place, slot in self.slots.items():
                    self.gpu.k.store(slot, 0, items[place])

    def set(self, items: Sequence[Item]) -> None:
        super().set(self._hosts(items))  # first, since these may need the slots as they were
        self._store(items)

    def get(self) -> list[Item]:
        items = super().get()
        for place, slot in self.slots.items():
            items[place] = self.gpu.k.load(items[place].dtype, slot)
        return items
