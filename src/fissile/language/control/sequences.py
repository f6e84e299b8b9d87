"""What a run-time loop can visit: anything with a length, and an item at each run-time position."""

import builtins
import copy
import functools
import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fissile.ir.array import Const, For, UnorderedFor, build
from fissile.ir.array.build import ONE, ZERO, prim, unravel
from fissile.ir.array.node import Node
from fissile.ir.errors import Unsupported
from fissile.language.compound.base import Compound
from fissile.language.control.branching import choose, test
from fissile.language.indices import checked_index, integer
from fissile.language.interop.data import Array
from fissile.language.interop.proxies import Proxy
from fissile.language.notation import METHODS
from fissile.language.numbers.integers import counted
from fissile.language.numbers.unions import UnionArray
from fissile.language.objects import kinds
from fissile.language.operands import WEAK_TYPES, Deferred, Lazy, Sized, node_of, use
from fissile.language.pytrees import Choice
from fissile.language.staging.loops import trips
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, Exp, Traced, weak_scalar

#: A run-time index into a list of arrays or records costs a branch for each item.
MOST_CHOICES = 64
RUN_TIME = (Traced, Choice, Sized, Proxy)
_ENDLESS = (1 << 63) - 1


class Indexed(Sized):
    """`length` items, where `item` takes a weak integer. `plain` gives them as Python would."""

    #: The loop that visits it.
    kind: type[For] = For
    cls = range
    #: A function and its arguments, which make it again.
    recipe: tuple[Any, ...] | None = None
    #: The start, the stop and the step, if it is a `range` itself.
    bounds: tuple[Any, ...] | None = None

    def __init__(
        self, length: Any, item: Callable[[Any], Any], plain: Iterable[Any] | None = None
    ) -> None:
        self.length, self.item, self._plain = length, item, plain

    def __getitem__(self, key: Any) -> Any:
        return self.item(Exp(checked_index(key, integer(self.length, "a length"), 0), weak=True))

    def __iter__(self) -> Iterator[Any]:
        if not isinstance(self.length, int):
            raise mistake(
                Unsupported,
                "the length of this sequence is not known until the program runs, so Python "
                "cannot take it apart here: use a `for` statement, a list comprehension, or a "
                "function such as list or sum; or make the length `static`",
            )
        return map(self.item, range(self.length)) if self._plain is None else iter(self._plain)


class Range(Indexed):
    """A `range` with a run-time bound."""

    def __init__(self, length: Any, bounds: Sequence[Node]) -> None:
        super().__init__(length, functools.partial(_counted, *bounds))
        self.start, self.stop, self.step = self.bounds = tuple(map(weak_scalar, bounds))
        self.recipe = range_, *self.bounds

    def as_array(self) -> Any:
        return METHODS["arange"](self.start, self.stop, self.step)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, slice):
            return super().__getitem__(key)
        first, last, step = map(weak_scalar, METHODS["slice indices"](key, node_of(self.length)))
        return range_(
            self.start + first * self.step, self.start + last * self.step, step * self.step
        )


def whole(value: Any) -> Any:
    """`value`, or its number if it is Python's `bool`, which may count as NumPy's may not."""
    is_flag = isinstance(value, Exp) and value.weak and value.dtype.kind == "b"
    return value + 0 if is_flag or type(value) is bool else value


def range_(*args: Any) -> Any:
    if not 1 <= len(args) <= 3:
        return range(*args)  # Python's own error
    bounds = [integer(whole(arg), "an argument of range") for arg in args]
    start, stop, step = [ZERO, *bounds, ONE] if len(args) == 1 else [*bounds, ONE][:3]
    if all(isinstance(bound, Const) for bound in bounds):
        return range(*map(weak_scalar, bounds))
    message = "range() arg 3 must not be zero"
    scope.require(prim("not_equal", step, ZERO), scope.site(ValueError, message))
    span = prim("select", prim("less", ZERO, step), trips(start, stop), trips(stop, start))
    if (stride := prim("absolute", step)) is not ONE:
        span = prim("maximum", build.ceiling(span, stride), ZERO)
    return Range(weak_scalar(span), (start, stop, step))


