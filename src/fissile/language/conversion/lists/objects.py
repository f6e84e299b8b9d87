"""`list`, `tuple` and `collections.deque`, where only the running program knows their items."""

import collections
import collections.abc
import copy
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, Self

import numpy as np

from fissile.ir.array import FALSE, TRUE, Const, build
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node
from fissile.ir.errors import Unsupported
from fissile.language.control import sequences
from fissile.language.control.sequences import Indexed
from fissile.language.conversion.lists import algorithms, items, ordering, parallel, vectors
from fissile.language.conversion.lists.heaps import Row
from fissile.language.conversion.lists.positions import bound, position_in, span, whole
from fissile.language.conversion.lists.vectors import Column, Run, Vector, minus, plus
from fissile.language.indices import integer
from fissile.language.joins import families
from fissile.language.joins.families import Birth, Family, attempt
from fissile.language.joins.list_join import Kind, RunTimeSequence
from fissile.language.memory.storage import Cell
from fissile.language.notation import METHODS
from fissile.language.operands import use
from fissile.language.pytrees import Custom
from fissile.language.trace import limits, scope, speculation
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, Exp, Traced, weak_scalar

_OUTSIDE = (
    "a function given to a collective operation cannot change a list from outside it, since its "
    "calls run in parallel: return the value, or write a `for` statement"
)
_KEPT = "a list changes after a host call has kept it: give the call a copy"


