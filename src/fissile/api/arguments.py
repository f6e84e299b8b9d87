"""Splits the arguments of a call into what is traced for and what is passed at run time."""

import enum
import inspect
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fissile.ir.types import BOOL, C128, F64, I64
from fissile.language import Acc, Exp
from fissile.language.conversion.kinds import is_hashable, typed
from fissile.language.interop.data import as_argument
from fissile.language.pytrees import Structure, flatten
from fissile.language.trace.calls import invoke
from fissile.language.trace.limits import require_few_arguments
from fissile.language.trace.scope import mistake
from fissile.language.trace.tracing import Leaf, close
from fissile.runtime.contexts import Context

_WEAK = {
    bool: Leaf(BOOL, 0, True),
    int: Leaf(I64, 0, True),
    float: Leaf(F64, 0, True),
    complex: Leaf(C128, 0, True),
}
#: With functions and `None`: what cannot be a run-time value.
_ALWAYS_STATIC = (str, np.dtype, enum.Enum, types.EllipsisType, types.ModuleType)
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Static:
    """An argument that a function is traced for. Equal keys give equal programs."""

    __slots__ = ("key", "value")

    def __init__(self, value: Any, key: Hashable) -> None:
        self.value = value
        self.key = key

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self.key == other.key


def _static(value: Any, name: object) -> Static:
    if not is_hashable(value):
        message = (
            f"the static argument {name!r} must be hashable, and this {type(value).__name__} "
            "is not; pass a tuple or a frozen dataclass, or do not make it static"
        )
        raise mistake(TypeError, message)
    return Static(value, typed(value))


def by_identity(value: object) -> Static:
    """For the object of a method. The `Static` keeps it alive, so its id is not used again."""
    return Static(value, id(value))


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

    def bind(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments in one spelling, with the static ones wrapped.

        A default that is not overridden stays with the function: it is a constant, as in its body.
        """
        if not kwargs and not self._static:
            return tuple(args), kwargs
        try:
            bound = self._signature.bind(*args, **kwargs)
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

    def nests(self, structure: Structure) -> dict[str, Structure]:
        """Each argument by its name, given the structure of what `bind` has returned."""
        (positional, keywords), known = structure.children, self._positional
        count = len(positional.children)
        stems = [known[at] if at < len(known) else f"arg{at}" for at in range(count)]
        nests = positional.children + keywords.children
        return dict(zip([*stems, *keywords.keys], nests, strict=True))

    def leaf_names(self, structure: Structure) -> list[str]:
        return [path for stem, nest in self.nests(structure).items() for path in _paths(stem, nest)]

    def _wrap(self, value: Any, name: int | str, chosen: bool) -> Any:
        if (chosen or name in self._static) and not isinstance(value, Static):
            return _static(value, name)
        return value


def _paths(stem: str, nest: Structure) -> Iterator[str]:
    if nest.kind == "leaf":
        yield stem
    for position, child in enumerate(nest.children):
        yield from _paths(f"{stem}.{nest.keys[position] if nest.keys else position}", child)


def _signature_of(function: Callable[..., Any]) -> inspect.Signature:
    try:
        if sys.version_info >= (3, 14):  # which would evaluate the annotations, and they may fail
            from annotationlib import Format

            return inspect.signature(function, annotation_format=Format.STRING)
        return inspect.signature(function)
    except ValueError:  # some built-in functions have none
        return inspect.signature(lambda *args, **kwargs: None)


class Arguments(NamedTuple):
    #: The nest of (args, kwargs).
    structure: Any
    #: What each of its leaves is to the tracer. With `structure`, it decides the program.
    kinds: tuple[Leaf | Static, ...]
    #: For each `Leaf`: the program's argument, and what the user passed for it.
    values: list[Any]
    originals: list[Any]

    @property
    def examples(self) -> list[Any]:
        """`originals`, with each expression computed."""
        pairs = zip(self.originals, self.values, strict=True)
        return [value if isinstance(given, Acc | Exp) else given for given, value in pairs]

    def call(self, function: Callable[..., Any], traced: Iterable[Any]) -> Any:
        """`function` on these arguments, with `traced` in the places of the run-time ones."""
        rest = iter(traced)
        leaves = [kind.value if isinstance(kind, Static) else next(rest) for kind in self.kinds]
        args, kwargs = self.structure.build(leaves)
        return invoke(function, *args, **kwargs)


def split(args: tuple[Any, ...], kwargs: dict[str, Any], context: Context) -> Arguments:
    """Expressions that were built outside `jit` are computed first, on `context`."""
    leaves, structure = flatten((args, kwargs))
    require_few_arguments(len(leaves))
    kinds: list[Leaf | Static] = []
    values, originals = [], []
    for leaf in leaves:
        kind, value = classify(leaf, context)
        kinds.append(kind)
        if not isinstance(kind, Static):
            values.append(value)
            originals.append(leaf)
    return Arguments(structure, tuple(kinds), values, originals)


def classify(leaf: Any, context: Context) -> tuple[Leaf | Static, Any]:
    if type(leaf) is not np.ndarray:
        if isinstance(leaf, Static):
            return leaf, None
        if isinstance(leaf, Acc | Exp):
            traced = close(leaf)
            leaf = traced.structure.build(context.run(traced.program, traced.hidden))
        elif isinstance(leaf, _ALWAYS_STATIC) or callable(leaf):
            return _static(leaf, getattr(leaf, "__name__", leaf)), None
        if not isinstance(leaf, np.generic):  # `np.float64` is a `float`, but is strong
            for number, kind in _WEAK.items():
                if isinstance(leaf, number):
                    return kind, _in_range(number(leaf))
    data = as_argument(leaf)
    return Leaf(data.dtype, data.ndim, False), data


def _in_range(number: Any) -> Any:
    if type(number) is int and not -(1 << 63) <= number < 1 << 63:
        shown = number if number.bit_length() < 256 else f"of {number.bit_length()} bits"
        message = f"Python integer {shown} out of bounds for int64; pass a float or a NumPy scalar"
        raise mistake(OverflowError, message)
    return number
