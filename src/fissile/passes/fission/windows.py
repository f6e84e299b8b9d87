"""Restricts an element function to one piece, and each array that it reads to a window.

(i < n) -> x[i] + x[n - 1 - i] + y[z[i]]
->  (j < count) -> a[first + j - start_a] + b[n - 1 - first - j - start_b] + y[c[j]]
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from fissile.analysis.accesses import plain_terms
from fissile.analysis.bounds.ranges import Interval, Ranges
from fissile.analysis.loop_nests import indices_of
from fissile.ir.array import (
    After,
    Border,
    Const,
    Index,
    IndexVar,
    Input,
    Lambda,
    affine,
    build,
)
from fissile.ir.array.build import replaced
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, instantiate, postorder, rewrite_inside
from fissile.passes.fission.outlining import Host, slot
from fissile.passes.fission.scalars import Values

#: The bounds of a piece.
FIRST, COUNT = slot(), slot()
#: Reads that lie further apart than this get a window each.
_NEAR = 256


class Window(NamedTuple):
    """The items of `array` from `start` on `axis`. Past either end, it goes round the axis."""

    array: Node
    axis: int
    part: Input
    start: Node
    length: Node
    #: Where it is read. With none, it has the bounds of the piece.
    positions: Nodes = ()
    wraps: bool = False


def window(array: Node, axis: int, start: Node = FIRST, length: Node = COUNT) -> Window:
    part = slot(array.dtype, replaced(array.shape, axis, length))
    return Window(array, axis, part, start, length)


@dataclass
class Footprint:
    """What a piece reads of its arrays. Arrays that have no window here are read whole."""

    ids: frozenset[int]
    windows: list[Window] = field(default_factory=list)
    #: The index that is split, and its bounds in terms of those of the piece.
    index: IndexVar | None = None
    first: Node = FIRST
    count: Node = COUNT
    #: The arrays that give the bounds of inner loops, as the offsets of segments do.
    tables: list[Node] = field(default_factory=list)

    def intervals(
        self, values: Values, first: int, stop: int, read: Callable[[Node], NDArray[Any]]
    ) -> Ranges:
        found = _PieceRanges(self, values, read)
        if self.first is not FIRST:
            own = Values({**values, FIRST: first, COUNT: stop - first})
            first, stop = own[self.first], own[self.first] + own[self.count]
        if self.index is not None:
            found.known[self.index] = first, max(first, stop - 1)
        return found

    def bounds(
        self, values: Values, first: int, stop: int, read: Callable[[Node], NDArray[Any]]
    ) -> list[tuple[int, int]]:
        """The start and stop of each window, for one piece. `read` brings an array to the host."""
        intervals, bounds = self.intervals(values, first, stop, read), []
        for each in self.windows:
            ends = [end for position in each.positions for end in intervals.of(position)]
            low, high = (min(ends), max(ends) + 1) if ends else (first, stop)
            extent = values[each.array].shape[each.axis]
            if not each.wraps or not extent:
                low = max(0, min(low, extent - 1))
                high = min(extent, max(high, low + 1))
            bounds.append((low, high))
        return bounds


class _PieceRanges(Ranges):
    """It also knows the host's scalars, and the items of the footprint's tables."""

    def __init__(
        self, footprint: Footprint, values: Values, read: Callable[[Node], NDArray[Any]]
    ) -> None:
        super().__init__()
        self._footprint, self._values, self._read = footprint, values, read

    def find(self, node: Node, levels: int) -> Interval | None:
        if node.free <= self._footprint.ids:
            return (int(self._values[node]),) * 2
        if isinstance(node, Index) and node.array in self._footprint.tables:
            low, high = self.of(node.indices[0], levels)
            items = self._read(node.array)[max(0, low) : max(0, high + 1)]
            return (int(items.min()), int(items.max())) if items.size else (0, 0)
        return super().find(node, levels)


def restricted(
    host: Host, element: Lambda, axis: int | None, first: Node = FIRST, count: Node = COUNT
) -> tuple[Lambda, Footprint]:
    """`element` for `count` values of its index `axis` from `first`; with None, for all."""
    indices = indices_of(element)
    index = None if axis is None else indices[axis]
    footprint = Footprint(host.ids, index=index, first=first, count=count)
    reads = _Finder(host, element, footprint).reads()

    def rule(node: Node, made: Node) -> Node | None:
        if node not in reads:
            return None
        assert isinstance(made, Index)
        own, wraps = reads[node]
        return Index(
            own.part, replaced(made.indices, own.axis, _within(made.indices[own.axis], own, wraps))
        )

    token = build.token()
    at = build.index_vars(count if each is index else each.extent for each in indices)
    whole = [build.prim("add", first, j) if i is index else j for i, j in zip(indices, at)]
    return Lambda(token, at, *instantiate(rewrite_inside(element, rule), whole, token)), footprint


def _within(position: Node, own: Window, wraps: bool) -> Node:
    if isinstance(position, After):
        return build.after(position.waits, _within(position.value, own, wraps))
    return build.prim("subtract", position.operands[1] if wraps else position, own.start)


class _Finder:
    def __init__(self, host: Host, element: Lambda, footprint: Footprint) -> None:
        self.host, self.footprint, self.index = host, footprint, footprint.index
        self.body = body_of(element)
        inner = [n.extent for n in self.body if isinstance(n, IndexVar) and self._moves(n.extent)]
        footprint.tables = [
            array for array in self._arrays(inner) if array.rank == 1 and array.dtype.kind in "iu"
        ]

    def _moves(self, node: Node) -> bool:
        return self.index is not None and self.index.id in node.free

    def _within(self, roots: list[Node]) -> list[Node]:
        return postorder(roots, lambda node: () if self.host.has(node) else node.operands)

    def _arrays(self, roots: list[Node]) -> list[Node]:
        return [node for node in self._within(roots) if node.rank and self.host.has(node)]

    def reads(self) -> dict[Node, tuple[Window, bool]]:
        """For each read that gets a window: that, and whether the read wraps round its axis."""
        groups: dict[Node, dict[tuple[int, Hashable], list[tuple[Index, Node]]]] = defaultdict(dict)
        whole: set[Node] = set()
        for node in self.body:
            arrays = [each for each in node.operands if each.rank and self.host.has(each)]
            axis = self._axis(node) if arrays and isinstance(node, Index) else None
            if axis is None or not isinstance(node, Index):
                whole.update(arrays)
                continue
            position = self._straight(build.unpinned(node.indices[axis]), node.array.shape[axis])
            near = (affine.unpinned_form(position)[1] + _NEAR // 2) // _NEAR
            terms = {t: s for t, s in plain_terms(position).items() if not _is_short(t)}
            key = axis, (near, frozenset(terms.items()))
            groups[node.array].setdefault(key, []).append((node, position))
        found: dict[Node, tuple[Window, bool]] = {}
        for array in [each for each in groups if each not in whole]:
            for (axis, _), reads in groups[array].items():
                wraps = [build.unpinned(read.indices[axis]) is not at for read, at in reads]
                made = self._window(array, axis, tuple({at: None for _, at in reads}), any(wraps))
                self.footprint.windows.append(made)
                found.update({read: (made, each) for (read, _), each in zip(reads, wraps)})
        return found

    def _axis(self, read: Index) -> int | None:
        """The axis on which `read` keeps to a part of its array."""
        for axis, position in enumerate(read.indices):
            is_known = set(self._arrays([build.unpinned(position)])) <= set(self.footprint.tables)
            if self._moves(position) and is_known:
                return axis
        if self.index is None:
            return None if self._arrays([read.indices[0]]) else 0
        terms = affine.unpinned_form(read.indices[0])[0]
        return 0 if all(term.free <= self.host.ids for term in terms) else None

    def _straight(self, index: Node, extent: Node) -> Node:
        """`index` before it wraps round its axis, if it then keeps step with the split index."""
        if not isinstance(index, Border) or index.rule != "wrap" or index.length is not extent:
            return index
        steady = all(
            abs(scale) == 1 and (term is self.index or _is_short(term))
            for term, scale in affine.unpinned_form(index.position)[0].items()
            if not term.free <= self.host.ids
        )
        return index.position if steady and affine.is_small(index.position) else index

    def _window(self, array: Node, axis: int, positions: Nodes, wraps: bool) -> Window:
        index = self.index
        plain = positions == (index,) and self.footprint.first is FIRST and not wraps
        if plain and index is not None and index.extent is array.shape[axis]:
            return window(array, axis)
        return window(array, axis, slot(), slot())._replace(positions=positions, wraps=wraps)


def _is_short(term: Node) -> bool:
    extent = term.extent if isinstance(term, IndexVar) else None
    return isinstance(extent, Const) and extent.value <= _NEAR