class Tuple(RunTimeSequence):
    """What every sequence can do. The methods that Python lacks are for the rest of `lists`."""

    cls: type = tuple
    maxlen: Any = None
    #: NumPy's operators give way to ours.
    __array_priority__ = 1000

    def __init__(self, family: Family, store: Vector | Row, is_joined: bool = False) -> None:
        self.birth, self._store = Birth(self, family, is_joined), store
        #: Whether another name for this list may have been written: see `list_join`.
        self._is_stale = Cell(FALSE)
        if isinstance(store, Vector) and attempt().frames[-1] is not None:
            family.unpooled_in = attempt()

    @classmethod
    def holding(cls, family: Family, run: Run | None = None) -> Self:
        family = family.root
        run = run or items.nothing(family)
        if run.block is not None:
            return Rows(family, run.block)  # type: ignore[return-value]
        if family.is_pooled and attempt().frames[-1] is not None:
            heap = items.heap_of(family)
            if heap.headers.obstacle is not None:
                raise mistake(Unsupported, _OUTSIDE)
            return cls(family, Row(heap, heap.allocate(ONE, run.length, run.detached())))
        items.prepare(family)
        return cls(family, Vector.holding(items.formats(family), run))

    @classmethod
    def of(cls, source: Any, family: Family | None = None) -> Self:
        """A new sequence of the items of the iterable `source`."""
        family = family or families.family_here()
        run = run_of(source, family, may_be_rows=cls is List and family.root.may_be_rows)
        made = cls.holding(family, run)
        if run is None:
            algorithms.visit(source, made.push)
        return made

    def carried(self) -> Custom:
        store = self.store
        kind = Kind(self.family, type(self), is_pooled=isinstance(store, Row))
        if isinstance(store, Row):
            return Custom(kind, (None, self.maxlen, Exp(store.handle)))
        nodes = store.start, store.length, *store.arrays
        return Custom(kind, (self.birth.token(), self.maxlen, *map(Traced, nodes)))

    @classmethod
    def rebuilt(cls, kind: Kind, parts: Sequence[Any]) -> Self:
        family, (token, maxlen, *values) = kind.family, parts
        nodes = [value.node for value in values]
        if kind.is_pooled:
            made = cls(family, Row(items.heap_of(family), nodes[0]))
        else:
            start, length, *arrays = nodes
            made = cls(family, Vector(items.formats(family), arrays, length, start), True)
            made.birth.identity = token.node
            made.birth.token()
        made.maxlen = maxlen
        return made

    @property
    def family(self) -> Family:
        return self.birth.family

    @property
    def store(self) -> Vector | Row:
        if self._is_stale.node is not FALSE:
            self.need_handles()
        return self._store

    def need_handles(self) -> NoReturn:
        families.pool(self.family)
        raise mistake(Unsupported, "two names for one list cannot be told apart in parallel")

    def _writable(self) -> Vector | Row:
        store, aliases = self.store, self.birth.aliases()
        if store.obstacle or any(other.held._store.obstacle for other in aliases):
            raise mistake(Unsupported, _OUTSIDE)
        if self.family.kept_in is attempt():
            raise mistake(Unsupported, _KEPT)
        self.family.written_in = attempt()
        for other in aliases:
            other.held._is_stale.set(TRUE)
        return store

    def is_same(self, other: "Tuple") -> Any:
        """`self is other`."""
        one, two = self.store, other.store
        if isinstance(one, Row) and isinstance(two, Row) and one.heap is two.heap:
            return weak_scalar(prim("equal", one.handle, two.handle))
        if other.birth in self.birth.aliases():
            self.need_handles()
        return self is other

    def run(self) -> Run:
        found = self.store.run()
        is_known = isinstance(found.length, Const)
        return found if is_known else found._replace(length=prim("maximum", self._room, ZERO))

    @property
    def _room(self) -> Node:
        run = self.store.run()
        return run.room or run.length

    @property
    def length(self) -> Any:
        return 0 if self.family.item is None else weak_scalar(self.run().length)

    def copied(self) -> "Tuple":
        """A sequence with the same items, to read at once."""
        return self

    def item_at(self, position: Node) -> Any:
        return items.item_at(self.family, self.run(), position)

    def indexed(self) -> Indexed | None:
        """None for a loop that changes the length, and so must read it again for each step."""
        key = "resized while it is visited", speculation.here()
        if speculation.assumed(key, False):
            return None
        version = self.store.version

        def require_unchanged() -> None:
            if self.store.version != version:
                speculation.revise(key)

        def item(k: Any) -> Any:
            require_unchanged()
            return self[k]

        def plain() -> Iterator[Any]:
            yield from map(item, limits.positions(length))
            require_unchanged()

        length = self.length
        return Indexed(length, item, plain() if isinstance(length, int) else None)

    def push(self, item: Any) -> None:
        run = items.one(self.family, item)
        self._writable().extend(run)

    def _payload(self) -> Any:
        return METHODS["list as array"](self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        self._refuse("part of a NumPy array: give it to np.array by itself")

    def _refuse(self, wanted: str) -> NoReturn:
        message = f"this {self.cls.__name__} is not known until the program runs, so it cannot be"
        families.refuse(self.family, f"{message} {wanted}")

    def __repr__(self) -> str:
        return f"<{self.cls.__name__} of run-time length>"

    def __str__(self) -> NoReturn:
        self._refuse("made into text here: return it from the function")

    def __len__(self) -> int:
        if not isinstance(length := self.length, int):
            self._refuse("taken apart by Python: use a `for` statement, or index it")
        return length

    def __iter__(self) -> Iterator[Any]:
        position = 0
        while position < len(self):
            if position == limits.MOST_STEPS:
                self._refuse(f"taken apart into over {position:,} items: use a `for` statement")
            yield self[position]
            position += 1

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) and self.cls is not collections.deque:
            return self.sliced(key)
        return self.item_at(self._position(key, "index out of range"))

    def sliced(self, key: slice, family: Family | None = None) -> Self:
        start, step, length = span(key, self.run().length)
        at = lambda k: plus(start, prim("multiply", k, step))
        return self._like(self.run().taken(length, at), family)

    def _position(self, key: Any, problem: str) -> Node:
        message, run = f"{self.cls.__name__} {problem}", self.run()
        position = whole(key, f"{self.cls.__name__} indices must be integers or slices")
        if self.family.item is None:
            raise mistake(IndexError, message)
        return position_in(position, self._room, message, is_eager=not run.columns)

    def _like(self, run: Run, family: Family | None = None) -> Self:
        """A new sequence, with a run of this one's items."""
        family = family or families.family_here()
        if self.family.item is None:
            return self.holding(family)
        if items.adopt(family, self.family):
            return self.holding(family, run)
        item = lambda k: items.item_at(self.family, run, integer(k, "a position"))
        return self.of(Indexed(weak_scalar(run.length), item), family)

    def __copy__(self) -> Self:
        made = self._like(self.run())
        made.maxlen = self.maxlen
        return made

    def __deepcopy__(self, memo: Any) -> Self:
        if self.family.item and any(items.kinds_in(self.family.item.structure)):
            self._refuse("copied in depth: write [row[:] for row in rows]")
        return copy.copy(self)

    def index(self, item: Any, start: Any = 0, stop: Any = None) -> Any:
        first, _, length = span(slice(start, stop), self.run().length)
        return algorithms.index(self, item, weak_scalar(first), weak_scalar(plus(first, length)))

    def count(self, item: Any) -> Any:
        return algorithms.count(self, item)

    def __contains__(self, item: Any) -> Any:
        return algorithms.contains(self, item)

    def _is_alike(self, other: Any) -> bool:
        return issubclass(other.cls if isinstance(other, Tuple) else type(other), self.cls)

    def __add__(self, other: Any) -> Any:
        if not self._is_alike(other):
            return self._as_array(operator.add, self, other)
        return self.joined(self, other)

    def __radd__(self, other: Any) -> Any:
        if not self._is_alike(other):
            return self._as_array(operator.add, other, self)
        return self.joined(other, self)

    @classmethod
    def joined(cls, first: Any, second: Any) -> Self:
        family = families.family_here()
        run_of(second, family)  # so that the type is known before a list has it
        made = cls.of(first, family)
        made.push_all(second)
        return made

    def push_all(self, source: Any) -> None:
        run = run_of(source, self.family)
        if run is None:
            algorithms.visit(copy.copy(self) if source is self else source, self.push)
        elif run.length is not ZERO:
            self._writable().extend(run.detached() if self._shares(source) else run)

    def _shares(self, source: Any) -> bool:
        return isinstance(source, Tuple) and source.family is self.family

    def __mul__(self, times: Any) -> Any:
        if getattr(times, "ndim", 0):
            return self._as_array(operator.mul, self, times)
        return self._like(repeated(self.run(), times))

    __rmul__ = __mul__

    def _as_array(self, function: Callable[[Any, Any], Any], *pair: Any) -> Any:
        """With one of NumPy's, it is an array. `Acc` sees to that itself."""
        if not any(isinstance(each, np.ndarray | np.generic) for each in pair):
            return NotImplemented
        return function(*[self._payload() if each is self else use(each) for each in pair])

    def __hash__(self) -> NoReturn:
        self._refuse("hashed here: write out its items, as in (p[0], p[1])")


