"""Everything that converted code calls. It knows this module as `_fs_`."""

import builtins
import operator
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from fissile.ir.errors import Unsupported
from fissile.language import optional
from fissile.language.conversion import buffers, callees, reads, sequences, tuples
from fissile.language.conversion.branching import (
    NO_VARIABLES,
    both,
    chain,
    choose,
    either,
    if_,
    negation,
    returning,
    sequel,
    test,
)
from fissile.language.conversion.buffers import note
from fissile.language.conversion.callees import attribute, callee
from fissile.language.conversion.comprehensions import (
    Clauses,
    Level,
    comprehension,
    generator,
    listed,
)
from fissile.language.conversion.exit_flags import Exit, Outcome, Variables
from fissile.language.conversion.generators.cursors import advance, cursor, stopped_in
from fissile.language.conversion.generators.objects import Generator
from fissile.language.conversion.lists import algorithms
from fissile.language.conversion.lists import plain as lists
from fissile.language.conversion.lists.joins import RunTimeSequence, is_plain
from fissile.language.conversion.lists.overloads import list_
from fissile.language.conversion.lists.plain import born
from fissile.language.conversion.looping import for_, while_
from fissile.language.conversion.reads import UNBOUND, read_closure, read_local, read_subject
from fissile.language.conversion.sequences import is_run_time, unpacked
from fissile.language.conversion.snapshot import variables_of
from fissile.language.notation import METHODS
from fissile.language.operands import use
from fissile.language.pytrees import DROP
from fissile.language.trace.raises import Field, Text, catching, is_reportable
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, Traced

__all__ = [
    "NO_VARIABLES",
    "UNBOUND",
    "Clauses",
    "Generator",
    "Level",
    "Unsupported",
    "Variables",
    "advance",
    "attribute",
    "born",
    "both",
    "builtins",
    "callee",
    "catching",
    "chain",
    "choose",
    "comprehension",
    "cursor",
    "either",
    "for_",
    "generator",
    "if_",
    "list_",
    "listed",
    "negation",
    "note",
    "read_closure",
    "read_local",
    "read_subject",
    "returning",
    "sequel",
    "stopped_in",
    "test",
    "unpacked",
    "while_",
]

callees.operators.cell_contents = sys.modules[__name__]

BROKEN, CONTINUED = Outcome({Exit.BROKEN: True}), Outcome({Exit.CONTINUED: True})
#: `KEY[...]` is what stands between its brackets.
KEY = np.s_
_TRICKS = frozenset(map(type, (np.mgrid, np.ogrid, np.r_, np.c_)))


def read_global(value: Any, name: str, whole: bool = True) -> Any:
    return reads.read_global(value, name, sys._getframe(1).f_globals, whole)


def variables(function: Any, holder: Any) -> Any:
    """`vars(holder)`. With no argument, `vars` must be called from the user's own frame."""
    is_read = function is vars and hasattr(holder, "__dict__")
    return attribute(holder, "__dict__") if is_read else callee(function)(holder)


def assign(value: Any, holder: Any) -> Any:
    """`:=`, for the one variable in the closure of `holder`."""
    variables_of(holder)[0].set(note(value))
    return value


def assign_global(value: Any, name: str) -> Any:
    sys._getframe(1).f_globals[name] = value
    return value


def constant_test(value: Any) -> bool:
    """The truth of the `if` of a comprehension."""
    if type(found := test(value)) is not bool:
        message = "a run-time condition cannot decide the size of a set or a dict: write a list"
        raise mistake(Unsupported, f"{message}, or a `for` statement")
    return found


def iterating(function: Any) -> Any:
    return sequences.in_loop(function, callee(function))


def result(outcome: Outcome) -> Any:
    return outcome.value


def identical(left: Any, right: Any) -> Any:
    for value, absent in ((left, right), (right, left)):
        if absent is None or absent is DROP:
            return optional.is_none(value, absent)
        if type(absent) is bool and isinstance(value, Traced) and value.weak:
            return value == absent if value.dtype == bool else False
    return lists.identical(left, right)


