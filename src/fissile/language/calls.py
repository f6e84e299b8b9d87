"""The one door through which tracing enters the user's functions."""

from collections.abc import Callable
from typing import Any

from fissile.ir.errors import Unsupported
from fissile.language.control.snapshot import Snapshot
from fissile.language.conversion import reads
from fissile.language.conversion.operators import callee
from fissile.language.host.failures import Failures
from fissile.language.joins import families
from fissile.language.mutation import buffers
from fissile.language.objects.copies import Copies
from fissile.language.trace import scope, speculation
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current


def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function that was handed to `jit` or to one of fissile's operations, converted."""
    if not callable(function):
        raise mistake(TypeError, f"expected a function, not {type(function).__name__}")
    if current.assumptions is None:
        return speculation.settled(lambda: _outermost(function, args, kwargs), {})
    home = scope.innermost()
    if home is None or home.kind == "program" or home.is_statement:
        return _call(function, args, kwargs)
    # No statement of the user's is round it, which could carry what it assigns.
    with Snapshot(function) as snapshot:
        result = _call(function, args, kwargs)
        if changed := next(iter(snapshot.changes()), None):
            message = f"a function given to one of fissile's operations cannot change {changed}"
            advice = "return the value, or write a `for` or an `if` statement"
            raise mistake(Unsupported, f"{message}: {advice}")
    return result


def _outermost(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For an operation outside every jitted function."""
    with current.given(failures=Failures(), copies=Copies(), stores={}), buffers.tracking():
        return invoke(function, *args, **kwargs)


def _call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with families.tracking():
        return buffers.current(callee(reads.read_whole(function))(*args, **kwargs))
