"""Where an `Acc` reads and writes: a cell, a tile, or a chain of views of one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from fissile.ir.array import build
from fissile.ir.array.node import Node, Nodes
from fissile.language.mutation.storage import Cell
from fissile.language.mutation.tiles import RegisterArray
from fissile.language.trace import scope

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
    """`parent` through `window`. It is read again only when the root under it has changed."""

    __slots__ = ("_base", "_home", "_node", "contiguous", "parent", "root", "window", "writable")

    def __init__(self, parent: "Place", window: Window) -> None:
        self.parent, self.window = parent, window
        self.root: Cell | RegisterArray = root_of(parent)
        self.writable: bool = window.writable and is_writable(parent)
        self.contiguous: bool = window.contiguous and is_contiguous(parent)
        self._refresh()

    def _refresh(self) -> None:
        window = self.window
        if isinstance(self.root, RegisterArray):
            node = self.root.assemble(window.shape, lambda at: locate(self, at))
        elif window.read:
            node = window.read(self.parent.node)
        else:
            node = remap(self.parent.node, window.shape, window.source)
        self._node, self._base, self._home = node, self.root.contents, scope.innermost()

    def _is_current(self) -> bool:
        is_open = self._home is None or self._home in scope.scopes()
        return is_open and self._base == self.root.contents

    @property
    def node(self) -> Node:
        stale: list[View] = []
        place: Place = self
        while isinstance(place, View) and not place._is_current():
            stale.append(place)
            place = place.parent
        for view in reversed(stale):  # parents first, so that a long chain does not recurse
            view._refresh()
        return self._node


Place: TypeAlias = Cell | RegisterArray | View


def root_of(place: Place) -> Cell | RegisterArray:
    return place.root if isinstance(place, View) else place


def is_writable(place: Place) -> bool:
    return not isinstance(place, View) or place.writable


def is_contiguous(place: Place) -> bool:
    return not isinstance(place, View) or place.contiguous


def locate(place: Place, indices: Sequence[Node]) -> Nodes:
    """The indices in the root of the item of `place` at `indices`."""
    while isinstance(place, View):
        indices, place = place.window.source(tuple(indices)), place.parent
    return tuple(indices)


def item_at(place: Place, indices: Sequence[Node]) -> Node:
    root = root_of(place)
    if isinstance(root, RegisterArray):
        return root.item(locate(place, indices))
    return build.index(place.node, indices)
