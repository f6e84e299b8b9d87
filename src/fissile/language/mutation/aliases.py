"""Arrays that share their items on some paths, so that a write to one may show in another.

    t = a if c else b       ->  t is a new cell, the same as `a` where c and as `b` where not c
    t[0] = 1                ->  only the cell of `t` changes
    a                       ->  cond(c, t, a)

A write leaves the whole array in its cell, so of the cells that are the same, the latest is right.
The cost falls on the read: a program that never looks back at `a` pays nothing.

A cell that may be a view is the exception. Its writes go on at once to the array that it shows,
and it is read again from there whenever that has changed.
"""

import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fissile.ir.array import FALSE, TRUE, Reshape, build
from fissile.ir.array.build import prim, unravel
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Site, Unsupported
from fissile.language.memory.storage import Cell, Journal, now
from fissile.language.memory.tiles import RegisterArray
from fissile.language.trace import scope

_TANGLED = (
    "two arrays share items, and one is read after the other is assigned into; this branch or loop "
    "hides how, as by binding a view of another type or two of a new array: bind a `.copy()`"
)


def both(*flags: Node) -> Node:
    return build.conjunction(flags)


def either(left: Node, right: Node) -> Node:
    return prim("bitwise_or", left, right)


def offset(strides: Nodes, indices: Nodes) -> Node:
    """A row-major position. `strides` starts with that of the first item."""
    total = strides[0]
    for stride, index in zip(strides[1:], indices, strict=True):
        total = prim("add", total, prim("multiply", stride, index))
    return total


class StridedView(NamedTuple):
    """A view of `root`, through strides that only the running program knows."""

    root: Cell | RegisterArray
    strides: Nodes
    #: The contents of `root` when the view was taken.
    then: Nodes

    def source(self, indices: Nodes) -> Nodes:
        return unravel(offset(self.strides, indices), self.root.shape)


class _Family:
    """What cells that are linked, however distantly, have in common."""

    def __init__(self, member: "AliasSet") -> None:
        self.members = [member]
        self.written: dict[Cell, None] = {}
        self.tangles: list[tuple[Cell, Cell, Node, Site]] = []

    def absorb(self, other: "_Family") -> None:
        if len(other.members) > len(self.members):
            other.absorb(self)
        elif other is not self:
            self.members += other.members
            self.written |= other.written
            self.tangles += other.tangles
            for member in other.members:
                member.family = self


