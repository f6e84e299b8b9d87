"""An operation on run-time values for which fissile has no kernel runs on the host."""

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from fissile.ir.errors import Lacking
from fissile.language.compound import times
from fissile.language.compound.base import Compound, is_compound
from fissile.language.control.sequences import RUN_TIME
from fissile.language.host import calls
from fissile.language.interop.proxies import Handle, Proxy, Reference
from fissile.language.objects import kinds, ownership
from fissile.language.objects.ownership import Effects
from fissile.language.objects.world import ALL_CONSTANT, CONSTANT, FOLDED, VARIES, WRITTEN
from fissile.language.trace import speculation
from fissile.language.trace.speculation import assumed
from fissile.language.trace.state import current

_ON_HOST, _ANY_ON_HOST = "call on the host", "some call is on the host"


def leaves(values: Iterable[Any], is_deep: bool = False) -> Iterator[Any]:
    """What is among `values` and in their sequences, but for plain numbers and strings. If
    `is_deep`, also the containers and objects of the trace's own, and all that is in those."""
    pending, seen = list(values), set()
    while pending:
        value = pending.pop()
        if type(value) in kinds.ATOMS or id(value) in seen:
            continue
        seen.add(id(value))
        yield value
        if isinstance(value, slice):
            pending += value.start, value.stop, value.step
        elif isinstance(value, tuple | list | collections.deque):
            pending += kinds.library_member(value, "__iter__")(value)
        elif is_deep and not isinstance(value, RUN_TIME) and not is_outside(value):
            if isinstance(value, dict | set):
                pending += (*kinds.members(value), *kinds.parts(value)[1].values())
            elif isinstance(value, BaseException):
                pending += value.args
            elif type(value) in kinds.VIEW_MAKERS:
                pending += value
            if ownership.has_plain_state(type(value)):
                pending += kinds.attributes(value).values()


def has_proxy(value: Any) -> bool:
    return any(isinstance(x, Proxy) for x in leaves([value]))


def is_outside(value: Any) -> bool:
    """Whether `value` is an object of the user's whose real attributes the trace must not see."""
    place = current.world and current.world.known.get(id(value))
    return (
        bool(place)
        and place.value is value
        and not (kinds.is_constant(value) or kinds.is_container(value))
    )


def on_host(function: Any, args: Iterable[Any], options: dict[str, Any] | None = None) -> Any:
    """A host call of a pure `function`. An object that is on the host may be anything but pure."""
    args = tuple(args)
    found = leaves((function, *args, *(options or {}).values()), is_deep=True)
    owners = (getattr(x, "owner", x) if isinstance(x, Proxy) else x for x in found)
    is_pure = not any(map(_has_state, owners))
    return calls.call(function, args, options, Effects.NONE if is_pure else Effects.ANY)


def _has_state(value: Any) -> bool:
    if ownership.users_method(type(value), "__call__"):
        return True
    if isinstance(value, Compound):
        return not issubclass(value.cls, np.datetime64 | np.timedelta64)
    return isinstance(value, Handle | Reference) and value.cls not in kinds.ATOMS


def as_made(function: Any, args: Iterable[Any], options: dict[str, Any], result: Any) -> Any:
    """What stands for the `result` of a folded call. A new compound array cannot stay a constant,
    since the running program could not assign into it."""
    is_new = type(result) in (np.ndarray, np.recarray) and is_compound(result.dtype)
    given = (
        leaves((getattr(function, "__self__", None), *args, *options.values())) if is_new else ()
    )
    if not is_new or any(
        isinstance(x, np.ndarray) and np.may_share_memory(x, result) for x in given
    ):
        return result
    if not result.dtype.names:
        return times.lifted(result) if result.ndim and current.world else result
    if not calls.is_available() or assumed(ALL_CONSTANT):
        return result
    return on_host(function, args, options)


def or_host(
    ours: Callable[..., Any],
    theirs: Any,
    args: tuple[Any, ...],
    options: dict[str, Any] | None = None,
    failures: Any = Lacking,
) -> Any:
    """`ours(*args)`, unless that meets one of the `failures`. `theirs` is then a host call."""
    options, name = options or {}, getattr(theirs, "__name__", "")
    is_known = assumed(_ANY_ON_HOST) and assumed((_ON_HOST, speculation.here(), name))
    given = leaves((theirs, *args, *options.values()), is_deep=True)
    if is_known and any(isinstance(x, RUN_TIME) for x in given):
        return on_host(theirs, args, options)
    try:
        return ours(*args, **options)
    except failures:
        found = list(leaves((getattr(theirs, "owner", None), *args, *options.values()), True))
        traced = [x for x in found if isinstance(x, RUN_TIME)]
        has_callback = any(map(ownership.is_users_function, found))
        if not traced or has_callback or not calls.is_available():
            raise
        fold_if_constant(traced)
        key = _ON_HOST, speculation.here(), name
        if current.trials or assumed(key):
            raise
    speculation.revise_all([key, _ANY_ON_HOST])


def fold_if_constant(operands: Iterable[Any]) -> None:
    """Starts again with constants for `operands`, if those are outside arrays that never change."""
    world = current.world
    places = [world and world.place_of(operand) for operand in operands]
    names = [x.name for x in places if x and x.shown.ndim and x.name in world.suspects]
    may_change = (assumed((key, name)) for name in names for key in (VARIES, WRITTEN, CONSTANT))
    if names and len(names) == len(places) and not (any(may_change) or world.written_inputs()):
        speculation.revise_all([(key, name) for name in names for key in (CONSTANT, FOLDED)])
