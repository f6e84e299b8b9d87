"""Teaches the CPU's native dispatcher a call that has just gone the general way."""

import dataclasses
import enum
import os
import types
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fissile.api.arguments import Arguments, Parameters, Static
from fissile.api.running import deliver
from fissile.backends.cpu.dispatch import Dispatcher, Finish
from fissile.backends.cpu.executable import Executable
from fissile.ir.guards import ABSENT, Fetch, Guard, Test
from fissile.language.conversion import kinds
from fissile.language.data import Array, borrow
from fissile.language.inputs import GuardedSource, Source
from fissile.language.nests import Structure
from fissile.language.scope import tracing_threads
from fissile.language.tracing import Trace
from fissile.runtime.contexts import Context

_IMMUTABLE = (str, bytes, int, float, complex, np.number, np.dtype, enum.Enum, types.NoneType)


class _NotNative(Exception):
    """The call has something in it that only Python can take."""


def add_shortcut(
    dispatcher: Dispatcher,
    parameters: Parameters,
    call: tuple[Sequence[Any], dict[str, Any]],
    arguments: Arguments,
    traced: Trace,
    executable: Executable,
    chosen: Context | None,
    resident: bool,
) -> None:
    """Does nothing unless calls like this one can be told natively.

    `chosen` is the function's context, or None for the default one.
    """
    args, kwargs = call
    path = _Path(arguments)
    try:
        path.take_call(parameters, args, kwargs)
        path.guards += traced.guards
        for source in traced.sources:
            path.take_hidden(source)
    except _NotNative:
        return
    # Under a trace the function must be inlined.
    path.add(tracing_threads, Fetch.SELF, None, Test.KEYS, ())
    if chosen is not None:
        path.add(chosen._gate.shut, Fetch.SELF, None, Test.KEYS, ())
    else:
        variables, name = vars(os.environ)["_data"], b"FISSILE_DEVICE"
        path.add(variables, Fetch.KEY, name, Test.IS, variables.get(name, ABSENT))
    finish = partial(deliver, traced.structure, True) if resident else _finish(traced.structure)
    dispatcher.add(len(args), tuple(kwargs), path.guards, path.inputs, executable, finish)


class _Path:
    def __init__(self, arguments: Arguments) -> None:
        self._structure, self._kinds = arguments.structure, iter(arguments.kinds)
        self.guards: list[Guard] = []
        self.inputs: list[Guard] = []

    def add(self, *fields: Any) -> Guard:
        self.guards.append(Guard(*fields))
        return self.guards[-1]

    def take_call(
        self, parameters: Parameters, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        given = [*args, *kwargs.values()]
        # Binding the positions shows where each argument has gone.
        by_name = {name: at for at, name in enumerate(kwargs, len(args))}
        first, rest = parameters.bind(range(len(args)), by_name)
        nests = [nest for side in self._structure.children for nest in side.children]
        for bound, nest in zip((*first, *rest.values()), nests, strict=True):
            position = bound.value if isinstance(bound, Static) else bound
            self._take(nest, given[position], None, Fetch.ARGUMENT, position)

    def _take(self, nest: Structure, value: Any, *place: Any) -> None:
        if nest.kind == "kept":
            self.add(*place, Test.IS, value)
        elif nest.kind == "leaf" and isinstance(static := next(self._kinds), Static):
            self.add(*place, *_static_check(static, value))
        elif nest.kind == "leaf":
            self._input(self.add(*place, Test.TYPE, type(value)), value)
        elif kinds.is_container(value) and nest.kind != "optional":
            whole, (fetch, parts) = self.add(*place, Test.TYPE, type(value)), kinds.parts(value)
            if (outline := kinds.outline(value)) is not None:
                self.add(whole, Fetch.SELF, None, *outline)
            for child, (key, part) in zip(nest.children, parts.items(), strict=True):
                self._take(child, part, whole, fetch, key)
        else:
            raise _NotNative

    def take_hidden(self, source: Source) -> None:
        if isinstance(source, GuardedSource):
            guard, value = source.guard, source.guard.value()
            if type(value) is Array:
                guard = self.add(guard, Fetch.SELF, None, Test.TYPE, Array)
        else:
            value = source.data if type(source.data) is Array else source.view
            guard = self.add(value, Fetch.SELF, None, Test.TYPE, type(value))
        self._input(guard, value)

    def _input(self, guard: Guard, value: Any) -> None:
        if type(value) is Array:
            contents = self.add(
                guard, Fetch.ATTRIBUTE, "_contents", Test.TYPE, type(value._contents)
            )
            guard = self.add(contents, Fetch.ATTRIBUTE, "host", Test.TYPE, np.ndarray)
        elif type(value) is np.ndarray:
            if borrow(value) is not value:
                raise _NotNative
        elif type(value) not in (bool, int, float, complex) and not isinstance(value, np.generic):
            raise _NotNative
        self.inputs.append(guard)


def _static_check(static: Static, value: Any) -> kinds.Check:
    if static.key == id(value):
        return Test.IS, value, None
    cls, key = type(value), static.key
    is_equal = lambda new: type(new) is cls and kinds.is_hashable(new) and kinds.typed(new) == key
    return Test.IS if _identity_decides(value) else Test.NONE, value, is_equal


def _identity_decides(value: object) -> bool:
    """Whether the same static object always stands for the same program."""
    if isinstance(value, tuple | frozenset):
        return all(map(_identity_decides, value))
    by_identity = type(value).__hash__ is object.__hash__ and not dataclasses.is_dataclass(value)
    return by_identity or isinstance(value, _IMMUTABLE)


def _finish(structure: Structure) -> Finish:
    if structure.kind == "leaf":
        return "single"
    is_tuple = structure.kind == "sequence" and structure.detail is tuple
    flat = all(child.kind == "leaf" for child in structure.children)
    return "tuple" if is_tuple and flat else structure.build
