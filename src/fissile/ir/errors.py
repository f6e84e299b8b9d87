"""fissile's own errors, source lines, and the sites at which compiled code can fail."""

import linecache
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple


class Unsupported(Exception):
    """The program is past a stated limit. The message gives the way round it."""

    __module__ = "fissile"


class Lacking(Unsupported):
    """fissile has no kernel for a call. Where it can, the original function runs on the host."""

    __module__ = "fissile"


class Untraceable(Lacking, TypeError):
    """A value is needed while tracing, but only the running program has it."""

    __module__ = "fissile"


class CompilerError(Exception):
    """A bug in fissile. The message names the pass."""

    __module__ = "fissile"


class Line(NamedTuple):
    """A line of the user's source."""

    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"

    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()


def at_line(message: str, line: Line | None) -> str:
    """`message`, followed by the user's line when there is one."""
    if line is None:
        return message
    text = line.text()
    return f"{message}\n  at {line}" + (f"\n    {text}" if text else "")


#: What a slip in a pass raises. The user's own mistakes have been found before any pass runs.
_SLIPS = (LookupError, AttributeError, AssertionError, TypeError, ValueError, RecursionError)


@contextmanager
def compiling(line: Line | None) -> Iterator[None]:
    """Keeps a bug in the compiler from passing for the user's `IndexError` or `TypeError`."""
    try:
        yield
    except _SLIPS as error:
        place, trace = __name__, error.__traceback__
        while trace is not None:
            module = trace.tb_frame.f_globals.get("__name__", "")
            is_pass = module.startswith("fissile.") and not module.startswith("fissile.ir.")
            place, trace = module if is_pass else place, trace.tb_next
        message = f"{place} has failed with {type(error).__name__}: {error}"
        raise CompilerError(at_line(message, line)) from error


def call_foreign(function: Callable[..., Any], *args: Any) -> Any:
    """Leaves its frame in the traceback of whatever `function` raises, for `is_shortage`."""
    return function(*args)


def is_shortage(error: MemoryError) -> bool:
    """Whether a program has run out of memory, rather than a foreign function raised it."""
    frames = traceback.walk_tb(error.__traceback__)
    return not any(frame.f_code is call_foreign.__code__ for frame, _ in frames)


def located(error: MemoryError, line: Line | None) -> MemoryError:
    """`error`, which comes from an allocator, with the user's line unless it has one."""
    text = str(error) or "out of memory"
    return error if "\n  at " in text else MemoryError(at_line(text, line))


class Awaits(IntEnum):
    """Which bad indices, of those that come before a check, must be found before it fails."""

    NONE = 0
    #: Not the items of index arrays. For NumPy's checks of shapes, across which a gather must fuse.
    SCALARS = 1
    ALL = 2


@dataclass(frozen=True, eq=False)
class Site:
    """What a failed run-time check raises.

    `error` gets the values that the check recorded, as Python numbers.
    """

    error: Callable[[Sequence[Any]], BaseException]
    line: Line | None = None
    awaits: Awaits = Awaits.ALL


class Message:
    def __init__(self, kind: type[Exception], template: str, line: Line | None) -> None:
        self.kind, self.template, self.line = kind, template, line

    def __call__(self, values: Sequence[Any]) -> Exception:
        return self.kind(at_line(self.template.format(*values), self.line))


def message_site(kind: type[Exception], template: str, line: Line | None) -> Site:
    """A site that raises `kind`, with the recorded values in the `{}` fields of `template`."""
    awaits = Awaits.NONE if kind in (IndexError, Unsupported, CompilerError) else Awaits.ALL
    return Site(Message(kind, template, line), line, awaits)


#: Fails when the arguments need another variant of the program. The user never sees it.
WRONG_VARIANT = message_site(CompilerError, "no variant of the program fits this call", None)


class SiteFailed(Exception):
    """A program that stands for another failed at its site in `position`, with `values`."""

    def __init__(self, position: int, values: Sequence[Any]) -> None:
        super().__init__(position, values)
        self.position = position
        self.values = values