def _counted(start: Node, stop: Node, step: Node, position: Any) -> Any:
    item = counted(start, stop, step, node_of(position))
    return item.bits.value if isinstance(item.bits, Const) else item


def prange(*args: int) -> range:
    """`range`, for a loop whose steps may run in any order. `numba.prange` means the same.

    Sums and products of floats across the steps may then be reordered, and so run in parallel.
    Steps that may depend on each other in any other way still run in turn: no write is lost.
    """
    return range(*args)


def is_prange(function: Any) -> bool:
    """Whether `function` is `fs.prange` or Numba's."""
    return function is prange or function is getattr(sys.modules.get("numba"), "prange", prange)


def prange_(*args: Any) -> Indexed | None:
    if steps := indexed(range_(*args)):
        steps.kind = UnorderedFor
    return steps


def is_run_time(values: Iterable[Any]) -> bool:
    """Whether there is a run-time value among `values`, or in their lists, tuples and slices."""
    pending, seen = list(values), set()
    while pending:
        value = pending.pop()
        if isinstance(value, RUN_TIME):
            return True
        if isinstance(value, slice):
            pending += value.start, value.stop, value.step
        elif isinstance(value, tuple | list | deque) and id(value) not in seen:
            seen.add(id(value))
            pending += kinds.library_member(value, "__iter__")(value)
    return False


def unwrapped(items: Any) -> Any:
    """The payload of an optional list or array, which is checked to be present."""
    return items._payload() if isinstance(items, Choice) and isinstance(items, Deferred) else items


def is_lazy(items: Any) -> bool:
    """Whether Python may be unable to take the iterable `items` apart while tracing."""
    if isinstance(items, Choice):
        return is_lazy(items._parts()[2])
    if isinstance(items, Traced | Indexed) and getattr(items, "ndim", 1) > 0:
        return not isinstance(items.length if isinstance(items, Indexed) else items.shape[0], int)
    return isinstance(items, Lazy | Sized)


