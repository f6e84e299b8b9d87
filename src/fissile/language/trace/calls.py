"""The one door through which tracing enters the user's functions."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from fissile.language.conversion import buffers, reads
from fissile.language.conversion.callees import converted
from fissile.language.conversion.lists import families
from fissile.language.conversion.operators import callee
from fissile.language.trace import speculation
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current


def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function that was handed to `jit` or to a collective operation, converted."""
    if not callable(function):
        raise mistake(TypeError, f"expected a function, not {type(function).__name__}")
    if current.assumptions is None:
        return speculation.settled(lambda: invoke(function, *args, **kwargs), {})
    is_plain = isinstance(function, FunctionType) and function.__module__ != "numpy"
    with buffers.tracking(), families.tracking():
        target = converted(function) if is_plain else callee(reads.read_whole(function))  # type: ignore[arg-type]
        return buffers.current(target(*args, **kwargs))
