"""Single reads, outside code and sequential loops, outside every kernel.

A loop is a loop of launches, unless its steps have no work to share: then one thread runs it all.

    for i in range(1, n): a[i] = a[i - 1] + x[i]      one launch, in place
"""

from collections.abc import Sequence

from fissile.ir.array import (
    Cond,
    Extent,
    Fold,
    For,
    Foreign,
    Generate,
    Index,
    Lambda,
    Op,
    Permute,
    Result,
    While,
)
from fissile.ir.builder import Value
from fissile.ir.node import Node
from fissile.ir.walk import body_of
from fissile.lower import buffers, control, foreign
from fissile.lower.gpu.state import GpuLowering
from fissile.lower.scalars import SCALARS
from fissile.lower.state import Buffer, Item, Place
from fissile.passes.cost import short_size


def lower_index(lw: GpuLowering, node: Index) -> Value:
    read = SCALARS[Index]
    if lw.place is not Place.HOST:
        value: Value = read(lw, node)
        return value
    slot = lw.slot()
    with lw.launch(None, "reads one item", 1, threads=1):
        lw.k.store(slot, 0, read(lw, node))
    return lw.k.load(node.dtype, slot)


def lower_foreign(lw: GpuLowering, op: Foreign) -> list[Item]:
    """Only dense arrays can be downloaded."""
    strided = {arg: lw.buffer(arg) for arg in op.args if arg.rank and not lw.buffer(arg).dense}
    copies = {arg: buffers.copied(lw, buffer) for arg, buffer in strided.items()}
    lw.items.update(copies)
    results = foreign.lower_foreign(lw, op)
    lw.items.update(strided)
    for copy in copies.values():
        lw.release(copy)
    return results


def _state(function: Lambda, op: While | For) -> tuple[Node, ...]:
    return function.params[len(function.params) - len(op.init) :]


def _origin(array: Node) -> Node:
    """The array that `array` is an update of, whichever branches are taken."""
    while isinstance(array, Result):
        op, position = array.op, array.position
        if isinstance(op, Permute):
            array = op.defaults[position]
        elif isinstance(op, While | For) and _updates(op, position):
            array = op.init[position]
        elif isinstance(op, Cond):
            one, other = (_origin(side.results[position]) for side in op.lambdas)
            return one if one is other else array
        else:
            break
    return array


def _updates(op: While | For, position: int) -> bool:
    return _origin(op.body.results[position]) is _state(op.body, op)[position]


def _is_serial(op: While | For) -> bool:
    nodes = [node for function in op.lambdas for node in body_of(function)]
    own = set(nodes)

    def is_small(inner: Op) -> bool:
        if isinstance(inner, Permute) and not own.issuperset(inner.defaults):
            return False
        if isinstance(inner, Permute | Generate | Fold):
            return short_size(inner.element.extents) is not None
        return isinstance(inner, Cond | While | For)

    return all(is_small(node) for node in nodes if isinstance(node, Op)) and all(
        _updates(op, position) for position, first in enumerate(op.init) if first.rank
    )


def _from_kernels(op: For) -> list[int]:
    """The places in the state of the scalars that depend on what kernels give."""
    state, tainted = _state(op.body, op), set[Node]()
    while True:
        known = len(tainted)
        for node in body_of(op.body):
            given = isinstance(node, Index | Fold) or not tainted.isdisjoint(node.operands)
            if given and not node.rank and not isinstance(node, Extent | Lambda):
                tainted.add(node)
        tainted.update(old for old, new in zip(state, op.body.results) if new in tainted)
        if len(tainted) == known:
            return [position for position, old in enumerate(state) if old in tainted]


class _Resident(control.Variables):
    """A loop's state, of which what kernels give stays on the device: the host need not wait."""

    def __init__(self, lw: GpuLowering, op: For) -> None:
        self.gpu = lw
        self.slots = {position: lw.slot() for position in _from_kernels(op)}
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
                    self.lw.k.store(slot, 0, items[place])

    def set(self, items: Sequence[Item]) -> None:
        super().set(self._hosts(items))  # first, since these may need the slots as they were
        self._store(items)

    def get(self) -> list[Item]:
        items = super().get()
        for place, slot in self.slots.items():
            items[place] = self.lw.k.load(items[place].dtype, slot)
        return items


def lower_loop(lw: GpuLowering, op: While | For) -> list[Item]:
    def run(state: control.Variables | None) -> list[Item]:
        if isinstance(op, While):
            return control.lower_while(lw, op, state)
        return control.lower_for(lw, op, state)

    if lw.place is not Place.HOST:
        return run(None)
    if not _is_serial(op):
        return run(_Resident(lw, op) if isinstance(op, For) else None)
    k = lw.k
    taken = iter(buffers.take(lw, [node for node in op.init if node.rank], buffers.unread(lw)))
    homes: list[Item] = []
    for node in op.init:
        buffer = next(taken) if node.rank else None
        homes.append(
            lw.slot()
            if buffer is None
            else buffers.copied_unless(lw, buffers.is_unique(lw, buffer), buffer)
        )
    with lw.launch(op, "one thread", 1, threads=1, counted=False):
        first = [  # an empty buffer counts an array's users, so the last may update it in place
            home._replace(owner=buffers.allocate_bytes(lw, 0)) if node.rank else lw.items[node]
            for node, home in zip(op.init, homes)
        ]
        for home, last in zip(homes, run(control.Variables(lw, op, first))):
            if isinstance(home, Buffer):
                with k.when(last.data.ne(home.data)):
                    lw.copy(home, last)
            else:
                k.store(home, 0, last)
    return [home if n.rank else k.load(n.dtype, home) for n, home in zip(op.init, homes)]
