"""Guards for the user's code that runs as it is: a function with no source, or an operator.

Nothing sees its reads, so whatever its names can reach is guarded, as a constant.
"""

import dis
import functools
from collections.abc import Iterable
from types import FunctionType, MethodType, ModuleType
from typing import Any

from fissile.ir.guards import ABSENT, Fetch, fetched
from fissile.language.conversion import kinds
from fissile.language.conversion.guard_recording import OuterValue, Watch, is_of_trace, part_name
from fissile.language.conversion.sources import nested_codes
from fissile.language.trace import scope

#: The owner, how to fetch from it, the key, and the name.
_Read = tuple[OuterValue, Fetch, Any, str]

#: These are converted when they are called, or have no bearing on a program.
_NOT_OPERATORS = frozenset(
    f"__{name}__"
    for name in ("init", "post_init", "new", "call", "repr", "str", "del", "setattr", "getattr")
)


def _is_theirs(function: Any) -> bool:
    file = function.__code__.co_filename if isinstance(function, FunctionType) else None
    return file is not None and scope.is_users(file) and not scope.is_installed(file)


@functools.lru_cache(maxsize=256)
def _operators(cls: type) -> list[FunctionType]:
    members = [pair for base in cls.__mro__ for pair in vars(base).items()]
    special = [f for name, f in members if name[:2] == "__" and name not in _NOT_OPERATORS]
    generated = hasattr(cls, "__dataclass_fields__") or issubclass(cls, tuple)
    return [
        f
        for f in filter(_is_theirs, special)
        if not (generated and f.__code__.co_filename == "<string>")
    ]


def guard_operators(watch: Watch, place: OuterValue) -> None:
    for function in _operators(type(place.value)):  # type: ignore[arg-type]
        guard_function(watch, function, place)


def guard_function(watch: Watch, function: FunctionType, *given: OuterValue) -> None:
    """`given` are its arguments from outside."""
    visit = id(function), *[id(place.value) for place in given]
    if visit in watch.searched or not _is_theirs(function):
        return
    watch.searched.add(visit)
    codes, own = list(nested_codes(function.__code__)), OuterValue(function, function.__name__)
    steps = [step for code in codes for step in dis.get_instructions(code)]
    names = dict.fromkeys(
        step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")
    )
    namespace = OuterValue(function.__globals__, "")
    reads = [(namespace, Fetch.KEY, s.argval, s.argval) for s in steps if s.opname == "LOAD_GLOBAL"]
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    reads += [(OuterValue(cell, ""), Fetch.CELL, None, name) for name, cell in cells]
    defaults = [name for name in ("__defaults__", "__kwdefaults__") if getattr(function, name)]
    reads += [(own, Fetch.ATTRIBUTE, name, f"{own.name}.{name}") for name in defaults]
    guard_reach(watch, list(names), given, reads)


def guard_reach(
    watch: Watch, names: list[str], given: Iterable[OuterValue], first: Iterable[_Read] = ()
) -> None:
    """Guards the reads `first`, and all that the attributes `names` reach from those or `given`."""
    pending, reads, seen = list(given), list(first), set()
    while reads or pending:
        if reads:
            owner, fetch, key, name = reads.pop()
            if not is_of_trace(value := fetched(owner.value, fetch, key)):
                pending.append(watch.read(owner, fetch, key, value, name, is_constant=True))
        elif id((place := pending.pop()).value) not in seen:
            seen.add(id(place.value))
            reads += _reach(watch, place, names)


def _reach(watch: Watch, place: OuterValue, names: list[str]) -> list[_Read]:
    """What code that uses the attributes `names` can read next from `place`."""
    value, found = place.value, []
    if isinstance(value, FunctionType):
        guard_function(watch, value)
    elif isinstance(value, MethodType):
        guard_function(watch, value.__func__, OuterValue(value.__self__, "self"))  # type: ignore[arg-type]
    elif isinstance(wrapped := getattr(value, "__dict__", {}).get("__wrapped__"), FunctionType):
        guard_function(watch, wrapped)
    if kinds.is_container(value) and place.is_constant:
        watch.whole(place)
        fetch, parts = kinds.parts(value)
        found += [(fetch, key) for key, part in parts.items() if not kinds.number_type(part)]
    if isinstance(value, ModuleType):
        found += [(Fetch.ATTRIBUTE, name) for name in names if name in vars(value)]
        found = found if is_users_module(value) else []
    elif hasattr(value, "__dict__") or hasattr(value, "__slots__"):
        guard_operators(watch, place)
        for name in [*names, "__call__"]:
            member = getattr(type(value), name, ABSENT)
            if isinstance(member, property):
                guard_function(watch, member.fget, place)  # type: ignore[arg-type]
            elif isinstance(member, FunctionType):
                guard_function(watch, member, place)
            elif name != "__call__" and fetched(value, Fetch.ATTRIBUTE, name) is not ABSENT:
                found.append((Fetch.ATTRIBUTE, name))
    return [(place, fetch, key, part_name(place.name, fetch, key)) for fetch, key in found]


def is_users_module(module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    is_built_in = getattr(module.__spec__, "origin", None) in ("built-in", "frozen")
    return not is_built_in and (file is None or scope.is_users(file))
