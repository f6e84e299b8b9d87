"""Small arrays held as one scalar for each item, so that they stay in registers.

tile[1] = v    ->  item_1 = v
tile[k]        ->  select(k < 2, select(k < 1, item_0, item_1), ...)
tile[k] = v    ->  item_0 = select(k == 0, v, item_0); item_1 = ...
"""

import itertools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fissile.ir.array import FALSE, TRUE, Const, Generate, Index, Map, Result, build, walk
from fissile.ir.array.build import prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import DType
from fissile.language.memory.storage import Cell
from fissile.language.trace import scope

MOST_ITEMS = 1024
#: How many operations deep an array is taken apart into items. The compiler fuses the rest.
_DEEPEST = 64

#: An array of nodes or of cells.
Grid: TypeAlias = NDArray[Any]

#: The items of each array that was assembled from them.
_items: "weakref.WeakKeyDictionary[Node, Grid]" = weakref.WeakKeyDictionary()


def small_shape(shape: Nodes) -> tuple[int, ...] | None:
    """`shape` in Python integers, if it is constant and has few enough items for a tile."""
    known = tuple([extent.value for extent in shape if isinstance(extent, Const)])
    return known if len(known) == len(shape) and math.prod(known) <= MOST_ITEMS else None


class RegisterArray:
    """A mutable array with a cell for each item. Indices into it must be in range."""

    __slots__ = ("_assembled", "_cells", "_zero", "birth", "dtype", "owner", "shape")
    #: As in a `Cell`.
    layout: Any = None
    handle: Any = None
    input: Any = None
    read_only: Node = FALSE

    def __init__(self, shape: tuple[int, ...], dtype: DType, items: Sequence[Node]) -> None:
        self._cells: Grid = np.array([Cell(item) for item in items], object).reshape(shape)
        self._zero = build.const(0, dtype)
        self.dtype, self.owner = dtype, scope.innermost()
        self.birth = min([cell.birth for cell in self._cells.flat[:1]], default=0)
        self._assembled: tuple[Nodes, Node] | None = None
        self.shape: Nodes = tuple([build.const(extent) for extent in shape])

    @property
    def contents(self) -> Nodes:
        return tuple([cell.node for cell in self._cells.flat])

    @property
    def node(self) -> Node:
        contents = self.contents
        if self._assembled is None or self._assembled[0] != contents:
            self._assembled = contents, self.assemble(self.shape, lambda at: at)
        return self._assembled[1]

    def assemble(self, shape: Nodes, source: Callable[[Nodes], Nodes]) -> Node:
        """The array of `shape` that holds the item at `source(indices)`."""
        if not shape:
            return self.item(source(()))
        known = small_shape(shape)
        if known is None or 0 in known:
            op = build.generate(scope.anchor(), shape, lambda at: [self.item(source(at))])
            return scope.results(op)[0]
        items = np.array([self.item(source(at)) for at in build.positions(known)], object).reshape(
            known
        )
        op = build.generate(TRUE, shape, lambda at: [_choose(items, at)])
        node = scope.results(op)[0]
        _items[node] = items
        return node

    def _candidates(self, indices: Nodes) -> tuple[Grid, Nodes]:
        """The cells that `indices` may name, with an axis for each run-time index; and those."""
        key: list[Any] = [i.value if isinstance(i, Const) else slice(None) for i in indices]
        return self._cells[*key, ...], tuple([i for i in indices if not isinstance(i, Const)])

    def item(self, indices: Nodes) -> Node:
        cells, unknown = self._candidates(indices)
        items = np.array([cell.node for cell in cells.flat], object).reshape(cells.shape)
        chosen = _choose(items, unknown) if items.size else self._zero
        # Where the items are all alike, nothing else would need the indices and run their checks.
        alike = items.size == 0 or any(chosen is item for item in items.flat)
        return build.after(unknown, chosen) if alike and unknown else chosen

    def update(self, indices: Nodes, change: Callable[[Node], Node]) -> None:
        """Replaces the item at `indices` by `change(item)`."""
        cells, unknown = self._candidates(indices)
        new = change(self.item(indices))
        for cell, at in zip(cells.flat, build.positions(cells.shape), strict=True):
            hit = build.conjunction(prim("equal", *pair) for pair in zip(unknown, at, strict=True))
            cell.set(prim("select", hit, new, cell.node))

    @property
    def is_open(self) -> bool:
        return self.owner is None or self.owner in scope.scopes()

    @property
    def obstacle(self) -> str | None:
        return next((cell.obstacle for cell in self._cells.flat), None)

    def require_writable(self) -> None:
        for cell in self._cells.flat[:1]:
            cell.require_writable()

    def set(self, node: Node) -> None:
        for cell, item in zip(self._cells.flat, items_of(node, self._cells.shape), strict=True):
            cell.set(item)


def _choose(items: Grid, indices: Nodes) -> Node:
    """`items[indices]`, as a balanced tree of selections."""
    if not indices:
        found: Node = items.item()
        return found

    def between(low: int, high: int) -> Node:
        if high - low == 1:
            return _choose(items[low, ...], indices[1:])
        middle = (low + high) // 2
        below = prim("less", indices[0], build.const(middle))
        return prim("select", below, between(low, middle), between(middle, high))

    return between(0, len(items))


def items_of(array: Node, shape: Sequence[int]) -> list[Node]:
    """The items of `array`, whose shape has been checked, in row-major order.

    Small elementwise arrays, and those made for one call of a scalar function, are taken apart, so
    that arithmetic on whole tiles is arithmetic on scalars.
    """
    within = itertools.dropwhile(lambda open_: open_.kind != "element", scope.scopes())
    varying = frozenset[int]().union(*[open_.ids for open_ in within])
    done: dict[tuple[Node, Nodes], Node] = {}

    def item(node: Node, at: Nodes, depth: int) -> Node:
        if not node.rank:
            return node
        if (node, at) not in done:
            done[node, at] = taken_apart(node, at, depth) or _read(node, at)
        return done[node, at]

    def taken_apart(node: Node, at: Nodes, depth: int) -> Node | None:
        if node in _items and all(isinstance(index, Const) for index in at):
            found: Node = _items[node].item(*[index.value for index in at])  # type: ignore[attr-defined]
            return found
        if depth == _DEEPEST or not (node.free & varying or small_shape(node.shape) is not None):
            return None
        match node:
            case Map():
                args = [item(arg, at, depth + 1) for arg in node.args]
                return prim(node.op, *args, dtype=node.dtype)
            case Result(Generate(_, element), position):
                result = element.results[position]
                pinned = element.effects or element.token.free <= result.free
                if pinned or not isinstance(result, Index):
                    return walk.apply(element, [scope.pin(i) for i in at], scope.anchor())[position]
                values = {param.id: index for param, index in zip(element.params, at, strict=True)}
                shown, *indices = walk.substitute((result.array, *result.indices), values)
                return item(shown, tuple(indices), depth + 1)
        return None

    return [item(array, at, 0) for at in build.positions(shape)]


def _read(array: Node, at: Nodes) -> Node:
    return build.index(array, [scope.pin(at[0]), *at[1:]])
