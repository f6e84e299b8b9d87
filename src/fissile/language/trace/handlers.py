"""The user's open `try` and `with` statements, and which of them would take an error."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

from fissile.language.trace.state import current

UNREACHABLE = (
    "`except`, `finally` and `with` cannot see an error from inside a collective operation, or in "
    "a function that keeps Python's own control flow: test for it with `if`, or catch it outside"
)


class Handler(NamedTuple):
    classes: tuple[type[BaseException], ...]
    #: How many scopes were open at the statement.
    depth: int
    #: Whether Python itself runs the statement, so that it sees only what tracing raises.
    is_native: bool = False

    @property
    def is_reachable(self) -> bool:
        """Whether only the user's own branches and loops lie between it and here."""
        return not self.is_native and all(x.is_statement for x in current.scopes[self.depth :])


class HostError(Exception):
    """Stands for an exception that a host call has raised, which is on the host."""


def class_of(error: BaseException) -> type[BaseException]:
    cls: type[BaseException] = error.args[0].cls if type(error) is HostError else type(error)
    return cls


def original(error: BaseException | None) -> Any:
    """`error` as the user's code gets it."""
    return error.args[0] if type(error) is HostError else error


def throw(error: BaseException) -> NoReturn:
    """Raises what the user's program raises here, as opposed to a problem in tracing it."""
    raise error


@contextmanager
def catching(classes: Any, is_native: bool = False) -> Iterator[None]:
    """`classes` is one class of exception, or tuples of them."""
    current.handlers.append(Handler(_flat(classes), len(current.scopes), is_native))
    try:
        yield
    finally:
        current.handlers.pop()


class NativeHandler:
    """As `catching`, for a `try` that Python itself runs, and in which a generator may yield."""

    def __init__(self, classes: Any) -> None:
        self._classes, self._is_open = _flat(classes), False

    def resumed(self, value: Any) -> Any:
        current.handlers.append(Handler(self._classes, len(current.scopes), True))
        self._is_open = True
        return value

    def suspended(self, value: Any) -> Any:
        if self._is_open:
            current.handlers.pop()
        self._is_open = False
        return value

    def __enter__(self) -> Any:
        return self.resumed(self)

    def __exit__(self, *error: object) -> None:
        self.suspended(None)


def _flat(classes: Any) -> tuple[type[BaseException], ...]:
    if isinstance(classes, tuple):
        return tuple([cls for each in classes for cls in _flat(each)])
    if not (isinstance(classes, type) and issubclass(classes, BaseException)):
        throw(TypeError("catching classes that do not inherit from BaseException is not allowed"))
    return (classes,)


@contextmanager
def suspended() -> Iterator[None]:
    open_, current.handlers = current.handlers, []
    try:
        yield
    finally:
        current.handlers = open_


def taking(cls: type[BaseException]) -> Handler | None:
    """The innermost one that an error of class `cls` would stop at."""
    return next((x for x in reversed(current.handlers) if issubclass(cls, x.classes)), None)


def catchable() -> tuple[type[BaseException], ...]:
    return tuple([cls for handler in current.handlers for cls in handler.classes])
