"""Everything that converted code calls. It knows this module as `_fs_`."""

import builtins
import importlib
import itertools
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from fissile.ir.array import Const
from fissile.ir.errors import Unsupported
from fissile.language.compound.base import Compound
from fissile.language.control import sequences
from fissile.language.control.branching import (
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
from fissile.language.control.exit_flags import Exit, Outcome, Variables
from fissile.language.control.sequences import Indexed, is_lazy, is_run_time
from fissile.language.control.unrolling import unrolled
from fissile.language.conversion import functions, optionals, protocols, reads
from fissile.language.conversion.attributes import Attributes, attribute, store
from fissile.language.conversion.callees import callee
from fissile.language.conversion.comprehensions import (
    Clauses,
    Level,
    comprehension,
    generator,
    listed,
    table,
)
from fissile.language.conversion.fallback import on_host
from fissile.language.conversion.folding import display, hashed, new_table
from fissile.language.conversion.formatting import field, text
from fissile.language.conversion.generators.cursors import advance, cursor, stopped_in
from fissile.language.conversion.generators.objects import Generator
from fissile.language.conversion.handling import Managed, exception, try_, with_
from fissile.language.conversion.items import Items, member
from fissile.language.conversion.lists import plain as lists
from fissile.language.conversion.lists.overloads import columns, list_, with_rest
from fissile.language.conversion.lists.plain import born
from fissile.language.conversion.looping import for_, while_
from fissile.language.conversion.matching import (
    field_of,
    has_field,
    is_bound,
    is_instance,
    is_mapping,
    is_sequence,
    others,
    starred,
)
from fissile.language.conversion.protocols import binary, compare, entries_of, items_of, unary
from fissile.language.conversion.reads import (
    Closure,
    base,
    made,
    made_method,
    read_closure,
    read_free,
    read_local,
)
from fissile.language.conversion.reflection import identical
from fissile.language.host import calls
from fissile.language.interop.facts import decide
from fissile.language.interop.proxies import Proxy
from fissile.language.joins.list_join import RunTimeSequence, is_plain
from fissile.language.memory.slots import UNBOUND
from fissile.language.mutation import buffers
from fissile.language.mutation.buffers import note
from fissile.language.objects import unconverted
from fissile.language.operands import node_of
from fissile.language.trace.handlers import NativeHandler
from fissile.language.trace.scope import mistake
from fissile.language.trace.speculation import Signal
from fissile.language.values import Traced

__all__ = [
    "NO_VARIABLES",
    "UNBOUND",
    "Attributes",
    "Clauses",
    "Closure",
    "Generator",
    "Items",
    "Level",
    "Managed",
    "NativeHandler",
    "Variables",
    "advance",
    "attribute",
    "base",
    "binary",
    "born",
    "both",
    "builtins",
    "callee",
    "chain",
    "choose",
    "compare",
    "comprehension",
    "cursor",
    "display",
    "either",
    "entries_of",
    "exception",
    "field",
    "field_of",
    "for_",
    "generator",
    "has_field",
    "hashed",
    "identical",
    "if_",
    "is_bound",
    "is_instance",
    "is_mapping",
    "is_sequence",
    "items_of",
    "list_",
    "listed",
    "made",
    "made_method",
    "member",
    "negation",
    "new_table",
    "note",
    "others",
    "read_closure",
    "read_free",
    "read_local",
    "returning",
    "sequel",
    "shared",
    "starred",
    "stopped_in",
    "table",
    "test",
    "text",
    "try_",
    "unary",
    "while_",
    "with_",
    "with_rest",
]

functions.operators.cell_contents = sys.modules[__name__]

#: What a handler that Python itself runs must let pass.
OURS = (Unsupported, Signal)
SET, DICT = set, dict
BROKEN, CONTINUED = Outcome({Exit.BROKEN: True}), Outcome({Exit.CONTINUED: True})
#: `KEY[...]` is what stands between its brackets.
KEY = np.s_


def read_global(name: str, whole: bool = True) -> Any:
    return reads.read_global(name, sys._getframe(1).f_globals, whole)


def globals_() -> reads.Globals:
    return reads.Globals(sys._getframe(1).f_globals)


def refuse(message: str) -> NoReturn:
    raise mistake(Unsupported, message)


def imported(module: str, name: str) -> Any:
    package = sys._getframe(1).f_globals.get("__package__")
    return attribute(importlib.import_module(module, package), name)


def assign(value: Any, variables: Any, name: str) -> Any:
    """`:=`."""
    variables[name] = note(value)
    return value


def unpacked(value: Any, pattern: Any) -> Any:
    """`value`, ready for a target that has this `syntax.pattern`, at each depth."""
    if pattern is None:
        return value
    value = reads.present(value, TypeError, "cannot be unpacked")
    value = items_of(on_host(tuple, [value]) if isinstance(value, Proxy) else value)
    is_open = ... in pattern
    value = value if is_open else sequences.unpacked(value, pattern)
    if not any(type(each) is tuple for each in pattern):
        return value
    parts = list(itertools.islice(value, None if is_open else len(pattern) + 1))
    if is_open:
        at = pattern.index(...)
        pattern = (*pattern[:at], *[None] * (len(parts) - len(pattern) + 1), *pattern[at + 1 :])
    return tuple(map(unpacked, parts, pattern)) if len(parts) == len(pattern) else parts


def shared(value: Any) -> Any:
    """For `a = b, c = value`, where Python itself must take the user's object apart."""
    with unconverted.running_methods([value], "iter", "next", "getitem"):
        return value


def spread(value: Any) -> Any:
    """`*value`. The function is traced for each length, if the sizes of its inputs tell that."""
    value = items_of(value)
    if isinstance(value, Traced | Indexed | RunTimeSequence) and is_lazy(value):
        sequence = sequences.indexed(value)
        if sequence and isinstance(length := decide(node_of(sequence.length)), Const):
            return unrolled(Indexed(length.value, sequence.item))
    return value


def unzipped(function: Any, rows: Any) -> Any:
    """`zip(*rows)`, where `zip` is `function`."""
    if function is zip and is_lazy(rows) and not isinstance(rows := list_(rows), list):
        return columns(rows)
    return callee(function)(*spread(rows))


def constant_test(value: Any) -> bool:
    """The truth of the `if` of a comprehension."""
    if type(found := test(value)) is not bool:
        message = "a run-time condition cannot decide the size of a set or a dict: use a list"
        raise mistake(Unsupported, f"{message}, or x[mask]")
    return found


def iterating(function: Any) -> Any:
    """`function`, where a loop visits its result."""
    theirs = callee(function)
    if (ours := sequences.in_loop(function, theirs)) is theirs:
        return theirs

    def call(*args: Any, **options: Any) -> Any:
        is_hosted = (isinstance(x, Proxy) and not isinstance(x, Compound) for x in args)
        if any(is_hosted) or any(protocols.users(x, "__reversed__") for x in args):
            return theirs(*args, **options)
        return ours(*map(items_of, args), **options)

    return call


def result(outcome: Outcome) -> Any:
    return outcome.value


def with_output(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, for a call that has the argument `out`."""

    def call(*args: Any, out: Any, **options: Any) -> Any:
        if optionals.is_optional(out):
            return optionals.each_way(out, lambda each: call(*args, out=each, **options))
        out = buffers.destination(note(out), is_run_time((*args, *options.values())))
        return function(*args, out=out, **options)

    return call


def update(name: str, old: Any, other: Any) -> Any:
    """`old += other` and the like, where `name` is "add"."""
    old = reads.present(old, TypeError, "cannot be an operand")
    if is_plain(old) and not isinstance(other := protocols.items_of(calls.snapshot(other)), Proxy):
        return lists.update(f"i{name}", reads.touched(old), protocols.as_index(other))
    return protocols.in_place(name, buffers.destination(old, is_run_time((other,))), other)


def update_item(name: str, holder: Any, key: Any, other: Callable[[], Any]) -> None:
    old = Items(holder)[key]
    given = other()
    if isinstance(holder, np.ndarray):
        holder = buffers.destination(holder, is_run_time((key, given)))
        old = holder[key]
    Items(holder)[key] = update(name, old, given)


def update_attribute(name: str, holder: Any, key: str, other: Callable[[], Any]) -> None:
    store(holder, key, update(name, attribute(holder, key), other()))
