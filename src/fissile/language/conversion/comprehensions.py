"""Comprehensions and generator expressions, from their `Clauses`.

A list comprehension is Python's own until it proves to need a run-time list. It is then parallel
if its elements are independent, and otherwise the loops that it stands for.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fissile.ir.array.node import Node
from fissile.ir.types import F64
from fissile.language.control.branching import NO_VARIABLES, if_, returning
from fissile.language.control.exit_flags import Outcome, Variables
from fissile.language.control.sequences import indexed, is_lazy, is_run_time
from fissile.language.control.unrolling import unrolled
from fissile.language.conversion import protocols
from fissile.language.conversion.folding import new_table
from fissile.language.conversion.generators.objects import Generator
from fissile.language.conversion.items import Items
from fissile.language.conversion.lists import algorithms, emptiness, items, parallel, plain
from fissile.language.conversion.lists.exports import CONVERTING, as_row, element_types
from fissile.language.conversion.lists.objects import List
from fissile.language.conversion.looping import for_
from fissile.language.host import calls
from fissile.language.interop.proxies import Proxy
from fissile.language.joins import families
from fissile.language.memory.slots import Slot, variables_of
from fissile.language.mutation import buffers
from fissile.language.notation import METHODS, NUMPY
from fissile.language.operands import node_of
from fissile.language.pytrees import flatten
from fissile.language.trace import speculation
from fissile.language.values import Acc

#: A longer comprehension of run-time values is unrolled only if its items cannot be stored.
_MOST_UNROLLED = 256
#: These take arrays of different shapes.
_JOINING: tuple[Any, ...] = (np.concatenate, np.hstack, np.vstack)
#: These need no list, since they read each item once, and all of them.
_FOLDS: tuple[Any, ...] = (sum, math.prod, min, max)


class Level(NamedTuple):
    """One `for` of a comprehension, and the `if`s after it."""

    #: None for the first, whose items are evaluated at once.
    items: Any
    #: A function whose closure holds the variables of its target.
    holder: Any
    #: Their values for an item, in the order of their names.
    unpack: Callable[[Any], tuple[Any, ...]]
    holds: Callable[[], Any] | None

    @property
    def slots(self) -> list[Slot]:
        return sorted(variables_of(self.holder), key=lambda slot: slot.key)


class Clauses(NamedTuple):
    levels: tuple[Level, ...]
    element: Callable[[], Any]

    def bind(self, at: int, item: Any) -> None:
        level = self.levels[at]
        for slot, value in zip(level.slots, level.unpack(item), strict=True):
            slot.set(buffers.note(value))

    def admits(self, at: int, item: Any) -> Any:
        self.bind(at, item)
        return (holds := self.levels[at].holds) is None or holds()

    def run(self, at: int, source: Any, take: Callable[[Any], Any], unrolls: bool) -> Any:
        """Hands each element to `take`, until that is true. If it `unrolls`, it never is."""

        def inside() -> Outcome | None:
            if at + 1 < len(self.levels):
                return self.run(at + 1, self.levels[at + 1].items(), take, unrolls)  # type: ignore[no-any-return]
            return if_(
                False if (stops := take(self.element())) is None else stops,
                _stop,
                None,
                NO_VARIABLES,
            )

        def step(item: Any) -> Outcome:
            return if_(self.admits(at, item), inside, None, own)

        slots = [slot for level in self.levels[at:] for slot in level.slots]
        own = _Targets(slots)
        source = protocols.iterable(source)
        if not unrolls or is_lazy(source) or protocols.is_iterator(source):
            return for_(source, step, None, own, NO_VARIABLES)
        for item in listed(source):
            step(item)
        return None


class _Targets(Variables):
    """The variables of a comprehension, which nothing reads after a step."""

    def __new__(cls, slots: list[Slot]) -> "_Targets":
        return super().__new__(cls, slots)

    @property
    def slots(self) -> list[Slot]:
        return list(self.holder)


def listed(source: Any) -> Any:
    """What a comprehension visits, where Python runs it."""
    source = protocols.items_of(source)
    return unrolled((indexed(source) if isinstance(source, Acc) else None) or source)


def generator(source: Any, clauses: Clauses) -> Generator:
    def push(take: Callable[[Any], Any]) -> None:
        clauses.run(0, source, take, unrolls=False)

    source = protocols.iterable(source)
    if not (is_lazy(source) or protocols.is_iterator(source)):
        iter(source)  # Python's own error, which comes at once
    return Generator(push, lambda: algorithms.generated(source, clauses, 0).pull)


def comprehension(source: Any, clauses: Clauses, consumer: Any, is_alone: bool, dtype: Any) -> Any:
    """`consumer` is the function whose first argument this is, if there is one, and `dtype` stands
    for its other arguments: None if it has none."""
    if is_alone and any(consumer is each for each in _FOLDS):
        key = "folds arrays", speculation.here()
        if not speculation.assumed(key, False):
            return generator(source, clauses._replace(element=lambda: _number(clauses, key)))
    family, sequence = families.family_here(), indexed(source)
    is_known = not isinstance(source, Proxy) and (
        sequence is None or isinstance(sequence.length, int)
    )
    if family.is_on_host and calls.is_available():
        made = plain.born([])
        append = METHODS["callee"](METHODS["attribute"](made, "append"), False)
        clauses.run(0, source, append, unrolls=False)
        return made
    if is_known and not family.is_promoted:
        return _unrolled(source, clauses, sequence.length if sequence else 0)
    made = None
    if sequence and len(clauses.levels) == 1 and not isinstance(source, list | tuple):
        made = _in_parallel(family, sequence, clauses, consumer, dtype)
    if made is None:
        made = List.holding(family)
        clauses.run(0, source, functools.partial(plain.keeping, List.append, made), unrolls=False)
    return made


def table(cls: type, source: Any, clauses: Clauses) -> Any:
    """A comprehension that makes a `dict` or a `set`, as the loop that it stands for."""
    made = new_table(cls())

    def take(element: Any) -> None:
        if cls is set:
            protocols.callee(METHODS["attribute"](made, "add"))(element)
        else:
            Items(made)[element[0]] = element[1]

    clauses.run(0, source, take, unrolls=True)
    return made


def _number(clauses: Clauses, key: Any) -> Any:
    """An element that is folded at once. A later element could write to an array."""
    made = clauses.element()
    if any(getattr(leaf, "ndim", 0) for leaf in flatten(made)[0]):
        speculation.revise(key)
    return made


def _unrolled(source: Any, clauses: Clauses, length: int) -> Any:
    made: list[Any] = plain.born([])

    def take(item: Any) -> None:
        made.append(item)
        is_long = len(made) == 1 and length > _MOST_UNROLLED and is_run_time(made)
        if is_long and (family := families.promotable(made)):
            items.promote(family, made)
            families.retrace()

    clauses.run(0, source, take, unrolls=True)
    return made


class _Rows:
    """What tracing an element has shown. No snapshot takes this for the program's state."""

    #: Whether its numbers may have several types, so that the array's depends on which occur.
    is_mixed = False
    #: Whether it is a list that would change the array's type by being empty.
    has_lists = False


