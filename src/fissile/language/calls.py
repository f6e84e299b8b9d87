"""The one door through which tracing enters the user's functions."""

from collections.abc import Callable
from typing import Any

from fissile.language.scope import mistake


def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function that was handed to `jit` or to a collective operation."""
    if not callable(function):
        raise mistake(TypeError, f"expected a function, not {type(function).__name__}")
    return function(*args, **kwargs)
