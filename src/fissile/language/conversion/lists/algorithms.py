"""Python's functions of sequences and iterables, in the order of Python's own steps."""

import functools
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fissile.ir.errors import Unsupported
from fissile.language.control.branching import test
from fissile.language.control.sequences import is_run_time
from fissile.language.conversion.generators import prelude
from fissile.language.conversion.lists.summation import compensated, compensation
from fissile.language.pytrees import flatten
from fissile.language.trace.scope import mistake
from fissile.language.values import Traced

_NAN = (
    "in a list, a NaN equals another only if they are one object, which cannot be followed: "
    "test the items with math.isnan"
)
_PIECES = "piecewise needs a function for each condition, and at most one more"
_GROWN = "a `key` cannot add to the list that is being sorted: use `sorted`"
_IS_EMPTY = (
    "() iterable argument is empty"
    if sys.version_info >= (3, 12)
    else "() arg is an empty sequence"
)


def _is_same(item: Any, other: Any) -> bool:
    """Python's containers try `is` before `==`. Only a NaN can tell, and it has no identity."""
    if item is other:
        return True
    (ones, structure), (others, expected) = [flatten(x) for x in (item, other)]
    for pair in zip(ones, others) if structure == expected else ():
        if pair[0] is not pair[1] and all(map(_may_be_nan, pair)) and is_run_time(pair):
            prelude.require(test(pair[0] == pair[0]) | test(pair[1] == pair[1]), Unsupported, _NAN)
    return False


def _may_be_nan(value: Any) -> bool:
    if isinstance(value, Traced):
        return not value.ndim and value.dtype.kind in "fc"
    return isinstance(value, float | complex | np.inexact) and bool(value != value)


@prelude.converted
def visit(items: Any, action: Callable[[Any], object]) -> None:
    for item in items:
        action(item)


@prelude.converted
def collected(items: Any) -> list[Any]:
    """It is Python's own list, unless its length proves to be a run-time one."""
    found = []
    for item in items:
        found.append(item)
    return found


@prelude.converted
def entries(mapping: Any) -> dict[Any, Any]:
    return {key: mapping[key] for key in mapping.keys()}  # noqa: SIM118


@prelude.converted
def keyed(items: Any, key: Callable[[Any], Any]) -> list[Any]:
    return [key(item) for item in items]


@prelude.converted
def keyed_in_place(held: Any, key: Callable[[Any], Any]) -> Any:
    """The keys for `held.sort`. Python's list is empty while they are computed."""
    items = held.copy()
    held.clear()
    try:
        keys = keyed(items, key)
        prelude.require(len(held) == 0, Unsupported, _GROWN)
    finally:
        held.clear()
        held.extend(items)
    return keys


@prelude.converted
def pieces(array: Any, places: Any) -> list[Any]:
    """`np.split`, at places whose number depends on the data."""
    ends = [0, *places, len(array)]
    return [array[ends[at] : ends[at + 1]] for at in range(len(ends) - 1)]


@prelude.converted
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    """`np.piecewise`. A function gets the items of its piece, and is not called for none."""
    x = np.asarray(x)
    is_one = np.isscalar(condlist) or (x.ndim and not np.ndim(condlist[0]))
    masks = [np.asarray(mask, bool) for mask in ([condlist] if is_one else condlist)]
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(np.stack(masks), axis=0))
    prelude.require(len(funclist) == len(masks), ValueError, _PIECES)
    made = np.zeros_like(x)
    for at in range(len(funclist)):
        mask, function = masks[at], funclist[at]
        if not callable(function):
            made[mask] = function
        elif mask.any():
            made[mask] = function(x[mask], *args, **kw)
    return made


@prelude.converted
def index(items: Any, wanted: Any, start: Any, stop: Any) -> Any:
    found = -1
    for position in range(start, stop):
        if _is_same(item := items[position], wanted) or item == wanted:
            found = position
            break
    prelude.require(found >= 0, ValueError, "the item is not in the list")
    return found


@prelude.converted
def count(items: Any, wanted: Any) -> Any:
    total = 0
    for item in items:
        if _is_same(item, wanted) or item == wanted:
            total += 1
    return total


@prelude.converted
def contains(items: Any, wanted: Any) -> Any:
    for item in items:  # noqa: SIM110
        if _is_same(item, wanted) or item == wanted:
            return True
    return False


@prelude.converted
def _equal(left: Any, right: Any) -> Any:
    return len(left) == len(right) and _common_length(left, right) == len(left)


@prelude.converted
def _unequal(left: Any, right: Any) -> Any:
    return not _equal(left, right)


@prelude.converted
def _common_length(left: Any, right: Any) -> Any:
    shorter = min(len(left), len(right))
    for position in range(shorter):
        one, other = left[position], right[position]
        if not (_is_same(one, other) or one == other):
            return position
    return shorter