def _comparison(name: str) -> Callable[[Tuple, Any], Any]:
    def compare(self: Tuple, other: Any) -> Any:
        if not self._is_alike(other):
            return self._as_array(getattr(operator, name), self, other)
        return algorithms.COMPARISONS[name](self, other)

    return compare


def _arithmetic(name: str, is_reflected: bool) -> Callable[[Tuple, Any], Any]:
    function = getattr(operator, name)
    if is_reflected:
        return lambda self, other: self._as_array(function, other, self)
    return lambda self, other: self._as_array(function, self, other)


for _name in algorithms.COMPARISONS:
    setattr(Tuple, f"__{_name}__", _comparison(_name))
for _name in ("sub", "truediv", "floordiv", "mod", "pow", "matmul", "and_", "or_", "xor"):
    setattr(Tuple, f"__{_name.rstrip('_')}__", _arithmetic(_name, False))
    setattr(Tuple, f"__r{_name.rstrip('_')}__", _arithmetic(_name, True))


class _Mutable(Tuple):
    __hash__ = None  # type: ignore[assignment]

    def copy(self) -> Self:
        return copy.copy(self)

    def append(self, item: Any, /) -> None:
        self.push(item)

    def extend(self, source: Any, /) -> None:
        self.push_all(source)

    def insert(self, position: Any, item: Any, /) -> None:
        run = items.one(self.family, item)
        self._splice(bound(position, self.run().length), ZERO, run)

    def remove(self, item: Any, /) -> None:
        del self[self.index(item)]

    def clear(self) -> None:
        self._writable().resize(ZERO)

    def reverse(self) -> None:
        self.overwrite(self.run().reversed())

    def overwrite(self, run: Run) -> None:
        """`run` has as many items as the list, and may read it."""
        self._writable().write(run.detached(), lambda k: k)

    def _splice(self, start: Node, removed: Node, run: Run) -> None:
        """Puts `run` in place of the `removed` items from `start`."""
        store, after = self._writable(), plus(start, removed)
        length, gain = store.length, minus(run.length, removed)
        tail = store.run().part(after, minus(length, after)).detached()
        store.reserve(gain, run)
        store.write(run, lambda k: plus(start, k))
        store.write(tail, lambda k: plus(after, gain, k))
        store.resize(plus(length, gain))

    def _take(self, key: Any, when_empty: str, otherwise: str) -> Any:
        """Removes an item, and gives it. At either end, that moves no other."""
        position, store = whole(key, "an index must be an integer"), self._writable()
        if self.family.item is None:
            raise mistake(IndexError, when_empty)
        length = store.length
        scope.require(prim("less", ZERO, length), scope.site(IndexError, when_empty))
        is_end = isinstance(position, Const) and position.value in (0, -1)
        if not is_end:
            position_in(position, length, otherwise, is_eager=True)
        at = position_in(position, self._room, otherwise)
        item = self.item_at(at)
        if is_end:
            store.resize(minus(length, ONE), ONE if position is ZERO else ZERO)
        else:
            self._splice(at, ONE, items.nothing(self.family))
        return item

    def __setitem__(self, key: Any, item: Any) -> None:
        run = items.one(self.family, item)
        position, store = self._position(key, "assignment index out of range"), self._writable()
        if any(column.trailing for column in run.columns):
            store.reserve(ZERO, run)
        store.write(run, lambda _: position)

    def __delitem__(self, key: Any) -> None:
        message = f"{self.cls.__name__} assignment index out of range"
        self._take(key, message, message)

    def __iadd__(self, source: Any) -> Any:
        if isinstance(source, np.ndarray | Acc):  # Python asks the array first
            return NotImplemented
        self.extend(source)
        return self


