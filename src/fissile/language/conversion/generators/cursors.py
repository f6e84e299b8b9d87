"""Where a suspended `for` is in its items, as values that a branch or a loop can carry."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fissile.language.control.branching import choose, test
from fissile.language.control.sequences import Indexed, indexed, range_
from fissile.language.control.snapshot import require_fresh
from fissile.language.conversion import handling, protocols
from fissile.language.conversion.generators.objects import Generator
from fissile.language.joins.list_join import RunTimeSequence
from fissile.language.values import Acc


class _Call(NamedTuple):
    """A sequence that is made again for each item, since its closures cannot be carried."""

    function: Callable[..., Any]
    args: tuple[Any, ...]


def _portable(value: Any) -> Any:
    if isinstance(value, range):
        return _Call(range_, (value.start, value.stop, value.step))
    if isinstance(value, Indexed) and value.recipe is not None:
        function, *args = value.recipe
        return _Call(function, tuple(map(_portable, args)))
    return value


def _made(value: Any) -> Any:
    return value.function(*map(_made, value.args)) if isinstance(value, _Call) else value


def cursor(items: Any) -> Any:
    items = protocols.iterable(items)
    if protocols.is_iterator(items):
        return items
    is_sequence = isinstance(items, range | Indexed | RunTimeSequence | list | tuple)
    if is_sequence or (isinstance(items, Acc | np.ndarray) and items.ndim):
        return _portable(items)
    return iter(items)


def advance(source: Any, count: Any) -> Any:
    """The item of the `cursor` `source` that follows `count` others, in a tuple; or None."""
    if isinstance(source, Generator):
        return source.pull()
    if protocols.is_iterator(source):
        return handling.next_or_none(source)
    if isinstance(source, Iterator):
        require_fresh(source)
        return next(zip(source), None)
    items = _made(source)
    if isinstance(items, RunTimeSequence):
        length, item = items.length, items.__getitem__
    else:
        sequence = indexed(items)
        assert sequence is not None
        length, item = sequence.length, sequence.item
    return choose(test(count < length), lambda: (item(count),), lambda: None)


def stopped_in(flags: tuple[Any, ...], others: tuple[Any, ...]) -> Any:
    """Whether one of `flags` is set, given that one of them or of the `others` is."""
    possible = [flag for flag in flags if flag is not False]
    if possible and all(flag is False for flag in others):
        return True
    return functools.reduce(operator.or_, possible) if possible else False
