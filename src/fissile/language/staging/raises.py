"""An error that leaves the function from under a run-time condition: a check that fails there."""

import dis
import functools
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any

from fissile.ir.array import FALSE, build
from fissile.ir.errors import CompilerError, Line, Site, Unsupported, Untraceable, at_line
from fissile.ir.types import DType
from fissile.language.objects.recipes import Make, Recipe
from fissile.language.trace import handlers, scope
from fissile.language.trace.speculation import Unreached
from fissile.language.trace.state import current

_RAISES = (dis.opmap["RAISE_VARARGS"], dis.opmap["RERAISE"])
#: They tell of tracing, and never of what the user's program does.
_OURS = (Unsupported, CompilerError, RecursionError, MemoryError)


def _entries(error: BaseException) -> list[TracebackType]:
    found, entry = [], error.__traceback__
    while entry is not None:
        found.append(entry)
        entry = entry.tb_next
    return found


def line_of(error: BaseException) -> Line | None:
    """The user's innermost line that `error` has passed."""
    if (known := vars(error).get(LINE)) is not None:
        return Line(*known)
    for entry in reversed(_entries(error)):
        if scope.is_users(file := entry.tb_frame.f_code.co_filename):
            return Line(file, entry.tb_lineno)
    return scope.user_line()


#: The attribute that keeps the line of an error which has been through a branch or a loop.
LINE = "_fs_line"


def is_deliberate(error: BaseException) -> bool:
    """Whether `error` comes from the user's own `raise`, or is known to be what Python raises."""
    if not (entries := _entries(error)):
        return False
    code = entries[-1].tb_frame.f_code
    is_statement = (
        scope.is_users(code.co_filename) and code.co_code[entries[-1].tb_lasti] in _RAISES
    )
    return is_statement or code is handlers.throw.__code__ or type(error) is handlers.HostError


def vet(error: BaseException, is_conditional: bool = True) -> None:
    """Raises, unless the user's program would raise `error` too if it came this way."""
    if isinstance(error, _OURS) and not (is_deliberate(error) and type(error) in _OURS[2:]):
        raise error
    if is_deliberate(error):
        return
    if isinstance(error.__cause__, Unsupported):  # NumPy has made its own error of ours
        raise error.__cause__
    if current.trials or (is_conditional and not scope.scopes()[-1].is_statement):
        raise error  # a run-time index may be to blame, or it is a mistake in using fissile
    if is_conditional and isinstance(error, TypeError):
        message = str(error) if "\n  at " in str(error) else at_line(str(error), line_of(error))
        raise Untraceable(message).with_traceback(error.__traceback__) from None


def raise_when_reached(error: BaseException) -> None:
    """Ends the innermost scope with a step that raises a copy of `error`."""
    line, cls = line_of(error), handlers.class_of(error)
    is_noted = "\n  at " not in "".join([x for x in error.args if isinstance(x, str)])
    vars(error).pop(LINE, None)
    recipe = Recipe(by_value=True)
    make = recipe.function(recipe.of(handlers.original(error)))
    if not recipe.is_closed or any(x.rank or x.dtype.kind == "c" for x in recipe.nodes):
        current.failures.raise_on_host(error)
        return
    dtypes = [node.dtype for node in recipe.nodes]
    site = Site(functools.partial(_copy, make, dtypes, line if is_noted else None), line)
    site = current.failures.watched(site, cls, error)
    current.failures.intercepts(FALSE, site, tuple(recipe.nodes))
    home = scope.scopes()[-1]
    home.effects.append(build.check(home.token, FALSE, tuple(recipe.nodes), site))


def _copy(make: Make, dtypes: list[DType], line: Line | None, known: Sequence[Any]) -> Any:
    made = make([dtype.type(x) for dtype, x in zip(dtypes, known)], (), (), None, None)
    if line is not None:
        notes = [*getattr(made, "__notes__", ()), at_line("", line).lstrip("\n")]
        made.__dict__["__notes__"] = notes
    return made


def guarded(function: Callable[[], Any]) -> tuple[bool, Any]:
    """Traces a branch or a loop's body. Gives whether it ends without raising, and its result."""
    try:
        return True, function()
    except Unreached:
        return False, None
    except (Exception, SystemExit, KeyboardInterrupt) as error:
        if isinstance(error, KeyboardInterrupt) and not is_deliberate(error):
            raise
        vet(error)
        raise_when_reached(error)
        return False, None