class List(_Mutable):
    cls = list

    def pop(self, position: Any = -1, /) -> Any:
        return self._take(position, "pop from empty list", "pop index out of range")

    def sort(self, *, key: Any = None, reverse: Any = False) -> None:
        if self.family.item is not None:
            self.sort_by(None if key is None else algorithms.keyed_in_place(self, key), reverse)

    def sort_by(self, given: Any, reverse: Any) -> None:
        """`given` has a key for each item, or is None."""
        if self.family.item is None:
            return
        keys = self if given is None else Tuple.of(given, families.family_here("keys"))
        order = ordering.sorting(keys.family, keys.run(), reverse)
        self.overwrite(self.run().taken(self.run().length, lambda k: build.index(order, (k,))))

    def __setitem__(self, key: Any, item: Any) -> None:
        if not isinstance(key, slice):
            return super().__setitem__(key, item)
        run = run_of(item, self.family) or run_of(Tuple.of(item), self.family)
        if run is None:
            self._refuse("given these items all at once: assign them one at a time")
        run = run.detached()
        start, step, length = span(key, self.run().length)
        if step is ONE:
            return self._splice(start, length, run)
        fits = prim("equal", run.length, length)
        if not isinstance(step, Const):
            message = "a slice with a run-time step cannot resize a list: leave the step out"
            is_safe = prim("bitwise_or", fits, prim("not_equal", step, ONE))
            scope.require(is_safe, scope.site(Unsupported, message))
        message = "attempt to assign sequence of size {} to extended slice of size {}"
        scope.require(fits, scope.site(ValueError, message), run.length, length)
        store = self._writable()
        store.reserve(ZERO, run)
        return store.write(run, lambda k: plus(start, prim("multiply", k, step)))

    def __delitem__(self, key: Any) -> None:
        if not isinstance(key, slice):
            return super().__delitem__(key)
        start, step, length = span(key, self.run().length)
        if step is not ONE:
            self._refuse("deleted from with a step: keep the other items with a comprehension")
        return self._splice(start, length, items.nothing(self.family))

    def __imul__(self, times: Any) -> Any:
        if getattr(times, "ndim", 0):
            return NotImplemented
        self._splice(ZERO, self.store.length, repeated(self.run(), times).detached())
        return self


class Rows(List):
    """The rows of `block`, as views of it, for as long as the list itself is only read."""

    def __init__(self, family: Family, block: Acc) -> None:
        self.birth, self._block = Birth(self, family), block
        self._given: dict[tuple[int, int], tuple[Any, Acc]] = {}

    @property
    def store(self) -> NoReturn:
        self.family.may_be_rows = False
        families.retrace()

    @property
    def length(self) -> Any:
        return self._block.shape[0]

    def copied(self) -> Tuple:
        columns = items.columns_of(self.family, [Column.of(self._block.node)])
        run = Run(self._block.extents[0], columns)
        return List(self.family, Vector.holding(items.formats(self.family), run))

    def indexed(self) -> Indexed:
        return Indexed(self.length, self._block.__getitem__)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return super().__getitem__(key)
        index = whole(key, "list indices must be integers or slices")
        row = self._block[
            Exp(position_in(index, self._block.extents[0], "list index out of range"))
        ]
        self._given[id(key), id(row)] = key, row
        return row

    def __setitem__(self, key: Any, item: Any) -> None:
        """`rows[i] += x` ends by assigning the row to its own place."""
        if (id(key), id(item)) not in self._given:
            super().__setitem__(key, item)


