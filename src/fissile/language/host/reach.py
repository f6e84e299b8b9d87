"""What a host call can reach of the state that a trace has read."""

import array
import gc
import mmap
import weakref
from collections.abc import Iterable
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from fissile.language.interop.proxies import Reference
from fissile.language.objects import kinds, ownership
from fissile.language.objects.world import Outer, World
from fissile.language.rewriting.sources import nested_codes

#: A search that meets more objects gives up, and takes everything to be in reach.
_MOST_OBJECTS = 20_000
#: An array may be a view of one of these.
_BUFFERS = (bytearray, array.array, mmap.mmap)
_NEVER_IMPLICIT = ("__init__", "__new__", "__post_init__")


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


def _behind(value: Any) -> list[Any]:
    """What `value` leads to, also where the collector of garbage does not see that."""
    cls = type(value)
    if cls in weakref.ProxyTypes:
        return [getattr(value.__repr__, "__self__", None)]
    if cls is weakref.ref:
        return [value()]
    if cls is np.flatiter:
        return [value.base]
    if cls in _BUFFERS:
        with suppress(ValueError):  # it has been closed
            return [np.frombuffer(value, np.uint8)]
    return gc.get_referents(value)


class _Walk:
    """All that `roots` lead to."""

    def __init__(self, world: World, roots: Iterable[Any]) -> None:
        self.seen: dict[int, Any] = {}
        self.has_state = False
        #: Those that the user's functions among it use.
        self.names: set[str] = set()
        self._arrays: list[Any] = []
        #: By their names, the members of the user's classes among it that nothing has named yet.
        self._members: dict[str, list[Any]] = {}
        pending = list(roots)
        while (pending := pending or self._named_members()) and len(self.seen) <= _MOST_OBJECTS:
            value = pending.pop()
            if type(value) in weakref.ProxyTypes and not _is_alive(value):
                continue
            if type(value) not in kinds.ATOMS and id(value) not in self.seen:
                self.seen[id(value)] = value
                pending += self._visit(world, value)
        self.is_whole = not pending

    def _named_members(self) -> list[Any]:
        return [x for name in self.names & self._members.keys() for x in self._members.pop(name)]

    def _class(self, cls: type) -> Iterable[Any]:
        """Its bases, and its code that may run though no function of the user's names it."""
        found: list[Any] = list(cls.__bases__)
        for name, member in vars(cls).items():
            is_special = name.startswith("__") and name not in _NEVER_IMPLICIT
            if isinstance(member, property) or (is_special and type(member) is FunctionType):
                found.append(member)
            elif not name.startswith("__"):
                self._members.setdefault(name, []).append(member)
        return found

    def _visit(self, world: World, value: Any) -> Iterable[Any]:
        cls = type(value)
        if issubclass(cls, np.ndarray):
            self._arrays.append(value)
            self.has_state |= id(value) in world.known  # the trace has it as a constant
        elif cls is FunctionType:
            if ownership.is_users_function(value):
                names = {x for code in nested_codes(value.__code__) for x in code.co_names}
                self.names |= names
                self.has_state = True
                return [*(value.__closure__ or ()), *map(value.__globals__.get, names)]
        elif issubclass(cls, type):
            return self._class(value) if ownership.is_users_class(value) else ()
        elif not issubclass(cls, ModuleType):
            place = world.known.get(id(value))
            self.has_state |= ownership.has_plain_state(cls)
            self.has_state |= place is not None and not isinstance(place.shown, Reference)
            return _behind(value)
        return ()

    def __contains__(self, data: Any) -> bool:
        others = self._arrays if isinstance(data, np.ndarray) else ()
        return id(data) in self.seen or any(np.may_share_memory(data, other) for other in others)


def reach(world: World, roots: Iterable[Any] | None) -> Reach:
    """None for `roots` stands for everything."""
    if roots is None or not (walk := _Walk(world, roots)).is_whole:
        return Reach(True, world.arrays(), list(world.lists))
    arrays = [place for place in world.arrays() if place.value in walk]
    return Reach(walk.has_state, arrays, [place for place in world.lists if place.value in walk])


def reaches_change(world: World, function: Any) -> bool:
    """Whether the user's `function`, run as it is, could read what the trace has changed."""
    if not (world.may_be_changed or world.written_inputs()):
        return False
    if not (walk := _Walk(world, [function])).is_whole:
        return True
    changed = [*world.written_inputs(), *dict(world.changed_twins()), *world.changed_lists()]
    return any(place.value in walk for place in changed) or any(
        slot.holder in walk or (slot.key in walk.names and isinstance(slot.holder, dict | type))
        for slot in world.locations()
    )
