"""The iterators of Python and of `itertools`, as generators."""

import operator
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from fissile.ir.errors import Unsupported
from fissile.language.control.branching import negation
from fissile.language.control.exit_flags import ONWARD, Exit, Outcome, Variables
from fissile.language.conversion import handling, protocols
from fissile.language.conversion.generators import prelude
from fissile.language.conversion.generators.objects import Generator
from fissile.language.memory.slots import UNBOUND
from fissile.language.notation import METHODS
from fissile.language.pytrees import Choice

_STOPPED = (
    "the function of an iterator such as `map` has raised StopIteration: "
    "give `next` a default, or write a `for` with a `break`"
)


@prelude.converted
def _applied(function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except StopIteration:
        prelude.require(False, Unsupported, _STOPPED)
        raise


@prelude.converted
def each(items: Any) -> Iterator[Any]:
    yield from items


def iterator(items: Any) -> Generator:
    items = protocols.iterable(items)
    return items if isinstance(items, Generator) else each(items)


@prelude.converted
def _while_resized(items: Any, is_deque: bool) -> Iterator[Any]:
    """The items of a list whose length the consumer changes."""
    position, length = 0, len(items)
    while position < len(items):
        position += 1
        yield items[position - 1]
        if is_deque:
            prelude.require(len(items) == length, RuntimeError, "deque mutated during iteration")


@prelude.converted
def _by_position(items: Any) -> Iterator[Any]:
    """Python's iterator for an object that has only `__getitem__`."""
    position = 0
    while (found := _item_or_none(items, position)) is not None:
        position += 1
        yield found[0]


@prelude.converted
def _item_or_none(items: Any, position: Any) -> Any:
    try:
        return (items[position],)
    except (IndexError, StopIteration):
        return None


@prelude.converted
def _by_next(iterator: Any) -> Iterator[Any]:
    """The items of an iterator of the user's, whose end may be known only at run time."""
    while (found := handling.next_or_none(iterator)) is not None:
        yield found[0]


METHODS["by position"], METHODS["by next"] = _by_position, _by_next


@prelude.converted
def _falling(items: Any, position: Any) -> Iterator[Any]:
    while 0 < position <= len(items):
        position -= 1
        yield items[position]


def backwards(items: Any) -> Any:
    return _falling(items, items.length if hasattr(items, "length") else items.shape[0])


@prelude.converted
def enumerated(iterable: Any, start: Any = 0) -> Iterator[Any]:
    for item in iterable:
        yield start, item
        start += 1


def zipped(first: Any, *others: Any, strict: bool = False) -> Any:
    return _zipped(first, tuple(map(iterator, others)), strict)


@prelude.converted
def _zipped(first: Any, others: tuple[Generator, ...], strict: bool) -> Iterator[Any]:
    for item in first:
        rest = _next_of_each(others)
        if rest is None:
            prelude.require(not strict, ValueError, "zip() got a shorter argument than its first")
            return
        yield item, *rest
    for other in others if strict else ():
        prelude.require(
            other.pull() is None, ValueError, "zip() got a longer argument than its first"
        )


@prelude.converted
def _next_of_each(iterators: tuple[Generator, ...]) -> Any:
    if not iterators:
        return ()
    found = iterators[0].pull()
    if found is None:
        return None
    rest = _next_of_each(iterators[1:])
    return None if rest is None else (found[0], *rest)


@prelude.converted
def columns(rows: Any) -> Iterator[Any]:
    """`zip(*rows)`."""
    for position in range(min((len(row) for row in rows), default=0)):
        yield tuple([row[position] for row in rows])


def mapped(function: Callable[..., Any], *iterables: Any, **options: Any) -> Any:
    if options:
        map(function, (), **options)  # Python's own error: `strict` is new in 3.14
    if len(iterables) > 1:
        return starmap(function, zipped(*iterables, **options))
    return _mapped(function, *iterables)


@prelude.converted
def _mapped(function: Callable[..., Any], items: Any) -> Iterator[Any]:
    for item in items:
        yield _applied(function, item)


@prelude.converted
def starmap(function: Callable[..., Any], items: Any) -> Iterator[Any]:
    for item in items:
        yield _applied(function, *item)


@prelude.converted
def filtered(predicate: Any, items: Any) -> Iterator[Any]:
    for item in items:
        if item if predicate is None else _applied(predicate, item):
            yield item


@prelude.converted
def takewhile(predicate: Any, items: Any) -> Iterator[Any]:
    for item in items:
        if not _applied(predicate, item):
            return
        yield item


@prelude.converted
def dropwhile(predicate: Any, items: Any) -> Iterator[Any]:
    is_dropping = True
    for item in items:
        if is_dropping and _applied(predicate, item):
            continue
        is_dropping = False
        yield item


def islice(items: Any, *bounds: Any) -> Any:
    key = slice(*bounds)
    start, step = 0 if key.start is None else key.start, 1 if key.step is None else key.step
    is_valid = (start >= 0) & (step > 0) & (key.stop is None or key.stop >= 0)
    prelude.require(is_valid, ValueError, "islice() takes no negative bound, and a positive step")
    return _sliced(items, start, key.stop, step)


@prelude.converted
def _sliced(items: Any, wanted: Any, stop: Any, step: Any) -> Iterator[Any]:
    """It takes no more items than Python's does, since another consumer may follow."""
    end = None if stop is None else max(wanted, stop)
    if end is not None and end == 0:
        return
    count = 0
    for item in items:
        count += 1  # noqa: SIM113  (`enumerate` would be one more generator)
        if count > wanted:
            wanted += step
            yield item
        if end is not None and count == end:
            return


def chain(*iterables: Any) -> Any:
    if len(iterables) < 2:
        return each(*iterables or [()])
    return _chained(iterables[0], chain(*iterables[1:]))


@prelude.converted
def _chained(first: Any, second: Any) -> Iterator[Any]:
    yield from first
    yield from second


@prelude.converted
def flattened(iterables: Any) -> Iterator[Any]:
    for items in iterables:
        yield from items


@prelude.converted
def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    total = initial
    if initial is not None:
        yield total
    for item in iterable:
        total = new = item if total is None else (func or operator.add)(total, item)
        yield new


@prelude.converted
def pairwise(items: Any) -> Iterator[Any]:
    last = None
    for item in items:
        before, last = last, (item,)
        if before is not None:
            yield before[0], item


@prelude.converted
def pairs(items: Any) -> Iterator[Any]:
    """`itertools.combinations(items, 2)`, for a sequence that nothing changes."""
    for first in range(len(items)):
        for second in range(first + 1, len(items)):
            yield items[first], items[second]


@prelude.converted
def count(start: Any = 0, step: Any = 1) -> Iterator[Any]:
    while True:
        yield start
        start = start + step


@prelude.converted
def repeat(item: Any, times: Any) -> Iterator[Any]:
    for _ in range(times):
        yield item


def consumed(items: Any, step: Callable[[Any], Outcome], inside: Variables) -> Outcome:
    """The outcome of the last `step` of a `for` over a generator, or a list that it resizes.

    The generator's branches and loops carry that outcome as they do any state within their reach.
    """
    ways: dict[Exit, Any] = {way: way is Exit.ONWARD for way in Exit}
    value: list[Any] = [None]

    def take(item: Any) -> Any:
        outcome = step(item)
        for slot in inside.dead(outcome.ways):
            slot.set(UNBOUND)
        ways.update({way: outcome.ways.get(way, False) for way in Exit})
        if Exit.RETURNED in outcome.ways:
            value[0] = (outcome.value,)
        return negation(ways[Exit.ONWARD])

    if not isinstance(items, Generator):
        items = _while_resized(items, getattr(items, "cls", None) is deque)
    items.push(take)
    held = value[0]._parts()[2] if isinstance(value[0], Choice) else value[0]
    return Outcome.of(ways, held and held[0]) if ways[Exit.ONWARD] is not True else ONWARD
