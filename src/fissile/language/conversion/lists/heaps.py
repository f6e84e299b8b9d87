"""Lists that are items of other lists, or share a name at run time: each is a handle into a heap.

    rows[i][j]    ->  h = rows[i]; items[starts[h] + j], where j < lengths[h]

A list that outgrows its room moves to the end of the heap with twice as much. Nothing is freed
until the call ends.
"""

from collections.abc import Callable, Sequence

from fissile.ir.array import build
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import I64
from fissile.language.conversion.lists.vectors import Column, Format, Run, Vector, minus, plus, when
from fissile.language.trace import scope

#: The fields of a list's header. Its room in the heap ends at its limit.
START, LENGTH, LIMIT = range(3)


class Heap:
    def __init__(self, formats: Sequence[Format]) -> None:
        self.home = scope.innermost()
        # What is absent or unbound holds zeros, so handle 0 must be a list too.
        self.headers = Vector.holding([Format(I64)] * 3, Run(ONE, (Column.repeating(ZERO),) * 3))
        self.items = Vector.empty(formats)

    @property
    def is_open(self) -> bool:
        return self.home is None or self.home in scope.scopes()

    def allocate(self, count: Node, length: Node, contents: Run) -> Node:
        """The first of `count` consecutive handles, to lists with `length` each of `contents`."""
        first, top = self.headers.length, self.items.length
        if contents.length is not ZERO:
            self.items.extend(contents)

        def start(k: Node, _: Nodes) -> Node:
            return plus(top, prim("multiply", k, length))

        limits = Column(I64, (), lambda k, at: plus(start(k, at), length))
        self.headers.extend(Run(count, (Column(I64, (), start), Column.repeating(length), limits)))
        return first

    def allocate_uneven(self, lengths: Node, ends: Node, contents: Run) -> Node:
        """The same, for lists of `lengths`, which end at `ends` in `contents`."""
        first, top = self.headers.length, self.items.length
        self.items.extend(contents)
        own, end = (
            Column.of(lengths),
            Column(I64, (), lambda k, _: plus(top, build.index(ends, (k,)))),
        )
        start = Column(I64, (), lambda k, at: minus(end.read(k, at), own.read(k, at)))
        self.headers.extend(Run(lengths.shape[0], (start, own, end)))
        return first


class Row:
    """One list in a heap. It has the interface of a `Vector`."""

    def __init__(self, heap: Heap, handle: Node) -> None:
        self.heap, self.handle = heap, handle
        self._site = scope.site(IndexError, "list handle out of range")

    def _header(self, field: int) -> Node:
        array = self.heap.headers.arrays[field]
        # The check never fails: see `Run.room`.
        return build.index(array, (build.bounded(self.handle, array.shape[0], self._site),))

    @property
    def length(self) -> Node:
        return self._header(LENGTH)

    @property
    def version(self) -> Nodes:
        return self.heap.headers.arrays

    @property
    def obstacle(self) -> str | None:
        return self.heap.headers.obstacle

    def run(self) -> Run:
        return self.heap.items.part(self._header(START), self.length)

    def reserve(self, extra: Node, like: Run) -> None:
        items, headers = self.heap.items, self.heap.headers
        if any(column.trailing for column in like.columns):
            items.reserve(ZERO, like)
        if extra is ZERO:
            return
        start, length, limit = map(self._header, (START, LENGTH, LIMIT))

        def move() -> None:
            old, top = self.run().detached(), items.length
            room = plus(length, length, extra, ONE)
            items.reserve(room, old)
            items.write(old, lambda k: plus(top, k))
            items.resize(plus(top, room))
            headers.write_field(START, self.handle, top)
            headers.write_field(LIMIT, self.handle, plus(top, room))

        when(prim("less", minus(limit, start), plus(length, extra)), move)

    def write(self, run: Run, target: Callable[[Node], Node]) -> None:
        start = self._header(START)
        self.heap.items.write(run, lambda k: plus(start, target(k)))

    def extend(self, run: Run) -> None:
        end = self.length
        self.reserve(run.length, run)
        self.write(run, lambda k: plus(end, k))
        self.resize(plus(end, run.length))

    def resize(self, length: Node, dropped: Node = ZERO) -> None:
        if dropped is not ZERO:
            self.heap.headers.write_field(START, self.handle, plus(self._header(START), dropped))
        self.heap.headers.write_field(LENGTH, self.handle, length)
