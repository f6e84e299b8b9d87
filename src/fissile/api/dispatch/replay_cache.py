"""Calls like earlier ones, where the native dispatcher cannot run them: uploaded, or split.

Their arguments need no binding, flattening or search for a trace, which cost more than a launch.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fissile.api.arguments import Arguments, Parameters, classify
from fissile.api.dispatch.call_guards import NoPath, Path
from fissile.api.dispatch.specialisations import Specialisation
from fissile.ir.guards import matcher
from fissile.language.interop.data import Array
from fissile.language.trace.tracing import Leaf
from fissile.language.values import Traced
from fissile.runtime.contexts import Context

#: They are tried one by one, so only the newest are kept.
_MOST_REPEATS = 16


class _Repeat(NamedTuple):
    positional: int
    keywords: tuple[str, ...]
    match: Callable[[Sequence[Any]], list[Any] | None]
    leaves: list[Leaf]
    context: Context
    found: Specialisation


class Repeats:
    """`call` gives `run(context, specialisation, values)` if it can, or else calls `general`."""

    def __init__(self, general: Callable[..., Any], run: Callable[..., Any]) -> None:
        self._general, self._run = general, run
        self._known: tuple[_Repeat, ...] = ()

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        given, names = ((*args, *kwargs.values()), tuple(kwargs)) if kwargs else (args, ())
        for positional, keywords, match, leaves, context, found in self._known:
            if positional == len(args) and keywords == names:
                values = match(given)
                if values is not None and _convert(values, leaves, context):
                    return self._run(context, found, values)
        return self._general(*args, **kwargs)

    def add(
        self,
        parameters: Parameters,
        call: tuple[Sequence[Any], dict[str, Any]],
        arguments: Arguments,
        found: Specialisation,
        context: Context,
        is_default: bool,
    ) -> None:
        """Does nothing unless guards can tell calls like this one."""
        (args, kwargs), path = call, Path(arguments)
        is_expression = (isinstance(each, Traced) for each in arguments.originals)
        if found.traced.program.written or any(is_expression):
            return
        try:
            path.take_call(parameters, args, kwargs)
            path.guards += found.traced.guards
            path.take_facts(found.traced.asked)
        except NoPath:
            return
        path.take_setting(is_default)
        leaves = [kind for kind in arguments.kinds if isinstance(kind, Leaf)]
        match = matcher(path.guards, path.inputs)
        new = _Repeat(len(args), tuple(kwargs), match, leaves, context, found)
        self._known = (new, *self._known[: _MOST_REPEATS - 1])


def _convert(values: list[Any], leaves: list[Leaf], context: Context) -> bool:
    """Makes `values` what a context takes, and gives whether they are of the kinds `leaves`."""
    for place, value in enumerate(values):
        dtype, rank, _ = leaves[place]
        if rank and type(value) is Array:
            values[place] = contents = value._contents
            if len(contents.shape) != rank or contents.dtype != dtype:
                return False
        else:
            kind, values[place] = classify(value, context)
            if kind != leaves[place]:
                return False
    return True