def member(item: Any, container: Any) -> Any:
    if isinstance(container, RunTimeSequence | Generator | sequences.Indexed):
        return algorithms.contains(container, item)
    if not is_run_time((item, container)):
        return item in container
    if isinstance(container, Acc | np.ndarray):
        return test((use(container) == item).sum())
    if isinstance(container, range):
        offset = (item - container.start) // container.step
        return (container.start + offset * container.step == item) & (
            (offset >= 0) & (offset < len(container))
        )
    found: Any = False
    for each in container:
        found = found | test(each is item or equal(item, each))
    return found


def _are_run_time_tuples(left: Any, right: Any) -> bool:
    return tuples.are_alike(left, right) and is_run_time((left, right))


def equal(left: Any, right: Any) -> Any:
    """`left == right`. Tuples, such as shapes, may hold run-time values."""
    return tuples.same(left, right) if _are_run_time_tuples(left, right) else left == right


def unequal(left: Any, right: Any) -> Any:
    return negation(equal(left, right)) if _are_run_time_tuples(left, right) else left != right


def ordered(name: str, left: Any, right: Any) -> Any:
    """`left < right` and the like, by their names in `operator`."""
    compare = getattr(operator, name)
    # A record may order itself in its own way.
    is_usual = getattr(type(left), f"__{name}__", None) is getattr(tuple, f"__{name}__")
    if (is_usual or type(left) is list) and _are_run_time_tuples(left, right):
        return tuples.in_order(compare, left, right)
    return compare(left, right)


def field(value: Any, conversion: int, specification: str) -> str | Field:
    found = Field(value, conversion, specification)
    return value if isinstance(value, Text) else found if is_reportable(value) else str(found)


def text(*parts: str | Field) -> str:
    plain = [part for part in parts if type(part) is str]
    return "".join(plain) if len(plain) == len(parts) else Text(parts)


class _Items:
    """A NumPy array or a container, between whose brackets run-time values may stand."""

    def __init__(self, held: Any, whole: bool) -> None:
        self._held, self._whole = held, whole

    def __getitem__(self, key: Any) -> Any:
        held = self._held
        if isinstance(held, np.ndarray):
            return (use(held) if is_run_time((key,)) else held)[key]
        if type(held) in _TRICKS:
            return METHODS["index_trick"](held, key) if is_run_time((key,)) else held[key]
        if isinstance(held, dict) and is_run_time((key,)):
            message = "a dict cannot take a run-time key: index a list or an array, or use `if`"
            raise mistake(Unsupported, message)
        if is_run_time((key,)):
            return buffers.current(lists.item(reads.read_whole(held), key))
        return reads.read_item(held, key, self._whole)

    def __setitem__(self, key: Any, value: Any) -> None:
        held = self._held
        if isinstance(held, np.ndarray):
            buffers.destination(held, is_run_time((key, value)))[key] = value
        elif isinstance(held, list | deque):
            lists.assign(held, key, value)
        else:
            held[key] = value

    def __delitem__(self, key: Any) -> None:
        (lists.delete if is_plain(self._held) else operator.delitem)(self._held, key)


def items(value: Any, whole: bool = True) -> Any:
    is_known = isinstance(value, np.ndarray | list | tuple | dict | deque) or type(value) in _TRICKS
    return _Items(value, whole) if is_known else value


def with_output(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, for a call that has the argument `out`."""

    def call(*args: Any, out: Any, **options: Any) -> Any:
        out = buffers.destination(note(out), is_run_time((*args, *options.values())))
        return function(*args, out=out, **options)

    return call


def update(name: str, old: Any, other: Any) -> Any:
    """`old += other` and the like, where `name` is the operator's."""
    if is_plain(old):
        return lists.update(name, old, other)
    return getattr(operator, name)(buffers.destination(old, is_run_time((other,))), other)


def update_item(name: str, holder: Any, key: Any, other: Callable[[], Any]) -> None:
    old = items(holder)[key]
    given = other()
    if isinstance(holder, np.ndarray):
        holder = buffers.destination(holder, is_run_time((key, given)))
        old = holder[key]
    items(holder)[key] = update(name, old, given)


def update_attribute(name: str, holder: Any, key: str, other: Callable[[], Any]) -> None:
    setattr(holder, key, update(name, attribute(holder, key), other()))