class Deque(_Mutable):
    cls = collections.deque

    def _excess(self) -> Node:
        if self.maxlen is None:
            return ZERO
        return prim("maximum", minus(self.store.length, integer(self.maxlen, "maxlen")), ZERO)

    def append(self, item: Any, /) -> None:
        self.push(item)
        self.trim()

    def extend(self, source: Any, /) -> None:
        self.push_all(source)
        self.trim()

    def trim(self) -> None:
        if (excess := self._excess()) is not ZERO:
            self.store.resize(minus(self.store.length, excess), excess)

    def appendleft(self, item: Any, /) -> None:
        run, store = items.one(self.family, item), self._writable()
        if isinstance(store, Vector):
            store.reserve(ONE, run, in_front=True)
            store.resize(plus(store.length, ONE), build.const(-1))
            store.write(run, lambda _: ZERO)
        else:
            self._splice(ZERO, ZERO, run)
        store.resize(minus(store.length, self._excess()))

    def extendleft(self, source: Any, /) -> None:
        algorithms.visit(copy.copy(self) if source is self else source, self.appendleft)

    def insert(self, position: Any, item: Any, /) -> None:
        if self.maxlen is not None:
            has_room = prim("less", self.store.length, integer(self.maxlen, "maxlen"))
            scope.require(has_room, scope.site(IndexError, "deque already at its maximum size"))
        super().insert(position, item)

    def pop(self) -> Any:
        return self._take(-1, "pop from an empty deque", "")

    def popleft(self) -> Any:
        return self._take(0, "pop from an empty deque", "")

    def rotate(self, steps: Any = 1, /) -> None:
        run, by = self.run(), whole(steps, "an integer is required")
        shift = prim("remainder", by, prim("maximum", run.length, ONE))
        self.overwrite(
            run.taken(run.length, lambda k: prim("remainder", minus(k, shift), run.length))
        )

    def __add__(self, other: Any) -> Any:
        return copy.copy(self).__iadd__(other) if self._is_alike(other) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        if not self._is_alike(other):
            return NotImplemented
        return bounded(other, other.maxlen).__iadd__(self)

    def __mul__(self, times: Any) -> Any:
        return bounded(super().__mul__(times), self.maxlen, families.family_here("bounded"))

    __rmul__ = __mul__


def repeated(run: Run, times: Any) -> Run:
    count = prim("maximum", whole(times, "can't multiply sequence by a non-int"), ZERO)
    return run.taken(vectors.times(count, run.length), lambda k: prim("remainder", k, run.length))


def bounded(source: Any, maxlen: Any, family: Family | None = None) -> Deque:
    if maxlen is not None:
        limit = integer(maxlen, "maxlen")
        site = scope.site(ValueError, "maxlen must be non-negative")
        scope.require(prim("less_equal", ZERO, limit), site)
    made = Deque.of(source, family)
    made.maxlen = maxlen
    made.trim()
    return made


def run_of(source: Any, family: Family, may_be_rows: bool = False) -> Run | None:
    """The items of the iterable `source` for a list of `family`, if they can be had all at once."""
    if isinstance(source, Tuple):
        if source.family.item is None:
            return items.nothing(family.root)
        if items.adopt(family.root, source.family):
            return source.run()
    if isinstance(source, list | tuple | collections.deque):
        return items.several(family.root, list(source))
    if (sequence := sequences.indexed(source)) is None:
        return None
    return parallel.tabulated(family.root, sequence, lambda item: item, may_be_rows=may_be_rows)


# A sequence pattern of `match` then asks for the length, where it would silently fail.
collections.abc.Sequence.register(Tuple)
collections.abc.MutableSequence.register(_Mutable)
METHODS["list in heap"] = lambda family, handle: List(family, Row(items.heap_of(family), handle))
