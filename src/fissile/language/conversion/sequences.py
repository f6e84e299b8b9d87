"""What a run-time loop can visit: anything with a length, and an item at each run-time position."""

import builtins
import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fissile.ir.array import Const, For, UnorderedFor, build
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node
from fissile.ir.errors import Unsupported
from fissile.language.conversion.branching import choose, test
from fissile.language.indices import checked_index, integer
from fissile.language.interop.data import Array
from fissile.language.mutation.views import unravel
from fissile.language.numbers.integers import counted
from fissile.language.operands import WEAK_TYPES, node_of, use
from fissile.language.trace import scope
from fissile.language.trace.loops import trips
from fissile.language.trace.scope import mistake
from fissile.language.unions import UnionArray
from fissile.language.values import Acc, Exp, weak_scalar

#: A run-time index into a list of arrays or records costs a branch for each item.
MOST_CHOICES = 64
_ENDLESS = (1 << 63) - 1


class Indexed:
    """`length` items, where `item` takes a weak integer. `plain` gives them as Python would."""

    #: The loop that visits it.
    kind: type[For] = For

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
                "the length of this sequence is not known until the program runs, so it cannot "
                "fill a list: use a `for` statement, sum(...), [f(x) for x in xs], fs.generate or "
                "fs.for_loop; or make the length `static`",
            )
        return map(self.item, range(self.length)) if self._plain is None else iter(self._plain)


def range_(*args: Any) -> Any:
    if not 1 <= len(args) <= 3:
        return range(*args)  # Python's own error
    bounds = [integer(arg, "an argument of range") for arg in args]
    start, stop, step = [ZERO, *bounds, ONE] if len(args) == 1 else [*bounds, ONE][:3]
    if all(isinstance(bound, Const) for bound in bounds):
        return range(*map(weak_scalar, bounds))
    message = "range() arg 3 must not be zero"
    scope.require(prim("not_equal", step, ZERO), scope.site(ValueError, message))
    span = prim("select", prim("less", ZERO, step), trips(start, stop), trips(stop, start))
    if (stride := prim("absolute", step)) is not ONE:
        span = prim("add", prim("floor_divide", prim("subtract", span, ONE), stride), ONE)
        span = prim("maximum", span, ZERO)
    return Indexed(weak_scalar(span), functools.partial(_counted, start, stop, step))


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


def indexed(items: Any) -> Indexed | None:
    """`items` in the form that a run-time loop takes, if it has one."""
    if isinstance(items, Indexed):
        return items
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


def pick(items: Sequence[Any], index: Any) -> Any:
    """`items[index]`, for a list or a tuple and a run-time index."""
    if isinstance(index, int):
        return items[index]
    kinds = set(map(type, items))
    is_weak = kinds <= WEAK_TYPES.keys()
    if items and (is_weak or (len(kinds) == 1 and isinstance(items[0], np.number | np.bool_))):
        return Exp(use(items)[index].node, is_weak)
    if not 0 < len(items) <= MOST_CHOICES:
        message = f"a run-time index needs a list of numbers, or of 1 to {MOST_CHOICES} other items"
        raise mistake(Unsupported, f"{message}: join them with fs.stack")
    position = position_in(items, index)

    def between(low: int, high: int) -> Any:
        if high - low == 1:
            return items[low]
        middle = (low + high) // 2
        below = test(position < middle)
        return choose(below, lambda: between(low, middle), lambda: between(middle, high))

    return between(0, len(items))


def unpacked(value: Any, pattern: Any) -> Any:
    """`value`, ready for a target that has a `syntax.pattern`. A run-time length is checked."""
    if pattern is None:
        return value
    if isinstance(value, Acc) and value.ndim and not isinstance(value.shape[0], int):
        length, template = value.extents[0], f"expected {len(pattern)} values to unpack, not {{}}"
        fits = prim("equal", length, build.const(len(pattern)))
        scope.require(fits, scope.site(ValueError, template), length)
        value = tuple([value[position] for position in range(len(pattern))])
    if any(pattern) and isinstance(value, tuple | list | Acc) and len(value) == len(pattern):
        return tuple(map(unpacked, value, pattern))
    return value


def position_in(items: Sequence[Any], index: Any) -> Exp:
    """`index`, checked, and counted from the start."""
    return Exp(checked_index(index, build.const(len(items)), 0), weak=True)


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if (inner := indexed(iterable)) is None:
        return zip(_count(start), iterable)
    plain = None if not isinstance(inner.length, int) else zip(_count(start), inner)
    return Indexed(inner.length, lambda k: (start + k, inner.item(k)), plain)


def _zip(*iterables: Any, strict: bool = False) -> Any:
    parts = [part for each in iterables if (part := indexed(each)) is not None]
    if not parts or len(parts) < len(iterables):
        return zip(*iterables, strict=strict)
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
        return reversed(sequence)
    plain = None if isinstance(sequence, Indexed | Acc) else reversed(sequence)
    return Indexed(inner.length, lambda k: inner.item(inner.length - 1 - k), plain)


def _product(*iterables: Any, repeat: int = 1) -> Any:
    parts = [part for each in iterables if (part := indexed(each)) is not None] * repeat
    if len(parts) < len(iterables) * repeat:
        return itertools.product(*iterables, repeat=repeat)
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
        return np.ndenumerate(array)
    places = _ndindex(array.shape)
    return Indexed(places.length, lambda k: (at := places.item(k), array[at]))


def _count(start: Any = 0, step: Any = 1) -> Indexed:
    return Indexed(_ENDLESS, lambda k: start + k * step)


#: What these functions are where a loop visits their result.
IN_LOOPS: dict[int, Callable[..., Any]] = {
    id(builtins.enumerate): _enumerate,
    id(builtins.zip): _zip,
    id(builtins.reversed): _reversed,
    id(itertools.count): _count,
    id(itertools.product): _product,
    id(np.ndindex): _ndindex,
    id(np.ndenumerate): _ndenumerate,
}
