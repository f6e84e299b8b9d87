"""Growable storage: a length, and an array with spare room for each field of the items.

    append(v)    ->  if length == capacity: data = a copy with twice the room
                     data[length] = v; length += 1

All of it is in cells, so branches and loops carry it as they do arrays, and a write is in place.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from fissile.ir.array import (
    FALSE,
    TRUE,
    UNKNOWN,
    Const,
    For,
    Permute,
    Result,
    Stored,
    Var,
    affine,
    build,
)
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import F64, DType
from fissile.language.memory.storage import Cell
from fissile.language.staging.branches import Side, join
from fissile.language.trace import scope

#: The room that a vector gains beyond twice its length, so that short ones seldom grow.
_SLACK = build.const(4)
#: No memory holds this many items. Arithmetic on smaller sizes is known not to wrap.
_MOST_ITEMS = 1 << 56


def plus(first: Node, *others: Node) -> Node:
    for other in others:
        first = prim("add", first, other)
    return first


def minus(left: Node, right: Node) -> Node:
    return prim("subtract", left, right)


def times(count: Node, length: Node) -> Node:
    """The size of `count` lists of `length`, neither of which is negative."""
    if ONE in (count, length):
        return prim("multiply", count, length)
    rough = prim("multiply", build.cast(count, F64), build.cast(length, F64))
    site = scope.site(MemoryError, "a list of {} times {} items cannot be stored")
    scope.require(prim("less", rough, build.const(_MOST_ITEMS, F64)), site, count, length)
    return _small(prim("multiply", count, length))


def _small(size: Node) -> Node:
    if affine.is_small(size):
        return size
    return prim("minimum", prim("maximum", size, ZERO), build.const(_MOST_ITEMS))


def when(condition: Node, action: Callable[[], object]) -> None:
    """Traces `action`, which only writes cells, for where `condition` holds."""
    if condition is TRUE:
        action()
    elif condition is not FALSE:
        sides = Side(condition, True, action), Side(condition, False, lambda: None)
        join(condition, sides, ({}, {}))


class Format(NamedTuple):
    """The type of one column. Each of the `extents` of its entries is a constant or `UNKNOWN`."""

    dtype: DType
    extents: Nodes = ()


class Column(NamedTuple):
    """One field of some items. An array is padded to `trailing`, and has columns for its shape."""

    dtype: DType
    trailing: Nodes
    #: From the position of an item, and the indices within it.
    read: Callable[[Node, Nodes], Node]
    #: The array that holds it from position 0, if there is one.
    array: Node | None = None

    @staticmethod
    def of(array: Node, start: Node = ZERO) -> "Column":
        read = lambda k, at: build.index(array, (plus(start, k), *at))
        return Column(array.dtype, array.shape[1:], read, array if start is ZERO else None)

    @staticmethod
    def repeating(value: Node) -> "Column":
        return Column(value.dtype, value.shape, lambda _, at: build.index(value, at))

    def stored(self, length: Node) -> Node:
        """An array that starts with its first `length` entries."""
        if self.array is not None and self.array.shape[0] is length:
            return self.array
        element = lambda at: [self.read(at[0], at[1:])]
        return scope.results(build.generate(scope.anchor(), (length, *self.trailing), element))[0]


class Run(NamedTuple):
    """Some consecutive items, as they are at one moment."""

    length: Node
    columns: tuple[Column, ...]
    #: Equal to `length`, in a form which shows that the arrays hold that many. A read that is
    #: plainly in range may be moved before a write, which then needs no copy.
    room: Node | None = None
    #: An `Acc` whose rows the items are, and not only equal.
    block: Any = None

    def taken(self, length: Node, source: Callable[[Node], Node]) -> "Run":
        """The run that has the item at `source(k)` at each `k`."""

        def moved(column: Column) -> Column:
            return Column(*column[:2], lambda k, at: column.read(source(k), at))

        return Run(length, tuple(map(moved, self.columns)))

    def part(self, start: Node, length: Node) -> "Run":
        return self.taken(length, lambda k: plus(start, k))

    def reversed(self) -> "Run":
        return self.taken(self.length, lambda k: minus(self.length, plus(k, ONE)))

    def detached(self) -> "Run":
        """A copy. While a run still reads a vector, a write to that would have to copy it all."""
        arrays = [Stored(column.stored(self.length)) for column in self.columns]
        return Run(self.length, tuple(map(Column.of, arrays)))


class _Growable(Cell):
    """A cell whose array may be replaced by a larger one."""

    __slots__ = ("_extents",)

    def __init__(self, node: Node, form: Format) -> None:
        super().__init__(node)
        self._extents = (UNKNOWN, *form.extents)

    def variable(self) -> Var:
        return Var(build.fresh_id(), self.dtype, self._extents)


class Vector:
    """The items are at `start` and after, so that a queue can drop its first without a move."""

    def __init__(
        self, formats: Sequence[Format], arrays: Sequence[Node], length: Node, start: Node = ZERO
    ) -> None:
        self._start, self._length = Cell(start), Cell(length)
        self._cells = [_Growable(*pair) for pair in zip(arrays, formats, strict=True)]

    @classmethod
    def empty(cls, formats: Sequence[Format]) -> Self:
        shapes = [(ZERO, *[ZERO if e is UNKNOWN else e for e in f.extents]) for f in formats]
        return cls(formats, [build.zeros(TRUE, s, f.dtype) for f, s in zip(formats, shapes)], ZERO)

    @classmethod
    def holding(cls, formats: Sequence[Format], run: Run) -> Self:
        if run.length is ZERO:
            return cls.empty(formats)
        return cls(formats, [column.stored(run.length) for column in run.columns], run.length)

    @property
    def start(self) -> Node:
        return self._start.node

    @property
    def length(self) -> Node:
        return _closed_form(self._length.node)

    @property
    def arrays(self) -> Nodes:
        return tuple([cell.node for cell in self._cells])

    @property
    def version(self) -> Nodes:
        """It changes whenever the length may have."""
        return self._start.node, self._length.node

    @property
    def obstacle(self) -> str | None:
        return self._length.obstacle

    def run(self) -> Run:
        return self.part(self.start, self.length)

    def part(self, start: Node, length: Node) -> Run:
        """`start` counts from the start of the arrays."""
        start, room = _small(prim("maximum", start, ZERO)), prim("maximum", length, ZERO)
        for array in self.arrays:
            room = prim("minimum", room, minus(array.shape[0], start))
        return Run(length, tuple([Column.of(array, start) for array in self.arrays]), room)

    def reserve(self, extra: Node, like: Run, in_front: bool = False) -> None:
        """Makes room for `extra` more items, each as large as those of `like`."""
        if not self._cells:
            return
        old = self.run()
        end = plus(self.start, old.length, extra)
        fits = [prim("less_equal", end, self.arrays[0].shape[0])]
        fits = [prim("less_equal", extra, self.start)] if in_front else fits
        for have, want in zip(old.columns, like.columns, strict=True):
            fits += [prim("less_equal", *pair) for pair in zip(want.trailing, have.trailing)]

        def grow() -> None:
            spare = plus(old.length, extra, _SLACK)
            start = spare if in_front else ZERO
            capacity = _small(plus(start, old.length, spare))
            for cell, have, want in zip(self._cells, old.columns, like.columns):
                shape = (capacity, *map(_widened, have.trailing, want.trailing))
                room = build.zeros(scope.anchor(), shape, have.dtype)
                cell.set(_written(room, old.length, have, lambda k: plus(start, k)))
            self._start.set(start)

        when(prim("invert", build.conjunction(fits)), grow)

    def write(self, run: Run, target: Callable[[Node], Node]) -> None:
        """Puts item `k` of `run` at `target(k)`, where there is room for it."""
        start = self.start
        for cell, column in zip(self._cells, run.columns, strict=True):
            cell.set(_written(cell.node, run.length, column, lambda k: plus(start, target(k))))

    def extend(self, run: Run) -> None:
        end = self.length
        if end is ZERO and run.length is not ONE and self.start is ZERO:
            for cell, column in zip(self._cells, run.columns, strict=True):
                cell.set(column.stored(_small(run.length)))
        else:
            self.reserve(run.length, run)
            self.write(run, lambda k: plus(end, k))
        self.resize(plus(end, run.length))

    def write_field(self, field: int, position: Node, value: Node) -> None:
        cell, target = self._cells[field], plus(self.start, position)
        cell.set(_written(cell.node, ONE, Column.repeating(value), lambda _: target))

    def resize(self, length: Node, dropped: Node = ZERO) -> None:
        """Gives it `length` items, after its first `dropped` have gone. That may be negative."""
        self._start.set(plus(self.start, dropped))
        self._length.set(length)


def _widened(have: Node, want: Node) -> Node:
    """Doubling keeps the cost of ever longer arrays amortised too."""
    doubled = prim("maximum", want, plus(have, have))
    return prim("select", prim("less_equal", want, have), have, doubled)


def _written(array: Node, length: Node, column: Column, target: Callable[[Node], Node]) -> Node:
    if length is ZERO:
        return array
    first, *inner = at = build.index_vars((length, *column.trailing))
    k = ZERO if length is ONE else first
    element = build.function(at, (TRUE, target(k), *inner, column.read(k, tuple(inner))))
    new, old = build.var(array.dtype), build.var(array.dtype)
    op = Permute(scope.anchor(), (array,), element, build.function((new, old), (new,)), "none")
    return scope.results(op)[0]


def _closed_form(length: Node) -> Node:
    """`length`, without the loops that add the same to it at each step."""
    terms, offset = affine.form(length)
    total: Node = build.const(offset)
    for term, scale in terms.items():
        if isinstance(term, Result) and isinstance(loop := term.op, For):
            before, after = loop.body.params[1 + term.position], loop.body.results[term.position]
            step = minus(_closed_form(after), before)
            if isinstance(step, Const):
                gain = prim("multiply", loop.body.extents[0], step)
                term = plus(_closed_form(loop.init[term.position]), gain)
        total = plus(total, prim("multiply", term, build.const(scale)))
    return total