class AliasSet:
    """The links of a cell to older ones. Each holds where its flag does."""

    def __init__(self, cell: Cell, group: object = None) -> None:
        self.cell, self.family = cell, _Family(self)
        #: The branch or loop that made it. Of its results, only `twins` are the same array.
        self.group = group
        self.sources: dict[Cell, Node] = {}
        self.twins: dict[Cell, Node] = {}
        #: Its own, and those of its sources.
        self.views: dict[StridedView, Node] = {}
        #: Those with which it shares items in a way that cannot be followed.
        self.tangles: dict[Cell, Node] = {}
        self._same: dict[Cell, Node] = {}
        self._made: dict[tuple[object, ...], Node] = {}
        self._last: tuple[object, Node] = None, cell.stored
        cell.alias_set = self
        if group is not None:
            scope.scopes()[-1].aliases.append(cell)

    def _join(self, other: Cell) -> "AliasSet":
        alias_set: AliasSet = other.alias_set or AliasSet(other)
        self.family.absorb(alias_set.family)
        return alias_set

    def link(self, source: Cell, flag: Node) -> None:
        alias_set = self._join(source)
        if alias_set.group is self.group:
            self.twins[source] = flag
            return
        self.sources[source] = flag
        for view, where in alias_set.views.items():
            self.views[view] = either(self.views.get(view, FALSE), both(flag, where))

    def show(self, root: Cell | RegisterArray, strides: Nodes, flag: Node) -> None:
        view = StridedView(root, strides, root.contents)
        self.views[view] = either(self.views.get(view, FALSE), flag)

    def tangle(self, other: Cell, flag: Node) -> None:
        self._join(other)
        self.tangles[other] = flag
        self.family.tangles.append((self.cell, other, flag, scope.site(Unsupported, _TANGLED)))

    def note_write(self) -> None:
        self.family.written[self.cell] = None

    def same(self, other: Cell) -> Node:
        if other not in self._same:
            self._same[other] = same(self.cell, other)
        return self._same[other]

    def present(self, value: Node) -> Node:
        """`value`, which the cell holds, after the later writes to others."""
        key = value, now(), scope.innermost()
        if key != self._last[0]:
            self._last = key, self._updated(value)
        return self._last[1]

    def _updated(self, value: Node) -> Node:
        since = self.cell.time
        later = [x for x in self.family.written if x.time > since and x.is_written and x.is_open]
        for other in sorted(later, key=lambda cell: cell.time):
            self._require_untangled(other)
            if (flag := self.same(other)) is not FALSE:
                value = self._chosen(flag, other.stored, None, value)
        for view, flag in self.views.items():
            if view.root.contents != view.then or self.cell.is_written:
                value = self._chosen(flag, view.root.node, view, value)
        return value

    def _chosen(self, flag: Node, new: Node, view: StridedView | None, old: Node) -> Node:
        def fitted(at: Node) -> Nodes:
            if view is not None:
                if not old.rank:
                    return (build.index(new, [build.pin(at, i) for i in view.source(())]),)
                read = lambda indices: [build.index(new, view.source(indices))]
                return build.generate(at, old.shape, read).results
            return (new if new.shape == old.shape else Reshape(at, new, old.shape),)

        key = flag, new, view, old
        if key not in self._made:
            (self._made[key],) = build.branch(flag, fitted, lambda _: [old])
        return self._made[key]

    def _require_untangled(self, written: Cell) -> None:
        for first, second, flag, site in self.family.tangles:
            for mine, theirs in (first, second), (second, first):
                if first.is_open and self.same(mine) is not FALSE:
                    clash = both(flag, self.same(mine), written.alias_set.same(theirs))
                    scope.require(prim("invert", clash), site)


def same(first: Cell, second: Cell) -> Node:
    """Whether two cells are one array."""
    found: Node = FALSE
    flags: dict[tuple[Cell, Cell], Node] = {}
    youngest_first: list[tuple[int, int, int, Cell, Cell]] = []

    def reach(one: Cell, other: Cell, flag: Node) -> None:
        old, young = sorted((one, other), key=lambda cell: cell.birth)
        if (old, young) not in flags:
            heapq.heappush(youngest_first, (-young.birth, -old.birth, len(flags), old, young))
        flags[old, young] = either(flags.get((old, young), FALSE), flag)

    reach(first, second, TRUE)
    while youngest_first:
        old, young = heapq.heappop(youngest_first)[-2:]
        flag = flags[old, young]
        if old is young:
            found = either(found, flag)
        elif not (
            old.alias_set and young.alias_set and old.alias_set.family is young.alias_set.family
        ):
            continue
        elif old.alias_set.group is young.alias_set.group:
            found = either(found, both(flag, young.alias_set.twins.get(old, FALSE)))
        else:
            for source, where in young.alias_set.sources.items():
                reach(old, source, both(flag, where))
    return found


def _outer_sources(aliases: Iterable[Cell]) -> Iterator[Cell]:
    """The arrays from outside the innermost scope with which `aliases` may share items."""
    home, pending, seen = scope.innermost(), list(aliases), set()
    while pending:
        if (cell := pending.pop()) not in seen:
            seen.add(cell)
            if cell.owner is not home:
                yield cell
            elif cell.alias_set:
                pending += [*cell.alias_set.sources, *cell.alias_set.tangles]


def write_back(journal: Journal, carried: Iterable[Cell] = ()) -> None:
    """Ends a branch or a loop's body, whose aliases die unless they are `carried`.

    Their sources take their writes, and what `journal` has seen written is brought up to date.
    """
    kept = set(carried)
    dying = [cell for cell in scope.scopes()[-1].aliases if cell.is_written and cell not in kept]
    for cell in dict.fromkeys([*_outer_sources(dying), *journal.written]):
        if cell.alias_set and (node := cell.node) is not cell.stored:
            cell.hold(node)
