"""What is mutable while tracing: cells, and the journal that carries them through control flow.

Every `Acc` reads a `Cell`, directly or through views, and assignment gives the cell a new node.
Each item of an `fs.local` is a cell that holds a scalar. A cell never changes its type or shape.

A branch or a loop's body may write cells that were made before it. Whoever traces one makes those
cells results or state of the operation:

    with Journal() as journal, Scope("guarded") as then_scope:
        then_fn()
        after = journal.snapshot()          # {cell: node}, for the older cells that changed
    journal.restore()                       # the other side starts from the same values
    ...                                     # a side that leaves a cell alone yields `cell.node`
    cell.set(result)                        # for each cell of either side, outside the branch

A loop traces its body once to find the cells, and restores them. It then traces it again, starting
with `cell.set(variable)` inside the body's scope, for a `cell.variable()` of each. It ends, like a
branch, with `restore` and then `set`. `a += b` leaves the name `a` bound to the same handle: such
a name is no state of its own, since its cell is.
"""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from fissile.ir import build
from fissile.ir.array import Var
from fissile.ir.node import Node, Nodes
from fissile.language import scope
from fissile.language.scope import Scope, mistake

_ESCAPED = (
    "this value has escaped from the function that was being traced when it was made (a jitted "
    "function, a scalar function, a branch or a loop's body), and means nothing outside it: "
    "return it from that function instead of storing it"
)
_OUTSIDE = {
    "element": (
        "a function given to a collective operation cannot assign into an array from outside it, "
        "since its calls run in parallel: return the value, or write with fs.permute or x.at[i]; "
        "for scratch space, make an fs.local inside the function"
    ),
    "program": (
        "a jitted function cannot assign into an expression that was built outside it: "
        "pass the array as an argument, or assign into a copy"
    ),
}

_tick = itertools.count().__next__


def require_open(home: Scope | None) -> None:
    """Refuses a value that was made in `home`, unless that is still being traced."""
    if home is not None and home not in scope.scopes():
        raise mistake(TypeError, _ESCAPED)


class Cell:
    """The present value of a mutable array, or of one item of an `fs.local`."""

    __slots__ = ("_birth", "_home", "_node", "_owner", "is_written", "links")

    def __init__(self, node: Node) -> None:
        self._node = node
        #: The scopes in which the present node, and the cell itself, were made.
        self._home = self._owner = scope.innermost()
        self._birth = _tick() if _thread.past is None else _thread.past
        #: To the cells that are the same array on some paths: see `aliases`.
        self.links: tuple[Any, ...] = ()
        #: Whether it, or a cell that it is linked to, has ever been assigned.
        self.is_written = False

    @property
    def node(self) -> Node:
        require_open(self._home)
        node = self._node
        for link in self.links if self.is_written else ():
            node = link.update(self, node, set())
        return node

    @property
    def stored(self) -> Node:
        """The value without the writes to linked cells."""
        return self._node

    @property
    def is_open(self) -> bool:
        return self._owner is None or self._owner in scope.scopes()

    def mark_written(self) -> None:
        self.is_written, pending = True, [self]
        while pending:
            for link in pending.pop().links:
                for cell in (link.alias, link.source):
                    if not cell.is_written:
                        cell.is_written = True
                        pending.append(cell)

    @property
    def contents(self) -> Nodes:
        return (self.node,)

    def variable(self) -> Var:
        """A new variable that can stand for the cell in a loop's state. It keeps the extents."""
        return Var(build.fresh_id(), self._node.dtype, self._node.shape)

    def require_writable(self) -> None:
        require_open(self._owner)
        for open_ in reversed(scope.scopes()):
            if open_ is self._owner:
                return
            if open_.kind in _OUTSIDE:
                raise mistake(TypeError, _OUTSIDE[open_.kind])

    def set(self, node: Node) -> None:
        """Assigns `node`, which belongs to the innermost scope. Every open journal notes it."""
        assert (node.dtype, node.rank) == (self._node.dtype, self._node.rank)
        self.require_writable()
        if node is self._node:
            return
        for journal in _thread.journals:
            if self._birth < journal._start:
                journal._before.setdefault(self, (self._node, self._home))
        self._node, self._home = node, scope.innermost()
        if not self.is_written:
            self.mark_written()


class Journal:
    """A context manager that notes the writes to cells older than itself. Journals nest.

    An exception that leaves the block undoes those writes.
    """

    def __init__(self) -> None:
        self._start = _tick()
        self._before: dict[Cell, tuple[Node, Scope | None]] = {}

    def __enter__(self) -> Self:
        _thread.journals.append(self)
        return self

    def __exit__(self, error: object, *details: object) -> None:
        _thread.journals.pop()
        if error is not None:
            self.restore()

    @property
    def written(self) -> list[Cell]:
        """The cells that no longer hold what they did, in the order of their first writes."""
        return [cell for cell, (node, _) in self._before.items() if cell._node is not node]

    def snapshot(self) -> dict[Cell, Node]:
        """What each written cell holds now. It may be taken after the scope has closed."""
        return {cell: cell._node for cell in self.written}

    def restore(self) -> None:
        """Gives every cell back what it held before. `written` is then empty."""
        for cell, (node, home) in self._before.items():
            cell._node, cell._home = node, home
        self._before.clear()


class Moment:
    """A point in the trace. What is made `again` there is as old as if it had been made then."""

    __slots__ = ("_scopes", "_time")

    def __init__(self) -> None:
        self._scopes, self._time = tuple(scope.scopes()), _tick()

    @property
    def depth(self) -> int:
        """How many of the scopes that were open then still are."""
        return sum(then is now for then, now in zip(self._scopes, scope.scopes()))

    @contextmanager
    def again(self) -> Iterator[None]:
        _thread.past = self._time
        try:
            with scope.rewound(self.depth):
                yield
        finally:
            _thread.past = None


class _Thread(threading.local):
    def __init__(self) -> None:
        self.journals: list[Journal] = []
        self.past: int | None = None


_thread = _Thread()
