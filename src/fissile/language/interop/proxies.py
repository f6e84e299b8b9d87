"""What stands, while tracing, for an object that only the host can work with.

Converted code turns each use of one into a host call. Any other use is refused.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from fissile.ir.errors import Untraceable
from fissile.ir.guards import Guard
from fissile.language.trace.scope import mistake


class Proxy:
    #: The class of the object.
    cls: type

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        message = f"this {self.cls.__name__} is not known until the program runs"
        advice = "work with it outside the jitted function, and pass numbers or arrays in"
        raise mistake(Untraceable, f"{message}, so it cannot be used in this way: {advice}")

    __bool__ = __len__ = __iter__ = __next__ = __getitem__ = __contains__ = __call__ = _refuse
    __index__ = __int__ = __float__ = __complex__ = __str__ = __format__ = __fspath__ = _refuse
    __enter__ = __exit__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = _refuse

    def __repr__(self) -> str:
        return f"<{self.cls.__name__} on the host>"


class Reference(Proxy):
    """An object that a guard finds: a library's, or a container that keeps changing."""

    def __init__(self, guard: Guard, example: Any) -> None:
        self.cls, self.guard = type(example), guard
        #: What the guard has found for the call that is being traced.
        self.example = example

    def __getattr__(self, name: str) -> "Method":
        """For a method that was taken from the object before the call."""
        if name.startswith("_") or not callable(getattr(self.cls, name, None)):
            raise AttributeError(name)
        return Method(self, name)


@dataclass(frozen=True, eq=False, repr=False)
class Handle(Proxy):
    """An object that a host call has given. `number` is its place in the running call's table."""

    number: Any
    cls: type
    keys = Proxy._refuse  # for `**`


@dataclass(frozen=True, eq=False, repr=False)
class Text(Proxy):
    """The string `function(*args)`. It is made only where it is used, so a kernel may raise it."""

    function: Callable[..., str]
    args: tuple[Any, ...]

    cls = str


@dataclass(frozen=True, eq=False, repr=False)
class Method(Proxy):
    """A method of something that only the host can call it on."""

    owner: Any
    name: str

    cls = type(partial(len).__call__)


@dataclass(frozen=True, eq=False, repr=False)
class Chosen(Proxy):
    """One of the user's objects, by its place among `Copies.candidates`.

    Its attributes and methods are compiled for each of those. Only other uses are host calls.
    """

    number: Any
    cls: type


@dataclass(frozen=True, eq=False, repr=False)
class ChosenFunction(Proxy):
    """The one of `options` whose place is `number`. A call of it is compiled for each."""

    number: Any
    options: tuple[Any, ...]

    @property
    def cls(self) -> NoReturn:  # type: ignore[override]
        message = "a function that a branch or a loop has chosen can only be called or stored"
        raise mistake(Untraceable, f"{message}: keep a flag beside it")

    def __repr__(self) -> str:
        return "<a chosen function>"
