"""Functions of fissile's own that are written in plain Python, and converted as the user's are."""

import functools
from collections.abc import Callable
from types import CodeType
from typing import Any

from fissile.language.control.branching import test
from fissile.language.notation import METHODS
from fissile.language.operands import node_of
from fissile.language.trace import scope
from fissile.language.trace.speculation import Unreached

CODES: set[CodeType] = set()


def converted(function: Callable[..., Any]) -> Callable[..., Any]:
    CODES.add(function.__code__)

    def call(*args: Any, **options: Any) -> Any:
        return METHODS["converted"](function)(*args, **options)

    return functools.update_wrapper(call, function, ("__name__", "__doc__"), ())


def require(condition: Any, kind: type[Exception], message: str) -> None:
    """In place of `raise`, whose line would be the prelude's and not the user's."""
    scope.require(node_of(test(condition)), scope.site(kind, message))
    if condition is False:
        raise Unreached
