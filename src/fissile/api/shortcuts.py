"""Teaches the CPU's native dispatcher a call that has just gone the general way."""

import dataclasses
import enum
import os
import types
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fissile.api.arguments import Arguments
from fissile.api.running import deliver
from fissile.backends.cpu.dispatch import ABSENT, Dispatcher, Finish, Guard, Holder, Static
from fissile.backends.cpu.executable import Executable
from fissile.ir.contents import Lent
from fissile.language.data import Array
from fissile.language.nests import LEAF, Structure
from fissile.language.scope import tracing_threads
from fissile.language.tracing import Leaf, Trace
from fissile.runtime.contexts import Context
from fissile.runtime.hosts import on_host

_PLAIN = (np.ndarray, bool, int, float, complex)
_ARRAY = Holder(Array, ("_contents", "host"))
_IMMUTABLE = (str, bytes, int, float, complex, np.number, np.dtype, enum.Enum, types.NoneType)


def add_shortcut(
    dispatcher: Dispatcher,
    args: Sequence[Any],
    arguments: Arguments,
    traced: Trace,
    executable: Executable,
    chosen: Context | None,
    resident: bool,
) -> None:
    """Does nothing unless calls like this one, with positional `args`, can be told natively.

    `chosen` is the function's context, or None for the default one.
    """
    pattern = _pattern(args, arguments)
    if pattern is None or any(isinstance(each, Lent) for each in traced.hidden):
        return
    hidden = on_host(traced.hidden)
    if not all(map(_same_memory, hidden, on_host(traced.hidden))):
        return
    # Under a trace the function must be inlined.
    guards: list[Guard] = [(tracing_threads,)]
    if chosen is not None:
        guards.append((chosen._gate.shut,))
    else:
        variables, name = vars(os.environ)["_data"], b"FISSILE_DEVICE"
        guards.append((variables, name, variables.get(name, ABSENT)))
    finish = partial(deliver, traced.structure, True) if resident else _finish(traced.structure)
    dispatcher.add(pattern, executable, hidden, finish, guards)


def _pattern(args: Sequence[Any], arguments: Arguments) -> list[type | Static | Holder] | None:
    positional, _ = arguments.structure.children
    kinds = iter(arguments.kinds)
    pattern: list[type | Static | Holder] = []
    for arg, structure in zip(args, positional.children, strict=True):
        if structure == LEAF and isinstance(next(kinds), Leaf):
            if type(arg) not in (*_PLAIN, Array) and not isinstance(arg, np.generic):
                return None
            pattern.append(_ARRAY if type(arg) is Array else type(arg))
        elif structure.kind in ("leaf", "kept") and _identity_decides(arg):
            pattern.append(Static(arg))
        else:
            return None
    return pattern


def _identity_decides(value: object) -> bool:
    """Whether the same static object always stands for the same program."""
    if isinstance(value, tuple | frozenset):
        return all(map(_identity_decides, value))
    by_identity = type(value).__hash__ is object.__hash__ and not dataclasses.is_dataclass(value)
    return by_identity or isinstance(value, _IMMUTABLE)


def _same_memory(first: Any, second: Any) -> bool:
    """Whether two reads of a hidden argument are views of it, which will see its changes."""
    return isinstance(first, np.ndarray) and first.ctypes.data == second.ctypes.data


def _finish(structure: Structure) -> Finish:
    if structure.kind == "leaf":
        return "single"
    is_tuple = structure.kind == "sequence" and structure.detail is tuple
    flat = all(child.kind == "leaf" for child in structure.children)
    return "tuple" if is_tuple and flat else structure.build
