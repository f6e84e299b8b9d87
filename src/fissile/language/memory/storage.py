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
    set_together(cells, results)            # the cells of either side, outside the branch

A loop traces its body once to find the cells, and restores them. It then traces it again, starting
with `set_together` inside the body's scope, for a `cell.variable()` of each. It ends, like a
branch, with `restore` and then the results. `a += b` leaves the name `a` bound to the same handle:
such a name is no state of its own, since its cell is.
"""

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeAlias

from fissile.ir.array import FALSE, TRUE, Input, Var, build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Unsupported
from fissile.ir.types import DType
from fissile.language.trace import scope
from fissile.language.trace.scope import Scope, mistake
from fissile.language.trace.state import current


class Unwritable(Unsupported, TypeError):
    """Plain Python could assign there, as in the function of `np.apply_along_axis`."""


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

_tick = itertools.count(1).__next__
_State: TypeAlias = tuple[Node, Scope | None, int, bool]


def require_open(home: Scope | None) -> None:
    """Refuses a value that was made in `home`, unless that is still being traced."""
    if home is not None and home not in scope.scopes():
        raise mistake(TypeError, _ESCAPED)


class Cell:
    """The present value of a mutable array, or of one item of an `fs.local`."""

    __slots__ = (
        "__weakref__",
        "_home",
        "_node",
        "alias_set",
        "birth",
        "doubtful",
        "frozen",
        "handle",
        "identity",
        "input",
        "is_array",
        "is_written",
        "layout",
        "on_write",
        "owner",
        "read_only",
        "reads",
        "time",
    )

    def __init__(self, node: Node) -> None:
        self._node = node
        #: The scopes in which the present node, and the cell itself, were made.
        self._home = self.owner = scope.innermost()
        self.birth = _tick() if current.past is None else current.past
        #: Its ties to the cells that share its items on some paths: see `aliases`.
        self.alias_set: Any = None
        #: The last write, to any cell, that the node is known to reflect.
        self.time = current.now
        self.is_written = False
        #: How often its value has been asked for.
        self.reads = 0
        #: Why it may not be assigned into any more: see `freeze`.
        self.frozen: str | None = None
        #: NumPy's strides for it, unless they are row-major: see `layouts`.
        self.layout: Any = None
        #: The views that are taken to see its writes, and might be copies in NumPy.
        self.doubtful: Any = ()
        #: A check to make before any write.
        self.on_write: Callable[[], None] | None = None
        #: A weak reference to the `Acc` that owns it, for `base`.
        self.handle: Any = None
        #: See `origins.identity`.
        self.identity: Node | None = None
        #: The input whose memory it is.
        self.input: Input | None = None
        #: Flags, since paths may differ. What has no axes and is no array is a NumPy scalar.
        self.is_array: Node = TRUE if node.rank else FALSE
        self.read_only: Node = FALSE
        if self.owner is None:
            _note_holder(self)

    @property
    def node(self) -> Node:
        require_open(self._home)
        self.reads += 1
        return self.alias_set.present(self._node) if self.alias_set else self._node

    @property
    def stored(self) -> Node:
        """The value without the later writes to its aliases."""
        self.reads += 1
        return self._node

    @property
    def dtype(self) -> DType:
        return self._node.dtype

    @property
    def shape(self) -> Nodes:
        return self._node.shape

    @property
    def is_open(self) -> bool:
        return self.owner is None or self.owner in scope.scopes()

    @property
    def contents(self) -> Nodes:
        return (self.node,)

    def variable(self) -> Var:
        """A new variable that can stand for the cell in a loop's state. It keeps the extents."""
        return Var(build.fresh_id(), self._node.dtype, self._node.shape)

    @property
    def obstacle(self) -> str | None:
        """Why it cannot be assigned here."""
        for open_ in reversed(scope.scopes()):
            if open_ is self.owner:
                break
            if open_.kind in _OUTSIDE:
                return _OUTSIDE[open_.kind]
        return None

    def require_writable(self) -> None:
        require_open(self.owner)
        if (obstacle := self.obstacle) is not None:
            raise mistake(Unwritable, obstacle)

    def set(self, node: Node) -> None:
        """Assigns `node`, which belongs to the innermost scope. Every open journal notes it."""
        family = self.alias_set.family.members if self.alias_set else ()
        for cell in (self, *[member.cell for member in family]):
            if cell.on_write:
                cell.on_write()
            for view in tuple(cell.doubtful):
                view.doubt()
            if cell.frozen and (cell is self or self.alias_set.same(cell) is not FALSE):
                raise mistake(Unsupported, cell.frozen)
        current.now = _tick()
        self.hold(node)

    def hold(self, node: Node) -> None:
        """Like `set`, for a `node` that reflects every write so far and so is no new one."""
        assert (node.dtype, node.rank) == (self._node.dtype, self._node.rank)
        self.require_writable()
        if node is self._node and not self.alias_set:
            return
        for journal in current.journals:
            if self.birth < journal._start:
                journal._before.setdefault(self, self._state)
        self._state = node, scope.innermost(), current.now, True
        if self.alias_set:
            self.alias_set.note_write()
        if self._home is None:
            _note_holder(self)

    @contextmanager
    def holding(self, node: Node) -> Iterator[None]:
        """For a while it holds `node`, which has the same items. That counts as no write."""
        before, self._node = self._node, node
        try:
            yield
        finally:
            self._node = before if self._node is node else self._node

    def settle(self, value: Input) -> None:
        """Takes the computed `value` in place of its node, and lets go of all that led to it."""
        if self.alias_set:
            return
        self._node = value
        if self.layout is not None:
            self.layout.strides  # noqa: B018  (until they are known, it holds its operands' layouts)
        if self.handle and (handle := self.handle()) is not None and handle._place is self:
            handle._node = value

    @property
    def _state(self) -> _State:
        return self._node, self._home, self.time, self.is_written

    @_state.setter
    def _state(self, state: _State) -> None:
        self._node, self._home, self.time, self.is_written = state


