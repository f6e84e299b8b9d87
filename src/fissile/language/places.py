"""Where an `Acc` reads and writes: a cell, or a view of one through a chain of index maps."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from fissile.ir import build
from fissile.ir.node import Node, Nodes
from fissile.language import scope
from fissile.language.storage import Cell

#: From the indices of a view to those of what it views, which must be in range.
IndexMap: TypeAlias = Callable[[Nodes], Sequence[Node]]


def remap(node: Node, shape: Nodes, source: IndexMap) -> Node:
    """The array of `shape` that reads `node` at `source(indices)`."""
    if not shape:
        return build.index(node, source(()))
    op = build.generate(scope.anchor(), shape, lambda at: [build.index(node, source(at))])
    return scope.results(op)[0]


class Window(NamedTuple):
    """How a view shows its parent."""

    shape: Nodes
    source: IndexMap
    #: False where `source` may give one position twice.
    writable: bool = True
    #: Whether it shows a run of the parent's items in row-major order.
    contiguous: bool = False
    #: The view's value from the parent's, where there is a better way than `remap`.
    read: Callable[[Node], Node] | None = None
    #: The parent's value from the view's, where the view shows every item.
    inverse: Callable[[Node], Node] | None = None


class View:
    """`parent` through `window`. It is read again only when the cell under it has changed."""

    __slots__ = ("_base", "_home", "_node", "cell", "contiguous", "parent", "window", "writable")

    def __init__(self, parent: "Place", window: Window) -> None:
        self.parent, self.window = parent, window
        self.cell: Cell = cell_of(parent)
        self.writable: bool = window.writable and is_writable(parent)
        self.contiguous: bool = window.contiguous and is_contiguous(parent)
        self._refresh(parent.node)

    def _refresh(self, shown: Node) -> Node:
        window = self.window
        node = window.read(shown) if window.read else remap(shown, window.shape, window.source)
        self._node, self._base, self._home = node, self.cell.node, scope.innermost()
        return node

    def _is_current(self) -> bool:
        return self._base is self.cell.node and (self._home is None or self._home in scope.scopes())

    @property
    def node(self) -> Node:
        stale: list[View] = []
        place: Place = self
        while isinstance(place, View) and not place._is_current():
            stale.append(place)
            place = place.parent
        node = place._node if isinstance(place, View) else place.node
        for view in reversed(stale):
            node = view._refresh(node)
        return node


Place: TypeAlias = Cell | View


def cell_of(place: Place) -> Cell:
    return place.cell if isinstance(place, View) else place


def is_writable(place: Place) -> bool:
    return not isinstance(place, View) or place.writable


def is_contiguous(place: Place) -> bool:
    return not isinstance(place, View) or place.contiguous


def locate(place: Place, indices: Sequence[Node]) -> Nodes:
    """The indices in the cell of the item of `place` at `indices`."""
    while isinstance(place, View):
        indices, place = place.window.source(tuple(indices)), place.parent
    return tuple(indices)
