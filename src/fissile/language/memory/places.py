"""Where an `Acc` reads and writes: a cell, a tile, or a chain of views of one."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from fissile.ir.array import FALSE, Bounded, Const, build
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import DType
from fissile.language.memory.storage import Cell
from fissile.language.memory.tiles import RegisterArray
from fissile.language.trace import scope

#: From the indices of a view to those of what it views, which must be in range.
IndexMap: TypeAlias = Callable[[Nodes], Sequence[Node]]


def remap(node: Node, shape: Nodes, source: IndexMap) -> Node:
    """The array of `shape` that reads `node` at `source(indices)`."""
    if not shape:
        return build.index(node, source(()))
    op = build.generate(scope.anchor(), shape, lambda at: [build.index(node, source(at))])
    return scope.results(op)[0]


class Lens(NamedTuple):
    """How a view of another element type shows the bytes of its parent."""

    dtype: DType
    #: From the indices of an item to how many bytes into its `source` it starts.
    shift: Callable[[Nodes], Node]
    #: From the parent's value, and the indices of an item and its new value, to the indices and the
    #: new value of each item of the parent that it lies in.
    patch: Callable[[Node, Nodes, Node], list[tuple[Nodes, Node]]]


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
    #: Where `source` is not affine: whether it becomes so among items with the parent's strides.
    is_affine: Callable[[Nodes], Node] | None = None
    #: The view's strides from the parent's, where there is a better way than to sample `source`.
    strides: Callable[[Nodes], Nodes] | None = None
    #: Whether each index of the parent follows at most one of the view's, as in a slice.
    is_box: bool = False
    lens: Lens | None = None
    #: Whether NumPy would allow the writes that it does not, in which items may collide.
    is_refused: bool = False


class View:
    """`parent` through `window`. It is read again only when the root under it has changed."""

    __slots__ = (
        "__weakref__",
        "_base",
        "_home",
        "_node",
        "contiguous",
        "converts",
        "doubt",
        "doubts",
        "dtype",
        "layout",
        "parent",
        "root",
        "window",
        "writable",
    )

    def __init__(self, parent: "Place", window: Window, doubt: Callable[[], None] | None = None):
        """`doubt` is for what NumPy might copy: it is called before that could be seen."""
        self.parent, self.window, self.doubt = parent, window, doubt
        self.root: Cell | RegisterArray = root_of(parent)
        self.dtype: DType = window.lens.dtype if window.lens else parent.dtype
        self.writable: bool = window.writable and is_writable(parent)
        self.contiguous: bool = window.contiguous and is_contiguous(parent)
        self.converts: bool = window.lens is not None or converts(parent)
        self.doubts: tuple[Callable[[], None], ...] = getattr(parent, "doubts", ())
        #: Filled by `layouts`.
        self.layout: Any = None
        if doubt:
            self.doubts += (doubt,)
            self._await_writes(self.root)
        self._refresh()

    @property
    def shape(self) -> Nodes:
        return self.window.shape

    def _await_writes(self, root: Cell | RegisterArray) -> None:
        if isinstance(root, Cell):
            root.doubtful = root.doubtful or weakref.WeakSet()
            root.doubtful.add(self)
            for shown in root.alias_set.views if root.alias_set else ():
                self._await_writes(shown.root)

    def _refresh(self) -> None:
        window = self.window
        if isinstance(self.root, RegisterArray) and not self.converts:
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


def converts(place: Place) -> bool:
    """Whether `place` shows the bytes of its root as other items."""
    return isinstance(place, View) and place.converts


def settle(place: Place) -> None:
    """Makes sure that `place` shares the items of its root in NumPy too."""
    for doubt in place.doubts if isinstance(place, View) else ():
        doubt()


def windows(place: Place) -> list[View]:
    """The views from `place` down to its root."""
    found = []
    while isinstance(place, View):
        found.append(place)
        place = place.parent
    return found


def unit_steps(rank: int) -> list[Nodes]:
    """The indices of the first item, and of its neighbour along each axis."""
    return [tuple([ONE if k == axis else ZERO for k in range(rank)]) for axis in range(-1, rank)]


def byte_offset(place: Place, indices: Nodes, strides: Nodes | None = None) -> Node:
    """Where the item at `indices` starts in the root, given its `strides` or else row-major."""
    shift: Node = ZERO
    for view in windows(place):
        if view.window.lens:
            shift = prim("add", shift, view.window.lens.shift(indices))
        indices = tuple(view.window.source(indices))
    root = root_of(place)
    if strides is None:
        indices, strides = (build.ravel(indices, root.shape),), (build.const(root.dtype.itemsize),)
    for pair in zip(indices, strides, strict=True):
        shift = prim("add", shift, prim("multiply", *pair))
    return shift


def _unchecked(index: Node) -> Node:
    """A constant index without its check, so that comparisons with it fold."""
    if isinstance(index, Bounded) and isinstance(given := build.unpinned(index.index), Const):
        return given if given.value >= 0 else prim("add", given, index.extent)
    return index


def are_disjoint(one: Place, other: Place) -> Node:
    """Where two views of one root are sure to have no item in common."""
    if not all(view.window.is_box for view in windows(one) + windows(other)):
        return FALSE

    def corners(place: Place) -> list[Nodes]:
        last = [prim("subtract", extent, ONE) for extent in place.shape]
        ends = (map(_unchecked, locate(place, at)) for at in ([ZERO] * len(last), last))
        return list(zip(*ends, strict=True))

    apart: Node = FALSE
    for pair in zip(corners(one), corners(other), strict=True):
        for lower, upper in (pair, pair[::-1]):
            below = build.conjunction(prim("less", a, b) for a in lower for b in upper)
            apart = prim("bitwise_or", apart, below)
    return apart


def locate(place: Place, indices: Sequence[Node]) -> Nodes:
    """The indices in the root of the item of `place` at `indices`."""
    while isinstance(place, View):
        indices, place = place.window.source(tuple(indices)), place.parent
    return tuple(indices)


def item_at(place: Place, indices: Sequence[Node]) -> Node:
    root = root_of(place)
    if isinstance(root, RegisterArray) and not converts(place):
        return root.item(locate(place, indices))
    return build.index(place.node, indices)
