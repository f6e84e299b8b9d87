"""What a host call can reach of the state that a trace has read."""

import gc
import weakref
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from fissile.language.interop.proxies import Reference
from fissile.language.objects import kinds, ownership
from fissile.language.objects.world import Outer, World

#: A search that meets more objects gives up, and takes everything to be in reach.
_MOST_OBJECTS = 20_000


class Reach(NamedTuple):
    #: Whether it includes an object whose parts the trace may read or change itself.
    has_state: bool
    arrays: list[Outer]
    #: Those that the trace has read as arrays.
    lists: list[Outer]


def _is_alive(proxy: Any) -> bool:
    """A weak proxy that has lost its object raises even for `isinstance`."""
    try:
        return proxy.__class__ is not None
    except ReferenceError:
        return False


def reach(world: World, roots: Iterable[Any] | None) -> Reach:
    """None for `roots` stands for everything."""
    inputs = world.arrays()
    if roots is None:
        return Reach(True, inputs, list(world.lists))
    pending, seen, arrays, has_state = list(roots), set(), [], False
    while pending:
        value = pending.pop()
        if type(value) in weakref.ProxyTypes and not _is_alive(value):
            continue
        if type(value) in kinds.ATOMS or id(value) in seen:
            continue
        seen.add(id(value))
        if len(seen) > _MOST_OBJECTS:
            return Reach(True, inputs, list(world.lists))
        if isinstance(value, np.ndarray):
            arrays.append(value)
            has_state |= id(value) in world.known  # the trace has it as a constant
        elif isinstance(value, FunctionType):
            if ownership.is_users_function(value):
                names = value.__code__.co_names
                pending += [*(value.__closure__ or ()), *map(value.__globals__.get, names)]
                has_state = True
        elif not isinstance(value, type | ModuleType):
            place = world.known.get(id(value))
            has_state |= ownership.is_users_class(type(value))
            has_state |= place is not None and not isinstance(place.shown, Reference)
            pending += gc.get_referents(value)

    def is_reached(data: Any) -> bool:
        others = arrays if isinstance(data, np.ndarray) else ()
        return id(data) in seen or any(np.may_share_memory(data, other) for other in others)

    lists = [place for place in world.lists if id(place.value) in seen]
    return Reach(has_state, [place for place in inputs if is_reached(place.value)], lists)
