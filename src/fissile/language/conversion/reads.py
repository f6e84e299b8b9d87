"""Reads of variables and attributes: the one door through which outside values enter a trace."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any, Literal, NamedTuple

from fissile.language import scope
from fissile.language.conversion import buffers
from fissile.language.operands import node_of
from fissile.language.scope import mistake
from fissile.language.values import Value

_UNBOUND = "cannot access the variable `{}` where it has no value"


class Doubtful:
    """What a variable holds when it may not be read: `value` if `bound`, or else nothing."""

    __slots__ = ("bound", "problem", "value")

    def __init__(self, bound: Any = False, value: Any = None, problem: str | None = None) -> None:
        self.bound, self.value = bound, value
        #: Why the values that it had on different paths could not be joined.
        self.problem = problem


UNBOUND = Doubtful()


def read_local(value: Any, name: str) -> Any:
    if type(value) is Doubtful:
        if value.problem is not None:
            raise mistake(TypeError, f"{value.problem}\nand it is read")
        if value.bound is False:
            raise mistake(UnboundLocalError, _UNBOUND.format(name))
        scope.require(node_of(value.bound), scope.site(UnboundLocalError, _UNBOUND.format(name)))
        value = value.value
    return buffers.current(value)


class Read(NamedTuple):
    """A value from outside the trace, and where it was found."""

    kind: Literal["global", "cell", "attribute"]
    #: A module's namespace, a closure's cell, or an object that is itself from outside.
    holder: Any
    name: str
    value: Any


class _Log:
    def __init__(self) -> None:
        self.reads: list[Read] = []
        self.places: set[tuple[int, str]] = set()
        #: The `id` of each value read. `reads` keeps them alive.
        self.values: set[int] = set()


class _Thread(threading.local):
    log: _Log | None = None


_thread = _Thread()


@contextmanager
def recording() -> Iterator[list[Read]]:
    """Lists the first read of each global, closure variable and attribute of those."""
    outer, log = _thread.log, _Log()
    _thread.log = log
    try:
        yield log.reads
    finally:
        _thread.log = outer


def _from_outside(read: Read) -> Any:
    log, place = _thread.log, (id(read.holder), read.name)
    if log is not None and place not in log.places and not isinstance(read.value, Value):
        log.reads.append(read)
        log.places.add(place)
        log.values.add(id(read.value))
    return buffers.current(buffers.note(read.value, is_own=False))


def read_global(value: Any, name: str, namespace: dict[str, Any]) -> Any:
    return _from_outside(Read("global", namespace, name, value))


def read_closure(value: Any, holder: FunctionType) -> Any:
    """`holder` is a function whose closure is this one variable."""
    (name,), (cell,) = holder.__code__.co_freevars, holder.__closure__ or ()
    if type(value) is Doubtful:
        return read_local(value, name)
    return _from_outside(Read("cell", cell, name, value))


def read_attribute(holder: Any, name: str, get: Callable[[Any, str], Any]) -> Any:
    value, log = get(holder, name), _thread.log
    if log is not None and id(holder) in log.values:
        return _from_outside(Read("attribute", holder, name, value))
    return value if isinstance(holder, Value) else buffers.current(value)
