"""The arguments of a call in one spelling, and what decides which traces may serve them."""

import enum
import inspect
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fissile.ir.contents import on_host
from fissile.language.interop.data import as_argument, is_data
from fissile.language.numbers.integers import is_huge
from fissile.language.objects.kinds import ATOMS, is_container, is_hashable, is_record, parts, typed
from fissile.language.pytrees import Choice, flatten
from fissile.language.trace.scope import mistake
from fissile.language.tracing import Call, close
from fissile.language.values import Traced
from fissile.runtime.contexts import Context

#: With functions: what cannot be a run-time value.
_ALWAYS_STATIC = (str, np.dtype, enum.Enum, types.EllipsisType, types.ModuleType)
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class _Static(NamedTuple):
    """An argument that `static` names."""

    value: Any


class Parameters:
    """What a function's signature and `static` say about its arguments."""

    def __init__(self, function: Callable[..., Any], static: int | str | Iterable[int | str]):
        self._name = getattr(function, "__name__", type(function).__name__)
        self._signature = _signature_of(function)
        parameters = self._signature.parameters.values()
        self._positional = [each.name for each in parameters if each.kind in _POSITIONAL]
        #: Names, and the positions of static arguments that fall to `*args`.
        self._static = frozenset(
            map(self._resolve, [static] if isinstance(static, int | str) else static)
        )

    def _resolve(self, choice: int | str) -> int | str:
        parameters = self._signature.parameters
        kinds = {each.kind for each in parameters.values()}
        if isinstance(choice, str):
            if choice in parameters or inspect.Parameter.VAR_KEYWORD in kinds:
                return choice
        elif type(choice) is not int:
            raise TypeError(f"`static` takes names and positions of arguments, not {choice!r}")
        elif -len(self._positional) <= choice < len(self._positional):
            return self._positional[choice]
        elif choice >= 0 and inspect.Parameter.VAR_POSITIONAL in kinds:
            return choice
        raise ValueError(f"`static` has {choice!r}, which is not in {self._name}{self._signature}")

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any], context: Context) -> "Arguments":
        """A default that is not overridden stays with the function, as a constant in its body does.

        Expressions that were built outside `jit` are computed first, on `context`.
        """
        spelled = [*args, *kwargs.values()]
        first, rest = self._positions(len(args), tuple(kwargs))
        places = [*first, *rest.values()]
        positions = [x.value if isinstance(x, _Static) else x for x in places]
        static = tuple([isinstance(x, _Static) for x in places])
        known = self._positional
        names = (*[known[at] if at < len(known) else f"arg{at}" for at in range(len(first))], *rest)
        computed: list[tuple[Traced, Any]] = []
        given = [_computed(spelled[at], context, computed) for at in positions]
        kinds = tuple(map(_kind, given, static, names))
        call = Call(names, static, tuple(rest))
        return Arguments(call, kinds, given, len(args), tuple(kwargs), positions, computed)

    def _positions(
        self, count: int, keywords: tuple[str, ...]
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        """Binding the positions of a call's arguments shows where each has gone."""
        if not keywords and not self._static:
            return range(count), {}
        try:
            by_name = {name: at for at, name in enumerate(keywords, count)}
            bound = self._signature.bind(*range(count), **by_name)
        except TypeError as error:
            raise TypeError(f"{self._name}(): {error}") from None
        for name, value in bound.arguments.items():
            chosen = name in self._static
            match self._signature.parameters[name].kind:
                case inspect.Parameter.VAR_POSITIONAL:
                    items = enumerate(value, len(self._positional))
                    value = tuple([self._wrap(item, at, chosen) for at, item in items])
                case inspect.Parameter.VAR_KEYWORD:
                    value = {key: self._wrap(item, key, chosen) for key, item in value.items()}
                case _:
                    value = self._wrap(value, name, chosen)
            bound.arguments[name] = value
        return bound.args, bound.kwargs

    def _wrap(self, value: Any, name: int | str, chosen: bool) -> Any:
        return _Static(value) if chosen or name in self._static else value


def _signature_of(function: Callable[..., Any]) -> inspect.Signature:
    try:
        if sys.version_info >= (3, 14):  # which would evaluate the annotations, and they may fail
            from annotationlib import Format

            return inspect.signature(function, annotation_format=Format.STRING)
        return inspect.signature(function)
    except ValueError:  # some built-in functions have none
        return inspect.signature(lambda *args, **kwargs: None)


class Arguments(NamedTuple):
    call: Call
    #: For each argument, a word and what else sets it apart. Guards tell the rest.
    kinds: tuple[tuple[Any, ...], ...]
    given: list[Any]
    #: As the call was written: how many were positional, the keywords, and where each one stood.
    positional: int
    keywords: tuple[str, ...]
    positions: list[int]
    #: Each expression that has been computed, with its value.
    computed: list[tuple[Traced, Any]]


def holds_expression(value: Any, depth: int = 8) -> bool:
    if type(value) is np.ndarray or type(value) in ATOMS or not depth:
        return False
    if isinstance(value, Traced | Choice):
        return isinstance(value, Traced) or holds_expression(value._parts())
    if not (isinstance(value, tuple | list | dict) or is_record(value)) or not is_container(value):
        return False
    items = parts(value)[1].values()
    return not ATOMS.issuperset(map(type, items)) and any(
        holds_expression(x, depth - 1) for x in items
    )


def _computed(value: Any, context: Context, computed: list[tuple[Traced, Any]]) -> Any:
    if not holds_expression(value):
        return value
    leaves, structure = flatten(value)
    for position, leaf in enumerate(leaves):
        if isinstance(leaf, Traced):
            traced = close(leaf)
            result = on_host(context.run(traced.program, traced.hidden)[0])
            computed.append((leaf, result))
            leaves[position] = result
    return structure.build(leaves)


def _kind(value: Any, is_static: bool, name: str) -> tuple[Any, ...]:
    if type(value) in (np.ndarray, np.recarray) and not is_static:
        return "data", value.dtype, value.ndim
    if is_static or isinstance(value, (_ALWAYS_STATIC, types.FunctionType)):
        if not is_hashable(value):
            message = (
                f"the static argument {name!r} must be hashable, and this {type(value).__name__} "
                "is not; pass a tuple or a frozen dataclass, or do not make it static"
            )
            raise mistake(TypeError, message)
        return "static", typed(value)
    if isinstance(value, tuple):
        return "tuple", len(value), type(value), *[_kind(item, False, name) for item in value]
    if isinstance(value, int | float | complex | np.generic) or not is_data(value):
        return "object", type(_in_range(value))
    data = as_argument(value)
    return "data", data.dtype, data.ndim


def _in_range(number: Any) -> Any:
    if type(number) is int and is_huge(number):
        shown = number if number.bit_length() < 256 else f"of {number.bit_length()} bits"
        message = f"Python integer {shown} needs more than 64 bits; pass a float, or make it static"
        raise mistake(OverflowError, message)
    return number
