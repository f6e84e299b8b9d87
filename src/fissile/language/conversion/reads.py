"""Reads of variables, attributes and items: the one door through which outside values enter.

A read is `whole` unless its value only leads to an attribute or an item, as `config` does in
`config["k"]`. Only a whole read depends on every part of a container.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType, MethodType, ModuleType
from typing import Any

from fissile.ir.guards import ABSENT, Fetch, fetched
from fissile.language.conversion import buffers, kinds, unconverted
from fissile.language.conversion.guard_recording import OuterValue, Watch, is_of_trace, part_name
from fissile.language.operands import node_of
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current
from fissile.language.values import Traced

_UNBOUND = "cannot access the variable `{}` where it has no value"
#: Methods of containers whose use tells the trace nothing.
_WRITERS = frozenset(["append", "extend", "insert", "update", "clear"])


class Doubtful:
    """What a variable holds when it may not be read: `value` if `bound`, or else nothing."""

    __slots__ = ("bound", "problem", "value")

    def __init__(self, bound: Any = False, value: Any = None, problem: str | None = None) -> None:
        self.bound, self.value = bound, value
        #: Why the values that it had on different paths could not be joined.
        self.problem = problem


UNBOUND = Doubtful()


@contextmanager
def watching(watch: Watch) -> Iterator[None]:
    outer, current.watch = current.watch, watch
    try:
        yield
    finally:
        current.watch = outer


def _place_of(value: Any) -> OuterValue | None:
    return None if current.watch is None else current.watch.known.get(id(value))


def _from_outside(
    owner: OuterValue, fetch: Fetch, key: Any, value: Any, name: str, whole: bool
) -> Any:
    watch = current.watch
    if watch is not None and not is_of_trace(value):
        known = _place_of(value)
        is_copy = known is not None and known.value is not value
        if not is_copy:
            place = watch.read(owner, fetch, key, value, name)
            unconverted.guard_operators(watch, place)
            value = watch.whole(place) if whole else place.shown
    return buffers.current(buffers.note(value, is_own=False))


def _in_full(value: Any) -> Any:
    place = _place_of(value)
    return value if place is None or current.watch is None else current.watch.whole(place)


def read_local(value: Any, name: str, whole: bool = True) -> Any:
    if type(value) is Doubtful:
        if value.problem is not None:
            raise mistake(TypeError, f"{value.problem}\nand it is read")
        if value.bound is False:
            raise mistake(UnboundLocalError, _UNBOUND.format(name))
        scope.require(node_of(value.bound), scope.site(UnboundLocalError, _UNBOUND.format(name)))
        value = value.value
    return buffers.current(_in_full(value) if whole else value)


def read_global(value: Any, name: str, namespace: dict[str, Any], whole: bool) -> Any:
    if name not in namespace:  # one of Python's, until the user defines another
        _from_outside(OuterValue(namespace, ""), Fetch.KEY, name, ABSENT, name, False)
        return value
    return _from_outside(OuterValue(namespace, ""), Fetch.KEY, name, value, name, whole)


def read_closure(value: Any, holder: FunctionType, whole: bool = True) -> Any:
    """`holder` is a function whose closure is this one variable."""
    (name,), (cell,) = holder.__code__.co_freevars, holder.__closure__ or ()
    if type(value) is Doubtful:
        return read_local(value, name)
    return _from_outside(OuterValue(cell, ""), Fetch.CELL, None, value, name, whole)


def read_attribute(holder: Any, name: str, whole: bool = True) -> Any:
    if current.watch is not None and isinstance(holder, ModuleType | type):
        current.watch.root(holder, holder.__name__)
    owner = _place_of(holder)
    if owner is None or (
        isinstance(holder, ModuleType) and not unconverted.is_users_module(holder)
    ):
        value = getattr(holder, name)
        return value if isinstance(holder, Traced) else buffers.current(value)
    full_name = part_name(owner.name, Fetch.ATTRIBUTE, name)
    try:
        value = getattr(holder, name)
    except AttributeError:
        _from_outside(owner, Fetch.ATTRIBUTE, name, ABSENT, full_name, False)
        raise
    if getattr(value, "__self__", None) is holder and not _is_users_method(value):
        return _built_in_method(holder, name)
    if not _is_stored(holder, name, value):
        return value
    return _from_outside(owner, Fetch.ATTRIBUTE, name, value, full_name, whole)


def _is_users_method(method: Any) -> bool:
    if not isinstance(method, MethodType):
        return False
    function = method.__func__
    return not isinstance(function, FunctionType) or scope.is_users(function.__code__.co_filename)


def _built_in_method(holder: Any, name: str) -> Any:
    def get(key: Any, default: Any = None) -> Any:
        value = read_item(holder, key, True, lambda: holder.get(key, ABSENT))
        return default if value is ABSENT else value

    if name == "get" and type(holder) is dict:
        return get
    return getattr(holder if name in _WRITERS else _in_full(holder), name)


def _is_stored(holder: Any, name: str, value: Any) -> bool:
    """Whether the attribute is not made afresh for each read, as an array's `T` is."""
    again = fetched(holder, Fetch.ATTRIBUTE, name)
    if again is value or kinds.is_container(value):
        return True
    otherwise = None if kinds.array_type(value) else kinds.as_constant(value)[2]
    return otherwise is not None and otherwise(again)


