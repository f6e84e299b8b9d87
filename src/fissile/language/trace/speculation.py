"""What a trace assumes until it learns better. It then starts again, knowing that from the start.

    if speculation.assumed(("is run-time", speculation.here()), False):   # where a list is made
        ...
    speculation.revise(("is run-time", birth), True)                      # where it proves to be

Each revision must make a key more general, so that tracing ends.
"""

import opcode
import sys
from collections.abc import Callable, Hashable, Iterable
from types import FrameType
from typing import Any, NoReturn, TypeVar

from fissile.ir.errors import CompilerError
from fissile.language.trace import scope
from fissile.language.trace.state import current

_T = TypeVar("_T")
_CACHE, _PRECALL, _CALL = map(opcode.opmap.get, ("CACHE", "PRECALL", "CALL"))
#: True once a trace has ventured something, and False once such a trace has failed.
_VENTURES = "ventures"


class Signal(BaseException):
    """The tracer's own control flow. It is no `Exception`, and the user's handlers let it pass."""


class Retrace(Signal):
    """Abandons a trace."""


class Unreached(Signal):
    """Ends a path that the program never goes on with, as it has failed or must be traced again."""


def assumed(key: Hashable, default: Any = None) -> Any:
    known = current.assumptions
    return default if known is None else known.get(key, default)


def revise(key: Hashable, value: Any = True) -> NoReturn:
    known = current.assumptions
    if known is None or (key in known and known[key] == value):
        raise CompilerError(f"tracing again would learn nothing about {key!r}")
    known[key] = value
    raise Retrace


def venture(key: Hashable) -> None:
    """As `revise`, for what only saves work. If the trace then fails, it starts again without."""
    if assumed(_VENTURES) is not False:
        note([_VENTURES])
        revise(key)


def is_ventured(key: Hashable) -> bool:
    return bool(assumed(_VENTURES) and assumed(key))


def revise_all(keys: Iterable[Hashable]) -> NoReturn:
    note(keys)
    raise Retrace


def note(keys: Iterable[Hashable]) -> None:
    """Assumes each of `keys` in any later attempt."""
    if current.assumptions is not None:
        current.assumptions.update(dict.fromkeys(keys, True))


def instruction(frame: FrameType) -> tuple[int, int]:
    """Names the one that `frame` is running. Python's own position moves once it has specialised
    the code: into the caches after the instruction, or in 3.11 to the `PRECALL` before it."""
    code, at = frame.f_code.co_code, frame.f_lasti
    while code[at] == _CACHE:
        at -= 2
    if code[at] == _PRECALL:
        at = next(later for later in range(at, len(code), 2) if code[later] == _CALL)
    return id(frame.f_code), at


def here() -> tuple[int, ...]:
    """Names the user's call stack, in a way that holds from one attempt to the next."""
    found: list[int] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not current.entry:
        if scope.is_users(frame.f_code.co_filename):
            found += instruction(frame)
        frame = frame.f_back
    return tuple(found)


def settled(attempt: Callable[[], _T], assumptions: dict[Any, Any]) -> _T:
    """The result of the first `attempt` that revises none of `assumptions`."""
    outer = current.assumptions, current.entry
    current.assumptions, current.entry = assumptions, sys._getframe()
    cautious = dict(assumptions)
    try:
        while True:
            if not assumptions.get(_VENTURES):
                cautious = dict(assumptions)
            try:
                return attempt()
            except Retrace:
                continue
            except Exception:
                if not assumptions.get(_VENTURES):
                    raise
            assumptions.clear()
            assumptions.update(cautious | {_VENTURES: False})
    finally:
        current.assumptions, current.entry = outer
