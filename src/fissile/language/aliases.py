"""Arrays that are one and the same on some paths, so that a write to either may show in both.

    t = a if c else b       ->  t is a new cell, linked to `a` where c and to `b` where not c
    t[0] = 1                ->  only the cell of `t` changes
    a                       ->  cond(c, t, a)

The cost falls on the read, so a program that never looks back at `a` pays nothing.
"""

from collections.abc import Collection, Iterable

from fissile.ir import build
from fissile.ir.array import FALSE, TRUE, Reshape
from fissile.ir.build import prim
from fissile.ir.errors import Unsupported
from fissile.ir.node import Node
from fissile.language import scope
from fissile.language.storage import Cell

_BOTH = (
    "a run-time branch or loop chose which array a variable names, and arrays that it may name "
    "were then assigned into both through it and directly: use one name, or choose a `.copy()`"
)


class Link:
    """`alias` is the array `source` wherever `flag` holds."""

    def __init__(self, alias: Cell, source: Cell, flag: Node, group: object, is_ahead: bool):
        self.alias, self.source, self.flag = alias, source, flag
        #: The branch or loop that made it. Its results are taken to be distinct from each other.
        self.group = group
        self._chosen: dict[tuple[Node, Node], Node] = {}
        self.rebase()
        if is_ahead:
            del self._own[alias], self._shown[alias]
        for cell in (alias, source):
            cell.links += (self,)
        scope.scopes()[-1].links.append(self)
        if is_ahead or source.is_written:
            alias.mark_written()

    def rebase(self) -> None:
        """Notes that the two agree now."""
        ends = self.alias, self.source
        self._own = {cell: cell.stored for cell in ends}
        self._shown = {cell: _seen(cell, {self.group}) for cell in ends}

    def _news(self, of: Cell, passed: set[object]) -> Node | None:
        now = _seen(of, passed | {self.group})
        return None if now is self._shown.get(of) else now

    @property
    def is_ahead(self) -> bool:
        """Whether the alias has writes that the source lacks."""
        return self.alias.is_written and self._news(self.alias, set()) is not None

    def update(self, cell: Cell, value: Node, passed: set[object]) -> Node:
        """`value`, that of `cell`, after the writes to the other end."""
        if self.group in passed or not self.alias.is_open:
            return value
        if (new := self._news(self.source if cell is self.alias else self.alias, passed)) is None:
            return value
        if cell.stored is not self._own.get(cell):
            raise scope.mistake(Unsupported, _BOTH)
        if (new, value) not in self._chosen:
            fitted = lambda at: [new if new.shape == value.shape else Reshape(at, new, value.shape)]
            (self._chosen[new, value],) = build.branch(self.flag, fitted, lambda _: [value])
        return self._chosen[new, value]


def _seen(cell: Cell, passed: set[object]) -> Node:
    value = cell.stored
    for link in cell.links if cell.is_written else ():
        value = link.update(cell, value, passed)
    return value


def _upward(cell: Cell) -> list[Link]:
    return [link for link in cell.links if link.alias is cell]


def is_ahead(cell: Cell) -> bool:
    """Whether `cell`, an alias made in this scope, has writes that its sources lack."""
    home = scope.innermost()
    return home is not None and any(x.is_ahead for x in _upward(cell) if x in home.links)


def sources(cell: Cell, kept: Collection[Cell] | None = None) -> dict[Cell, Node]:
    """The arrays that `cell` may be, and where: those `kept`, or else those that are in scope."""
    found: dict[Cell, Node] = {}
    pending: list[tuple[Cell, Node]] = [(cell, TRUE)]
    while pending:
        each, flag = pending.pop()
        if each.is_open if kept is None else each in kept:
            found[each] = prim("bitwise_or", found.get(each, FALSE), flag)
        else:
            pending += [(x.source, prim("bitwise_and", flag, x.flag)) for x in _upward(each)]
    return found


def write_back(carried: Iterable[Cell] = ()) -> None:
    """Ends a branch or a loop's body: gives the sources the writes to its aliases but `carried`."""
    links, kept = scope.scopes()[-1].links, set(carried)
    for source in dict.fromkeys([x.source for x in links if x.alias not in kept and x.is_ahead]):
        if not any(source is link.alias for link in links):
            source.set(source.node)
            for link in links:
                if link.source is source:
                    link.rebase()