def _in_parallel(
    family: families.Family, sequence: Any, clauses: Clauses, consumer: Any, dtype: Any
) -> Any:
    (level,) = clauses.levels

    def element(item: Any) -> Any:
        if level.holds is None:
            clauses.bind(0, item)
        return clauses.element()

    # NumPy's functions copy the items before anything can write to them.
    is_consumed = callable(consumer) and consumer.__hash__ is not None and consumer in NUMPY
    # For integers, these raise for an item of a list where they would cast that of an array.
    is_inexact = isinstance(dtype, type) and np.issubdtype(dtype, np.inexact)
    may_not_fit = dtype is not None and not is_inexact
    needs_list = is_consumed and (consumer in _JOINING or (may_not_fit and consumer in CONVERTING))
    if is_consumed and level.holds is None and not needs_list:
        shown = _Rows()

        def row(item: Any) -> list[Node]:
            shown.is_mixed = len(element_types(made := element(item))) > 1
            shown.has_lists = isinstance(made, List) and not emptiness.is_typical(made)
            return [node_of(as_row(made))]

        found = parallel.arrays(sequence, row, level.slots, is_rectangular=True)
        if not shown.is_mixed:
            if found is None:
                return None
            is_floats = found[0].rank == 1 and found[0].dtype == F64
            if not shown.has_lists and (is_floats or emptiness.has_items(sequence.length)):
                return Acc(found[0])
    holds = None if level.holds is None else functools.partial(clauses.admits, 0)
    run = parallel.tabulated(
        family, sequence, element, holds, level.slots, not is_consumed, family.may_be_rows
    )
    return None if run is None else List.holding(family, run)


def _stop() -> Outcome:
    return returning(None)