def indexed(items: Any) -> Indexed | None:
    """`items` in the form that a run-time loop takes, if it has one."""
    items = unwrapped(items) if is_lazy(items) else items
    if isinstance(items, Indexed):
        return items
    if isinstance(items, Sized):
        return items.indexed()  # type: ignore[attr-defined, no-any-return]
    if isinstance(items, Compound) and items.skeleton.ndim:
        return Indexed(items.skeleton.shape[0], items.item)
    if isinstance(items, range):
        length = max(0, -((items.start - items.stop) // items.step))
        return Indexed(length, lambda k: items.start + k * items.step, items)
    if isinstance(items, Acc | UnionArray) and items.ndim:
        return Indexed(items.shape[0], lambda k: items[k])
    if isinstance(items, np.ndarray | Array) and items.ndim:
        return Indexed(len(items), lambda k: use(items)[k], items)
    if isinstance(items, list | tuple):
        return Indexed(len(items), lambda k: pick(items, k), items)
    return None


def is_table(items: Sequence[Any]) -> bool:
    """Whether `items` are constant numbers of one type."""
    if len(set(map(type, items))) != 1:
        return False
    return type(items[0]) in WEAK_TYPES or isinstance(items[0], np.number | np.bool_)


def pick(items: Sequence[Any], index: Any) -> Any:
    """`items[index]`, for a list or a tuple and a run-time index."""
    if isinstance(index, int):
        return items[index]
    if is_table(items):
        at = position_in(items, index).node
        return Exp(build.index(use(list(items)).node, (at,)), type(items[0]) in WEAK_TYPES)
    if not 0 < len(items) <= MOST_CHOICES:
        return METHODS["run-time copy"](items)[index]
    position = position_in(items, index)

    def between(low: int, high: int) -> Any:
        if high - low == 1:
            return items[low]
        middle = (low + high) // 2
        below = test(position < middle)
        return choose(below, lambda: between(low, middle), lambda: between(middle, high))

    return between(0, len(items))


def unpacked(value: Any, pattern: Any) -> Any:
    """`value`, ready for a target with as many parts as `pattern`. A run-time length is checked."""
    if isinstance(value, Lazy):
        value = METHODS["first items"](value, len(pattern) + 1)
    if is_lazy(value) and (sequence := indexed(value)) is not None:
        length, template = (
            integer(sequence.length, "a length"),
            "expected {} values to unpack, not {}",
        )
        wanted = build.const(len(pattern))
        scope.require(
            prim("equal", length, wanted), scope.site(ValueError, template), wanted, length
        )
        value = tuple([sequence[position] for position in range(len(pattern))])
    return value


def position_in(items: Sequence[Any], index: Any) -> Exp:
    """`index`, checked, and counted from the start."""
    message = f"{type(items).__name__} index out of range"
    return Exp(checked_index(index, build.const(len(items)), 0, message), weak=True)


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if (inner := indexed(iterable)) is None:
        return None
    plain = None if not isinstance(inner.length, int) else zip(_count(start), inner)
    return Indexed(inner.length, lambda k: (start + k, inner.item(k)), plain)


def _zip(*iterables: Any, strict: bool = False) -> Any:
    parts = [part for each in iterables if (part := indexed(each)) is not None]
    if not parts or len(parts) < len(iterables):
        return None
    first, *others = [integer(part.length, "a length") for part in parts]
    length = first
    for other in others:
        if strict:
            site = scope.site(ValueError, "zip() got arguments of lengths {} and {}")
            scope.require(prim("equal", first, other), site, first, other)
        length = prim("minimum", length, other)
    is_plain = all(isinstance(part.length, int) for part in parts)
    plain = zip(*parts) if is_plain else None
    return Indexed(weak_scalar(length), lambda k: tuple([part.item(k) for part in parts]), plain)


def _reversed(sequence: Any) -> Any:
    if (inner := indexed(sequence)) is None:
        return None
    plain = None if isinstance(sequence, Sized | Acc) else reversed(sequence)
    return Indexed(inner.length, lambda k: inner.item(inner.length - 1 - k), plain)


def _as_it_is_now(items: Any) -> Any:
    """`itertools.product` takes all its items first. The rows of an array are still views."""
    is_changeable = isinstance(items, Deferred | list) or getattr(items, "ndim", 0) == 1
    return copy.copy(items) if is_changeable else items


def _product(*iterables: Any, repeat: int = 1) -> Any:
    iterables = tuple(map(_as_it_is_now, iterables))
    parts = [part for each in iterables if (part := indexed(each)) is not None] * repeat
    if len(parts) < len(iterables) * repeat:
        return None
    lengths = tuple([integer(part.length, "a length") for part in parts])

    def item(k: Any) -> tuple[Any, ...]:
        at = unravel(integer(k, "a position"), lengths)
        return tuple([part.item(weak_scalar(index)) for part, index in zip(parts, at, strict=True)])

    is_plain = all(isinstance(part.length, int) for part in parts)
    plain = itertools.product(*parts) if is_plain else None
    return Indexed(weak_scalar(build.size(lengths)), item, plain)


def _ndindex(*shape: Any) -> Any:
    extents = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return _product(*map(range_, extents))


def _ndenumerate(array: Any) -> Any:
    if not isinstance(array, Acc):
        return None
    places = _ndindex(array.shape)
    return Indexed(places.length, lambda k: (at := places.item(k), array[at]))


def _count(start: Any = 0, step: Any = 1) -> Indexed:
    return Indexed(_ENDLESS, lambda k: start + k * step)


#: Each gives None unless its arguments can be indexed.
_IN_LOOPS: dict[int, Callable[..., Any]] = {
    id(builtins.enumerate): _enumerate,
    id(builtins.zip): _zip,
    id(builtins.reversed): _reversed,
    id(itertools.count): _count,
    id(itertools.product): _product,
    id(np.ndindex): _ndindex,
    id(np.ndenumerate): _ndenumerate,
}


def in_loop(function: Any, otherwise: Callable[..., Any]) -> Callable[..., Any]:
    """What `function` is where a loop visits its result. `otherwise` is what it is elsewhere."""
    if (ours := _IN_LOOPS.get(id(function))) is None:
        return otherwise

    def call(*args: Any, **options: Any) -> Any:
        if (made := ours(*args, **options)) is None:
            return otherwise(*args, **options)
        # These look at a list only once.
        if not options and not (
            ours in (_reversed, _product) and any(isinstance(x, Deferred) for x in args)
        ):
            made.recipe = ours, *args
        return made

    return call
