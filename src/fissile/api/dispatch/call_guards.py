"""The guards that tell a call like one that has just gone the general way."""

import dataclasses
import enum
import os
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from fissile.api.arguments import Arguments, Parameters, Static
from fissile.ir.guards import ABSENT, Fetch, Guard, Test
from fissile.language.conversion import kinds
from fissile.language.pytrees import Structure
from fissile.language.trace.facts import Fact
from fissile.language.trace.scope import tracing_threads

_IMMUTABLE = (str, bytes, int, float, complex, np.number, np.dtype, enum.Enum, types.NoneType)


class NoPath(Exception):
    """The call has something in it that only the general way can take."""


class Path:
    def __init__(self, arguments: Arguments) -> None:
        self._structure, self._kinds = arguments.structure, iter(arguments.kinds)
        self.guards: list[Guard] = []
        #: Those whose values the program takes.
        self.inputs: list[Guard] = []
        #: Those that find the user's own object for each run-time argument.
        self._leaves: list[Guard] = []

    def add(self, *fields: Any) -> Guard:
        self.guards.append(Guard(*fields))
        return self.guards[-1]

    def take_input(self, guard: Guard, value: Any) -> None:
        self.inputs.append(guard)

    def take_setting(self, is_default: bool) -> None:
        """`is_default` if the function runs on the default device."""
        # Under a trace the function must be inlined.
        self.add(tracing_threads, Fetch.SELF, None, Test.KEYS, ())
        if is_default:
            variables, name = vars(os.environ)["_data"], b"FISSILE_DEVICE"
            self.add(variables, Fetch.KEY, name, Test.IS, variables.get(name, ABSENT))

    def take_facts(self, facts: Sequence[Fact]) -> None:
        for fact in facts:
            if (guard := fact.guard(self._leaves)) is None:
                raise NoPath
            if not (fact.is_by_class and isinstance(fact.subjects[0], int)):
                self.guards.append(guard)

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
            self._leaves.append(self.add(*place, Test.TYPE, type(value)))
            self.take_input(self._leaves[-1], value)
        elif kinds.is_container(value) and nest.kind != "optional":
            whole, (fetch, parts) = self.add(*place, Test.TYPE, type(value)), kinds.parts(value)
            if (outline := kinds.outline(value)) is not None:
                self.add(whole, Fetch.SELF, None, *outline)
            for child, (key, part) in zip(nest.children, parts.items(), strict=True):
                self._take(child, part, whole, fetch, key)
        else:
            raise NoPath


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