def read_item(holder: Any, key: Any, whole: bool, get: Callable[[], Any] | None = None) -> Any:
    """`holder[key]`, for a list, a tuple or a dict, unless `get` says how to read it."""
    owner = _place_of(holder)
    is_one = isinstance(holder, dict) or (type(key) is int and key >= 0)
    if owner is None or not is_one or not kinds.is_container(holder):
        return buffers.current(get() if get else _in_full(holder)[key])
    fetch = Fetch.KEY if isinstance(holder, dict) else Fetch.INDEX
    name = part_name(owner.name, fetch, key)
    try:
        value = get() if get else holder[key]
    except LookupError:
        _from_outside(owner, fetch, key, ABSENT, name, False)
        raise
    return _from_outside(owner, fetch, key, value, name, whole)


def read_given(given: Sequence[tuple[str, Any]]) -> None:
    """Notes the objects that every call hands to the user's code, by their names."""
    watch = current.watch
    assert watch is not None
    for name, value in given:
        if hasattr(value, "__dict__") or hasattr(value, "__slots__") or kinds.is_container(value):
            watch.given.append(place := watch.root(value, name))
            unconverted.guard_operators(watch, place)


def read_whole(value: Any) -> Any:
    """For a container that was reached in part, and is then used in another way."""
    return buffers.current(_in_full(value))


def read_subject(value: Any, *names: str) -> Any:
    """The subject of a `match`, whose patterns read the attributes `names`."""
    place, positional = _place_of(value), getattr(value, "__match_args__", ())
    if place is not None and current.watch is not None and not kinds.is_container(value):
        unconverted.guard_reach(current.watch, [*names, *positional], [place])
    return value


def read_function(function: FunctionType, is_converted: bool) -> tuple[Any, Any]:
    """The defaults of a function that is about to be called: by position, and by keyword."""
    watch, defaults = current.watch, [function.__defaults__, function.__kwdefaults__]
    if watch is None:
        return defaults[0], defaults[1]
    owner = OuterValue(function, function.__name__)
    watch.read(owner, Fetch.ATTRIBUTE, "__code__", function.__code__, owner.name)
    if not is_converted:
        unconverted.guard_function(watch, function, *watch.given)
    for at, name in enumerate(("__defaults__", "__kwdefaults__")):
        if is_converted and defaults[at]:
            full_name = part_name(owner.name, Fetch.ATTRIBUTE, name)
            defaults[at] = _from_outside(
                owner, Fetch.ATTRIBUTE, name, defaults[at], full_name, True
            )
    return defaults[0], defaults[1]