@prelude.converted
def _in_order(holds: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """The items get the very operator, since their `>` may not be the mirror of their `<`."""
    position = _common_length(left, right)
    if position < len(left) and position < len(right):
        return bool(holds(left[position], right[position]))
    return holds(len(left), len(right))


COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": _equal,
    "ne": _unequal,
    **{x: functools.partial(_in_order, getattr(operator, x)) for x in ("lt", "le", "gt", "ge")},
}


@prelude.converted
def total(items: Any, /, start: Any = 0) -> Any:
    lost = 0.0
    for item in items:
        before, start = start, start + item
        lost = compensation(lost, before, item)
    return compensated(start, lost)


@prelude.converted
def product(items: Any, /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


@prelude.converted
def reduced(function: Callable[[Any, Any], Any], items: Any, *initial: Any) -> Any:
    found = initial or None
    for item in items:
        found = (item,) if found is None else (function(found[0], item),)
    prelude.require(
        found is not None, TypeError, "reduce() of empty iterable with no initial value"
    )
    return found[0]  # type: ignore[index]


@prelude.converted
def some(items: Any, wanted: bool = True) -> Any:
    """Whether the truth of some item is `wanted`."""
    for item in items:  # noqa: SIM110
        if item if wanted else not item:
            return True
    return False


@prelude.converted
def every(items: Any) -> Any:
    return not some(items, False)


@prelude.converted
def _extreme(name: str, items: Any, key: Any, default: tuple[Any, ...]) -> Any:
    best = None
    for item in items:
        rank = item if key is None else key(item)
        if best is None or (rank < best[0] if name == "min" else rank > best[0]):
            best = rank, item
    if default:
        return default[0] if best is None else best[1]
    prelude.require(best is not None, ValueError, name + _IS_EMPTY)
    return best[1]  # type: ignore[index]


def extreme(name: str, items: Any, /, *, key: Any = None, **options: Any) -> Any:
    default = (options.pop("default"),) if "default" in options else ()
    if options:
        raise mistake(TypeError, f"{name}() got an unexpected keyword argument {min(options)!r}")
    return _extreme(name, items, key, default)


# `bisect`


@prelude.converted
def _bisect(is_right: bool, items: Any, wanted: Any, low: Any, high: Any, key: Any) -> Any:
    prelude.require(low >= 0, ValueError, "lo must be non-negative")
    if high is None:
        high = len(items)
    while low < high:
        middle = low + (high - low) // 2
        rank = items[middle] if key is None else key(items[middle])
        if not wanted < rank if is_right else rank < wanted:
            low = middle + 1
        else:
            high = middle
    return low


def bisect(is_right: bool, a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    return _bisect(is_right, a, x, lo, hi, key)


@prelude.converted
def insort(is_right: bool, a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(_bisect(is_right, a, x if key is None else key(x), lo, hi, key), x)


# `heapq`. A program can see the whole heap, so each item must land where CPython puts it.


@prelude.converted
def _rise(heap: Any, item: Any, position: Any, top: Any) -> None:
    """Puts `item` in the hole at `position`, or above it as far as `top`."""
    while position > top and item < heap[(position - 1) >> 1]:
        heap[position] = heap[(position - 1) >> 1]
        position = (position - 1) >> 1
    heap[position] = item


@prelude.converted
def _sink(heap: Any, item: Any, top: Any) -> None:
    """The hole at `top` follows the smaller children to a leaf, and `item` rises from there."""
    hole = top
    while (child := 2 * hole + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[hole] = heap[child]
        hole = child
    _rise(heap, item, hole, top)


@prelude.converted
def heappush(heap: Any, item: Any, /) -> None:
    heap.append(item)
    _rise(heap, item, len(heap) - 1, 0)


@prelude.converted
def heappop(heap: Any, /) -> Any:
    smallest = heap[0]
    last = heap.pop()
    if heap:
        _sink(heap, last, 0)
    return smallest


@prelude.converted
def heapreplace(heap: Any, item: Any, /) -> Any:
    prelude.require(heap, IndexError, "index out of range")
    smallest = heap[0]
    _sink(heap, item, 0)
    return smallest


@prelude.converted
def heappushpop(heap: Any, item: Any, /) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


@prelude.converted
def heapify(heap: Any, /) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, heap[top], top)


@prelude.converted
def generated(items: Any, clauses: Any, level: int) -> Iterator[Any]:
    """A generator expression. Two levels are written out, since a cursor cannot be a generator."""
    for item in items:
        if clauses.admits(level, item):
            if level + 1 == len(clauses.levels):
                yield clauses.element()
                continue
            for inner in clauses.levels[level + 1].items():
                if clauses.admits(level + 1, inner):
                    if level + 2 == len(clauses.levels):
                        yield clauses.element()
                    else:
                        yield from generated(clauses.levels[level + 2].items(), clauses, level + 2)