def _note_holder(cell: Cell) -> None:
    """A node has weak references to the cells that hold it outside every scope: see `demand`."""
    if (node := cell._node).operands and type(node) is not Input:
        state = node.__dict__
        others = [each for each in state["holders"] if each()] if "holders" in state else ()
        state["holders"] = {*others, weakref.ref(cell)}


def cells_holding(node: Node) -> list[Cell]:
    cells = [each() for each in node.__dict__.get("holders", ())]
    return [cell for cell in cells if cell is not None and cell.stored is node]


def freeze(array: Any, reason: str) -> None:
    """Refuses later writes to the `Acc` `array`, of which something has kept a copy for itself.

    No journal undoes this, so it holds for the next step of a loop too.
    """
    root = getattr(array.place, "root", array.place)
    for cell in (root,) if isinstance(root, Cell) else root._cells.flat:
        cell.frozen = reason


def now() -> int:
    """A number that grows whenever the value of a cell may have changed."""
    return current.now


def set_together(cells: Iterable[Cell], nodes: Iterable[Node]) -> None:
    """Gives `cells` their values after a branch or a step. Those already agree with each other."""
    current.now = _tick()
    for cell, node in zip(cells, nodes):
        cell.hold(node)


class Journal:
    """A context manager that notes the writes to cells older than itself. Journals nest.

    An exception that leaves the block undoes those writes.
    """

    def __init__(self) -> None:
        self._start = _tick()
        self._before: dict[Cell, _State] = {}

    def __enter__(self) -> Self:
        current.journals.append(self)
        return self

    def __exit__(self, error: object, *details: object) -> None:
        current.journals.pop()
        if error is not None:
            self.restore()

    @property
    def written(self) -> list[Cell]:
        """The cells that no longer hold what they did, in the order of their first writes."""
        return [
            cell
            for cell, (node, _, time, _) in self._before.items()
            if cell._node is not node or (cell.alias_set and cell.time != time)
        ]

    def snapshot(self) -> dict[Cell, Node]:
        """What each written cell holds now. It may be taken after the scope has closed."""
        return {cell: cell._node for cell in self.written}

    def restore(self) -> None:
        """Gives every cell back what it held before. `written` is then empty."""
        for cell, state in self._before.items():
            cell._state = state
        self._before.clear()
        current.now = _tick()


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
        current.past = self._time
        try:
            with scope.rewound(self.depth):
                yield
        finally:
            current.past = None
