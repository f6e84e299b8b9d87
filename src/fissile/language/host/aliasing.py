"""Run-time checks for state that a host call reaches through a container on the host.

    history.append(u); u += 1; np.mean(history)

Tracing cannot tell what such a container will hold. So a call that finds any of the program's
state in it starts the program again, under a trace that brings that state up to date first.
"""

import gc
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from types import BuiltinMethodType, MethodWrapperType
from typing import Any

import numpy as np

from fissile.ir.guards import Guard
from fissile.language.host.session import Restart
from fissile.language.interop.proxies import Method, Reference
from fissile.language.objects import kinds, ownership
from fissile.language.objects.recipes import Recipe
from fissile.language.objects.world import ON_HOST, Outer, World
from fissile.language.trace.speculation import assumed

#: The assumptions: which arrays such containers hold, and that they hold other state.
_HELD_ARRAYS, HOLD_STATE = "arrays in containers on the host", "state in containers on the host"

_VIEWED: list[Any] = [[], (), set(), {}, {}.values(), {}.items()]
_HOLDERS: tuple[type, ...] = (
    *kinds.MUTABLE,
    *kinds.VIEW_MAKERS,
    *[type(iter(each)) for each in _VIEWED],
    *(tuple, frozenset, enumerate, zip, type(reversed([]))),
)
#: These hand on the items of a container and do not look into them.
_SHALLOW = (len, iter, next, reversed, enumerate, zip, getattr)
_SHALLOW_OPERATORS = (operator.getitem, operator.contains, operator.truth)
_SHALLOW_MODULES = ("heapq", "bisect", "random")
_COMPARING_METHODS = ("sort", "index", "count", "remove")


@dataclass(frozen=True)
class Early:
    """The assumption that the array which `guard` finds is read at the start."""

    name: str
    guard: Guard = field(compare=False)


def held_arrays() -> list[Early]:
    return sorted(assumed(_HELD_ARRAYS, ()), key=lambda each: each.guard.number)


def _is_shallow(function: Any) -> bool:
    if isinstance(function, Method):
        cls = getattr(function.owner, "cls", object)
        is_own = issubclass(cls, _HOLDERS) and function.name not in _COMPARING_METHODS
        return is_own or cls.__module__ in _SHALLOW_MODULES
    is_listed = any(function is each for each in (*_SHALLOW, *_SHALLOW_OPERATORS))
    return is_listed or ownership.module_of(function) in _SHALLOW_MODULES


def check_for(function: Any, recipe: Recipe, may_write: bool, keeps: bool) -> "AliasCheck | None":
    """None for a call whose arguments, which `recipe` makes, hide nothing from tracing."""
    is_deep = not _is_shallow(function)
    classes = [x.cls for x in recipe.handles]
    if is_deep:
        classes += [x.shown.cls for x in recipe.outer if isinstance(x.shown, Reference)]
    leading = (np.ndarray, *(_HOLDERS if is_deep else kinds.MUTABLE))
    if not any(issubclass(cls, leading) for cls in classes):
        return None
    return AliasCheck(is_deep, may_write, keeps)


class AliasCheck:
    def __init__(self, is_deep: bool, may_write: bool, keeps: bool) -> None:
        self._is_deep, self._may_write, self._keeps = is_deep, may_write, keeps
        #: What the call brings up to date as it is traced: these arrays, and all other state.
        self.exposed: set[Outer] = set()
        self.sees_state = False
        self._held = frozenset(held_arrays())
        self._arrays: list[Early] = []
        #: By the number of its guard, what to assume if any other object is found.
        self._objects: dict[int, Any] = {}

    def finish(self, world: World) -> bool:
        """Learns what to look for, which may be read after the call. Gives whether there is any."""
        places = world.arrays() if self._may_write else world.written_inputs()
        arrays = [Early(x.name, x.guard) for x in places if x.guard and x not in self.exposed]
        self._arrays = [] if self._keeps else [x for x in arrays if x not in self._held]
        if not self.sees_state:
            places = [x for x in world.known.values() if _is_state(x)]
            self._objects = {x.guard.number: HOLD_STATE for x in places if x.guard}
        for place in world.lists if self._may_write else ():  # no guard would see an item change
            assert place.guard is not None
            self._objects[place.guard.number] = ON_HOST, place.name
        self.exposed.clear()
        return bool(self._arrays or self._objects)

    def __call__(self, values: Sequence[Any], function: Any, args: Any, options: Any) -> None:
        """`values` are what the guards have found."""
        if not (self._arrays or self._objects):
            return
        is_bound = isinstance(function, BuiltinMethodType | MethodWrapperType)
        given = [function.__self__] if is_bound else []
        given += () if self._keeps else (*args, *options.values())
        found = _inside(given) if self._is_deep else {id(x): x for x in given}
        for number, assumption in self._objects.items():
            if id(values[number]) in found:
                raise Restart(assumption, True)
        views = [x for x in found.values() if isinstance(x, np.ndarray)] if self._arrays else []
        held = [x for x in self._arrays if _overlaps(values[x.guard.number], views)]
        if held:
            raise Restart(_HELD_ARRAYS, self._held.union(held))


def _is_state(place: Outer) -> bool:
    value = place.value
    may_change = kinds.is_mutable(value) or ownership.has_plain_state(type(value))
    return may_change and not isinstance(place.shown, Reference) and not kinds.is_constant(value)


def _overlaps(data: Any, views: Iterable[Any]) -> bool:
    return isinstance(data, np.ndarray) and any(np.may_share_memory(data, x) for x in views)


def _inside(level: list[Any]) -> dict[int, Any]:
    """By their `id`, the arrays, containers and objects of the user's in `level`, at any depth."""
    found: dict[int, Any] = {}
    while classes := {cls for cls in set(map(type, level)) if _leads_on(cls)}:
        new = {id(x): x for x in level if type(x) in classes and id(x) not in found}
        found |= new
        level = gc.get_referents(*new.values())
    return found


def _leads_on(cls: type) -> bool:
    is_users = ownership.has_plain_state(cls) and not issubclass(cls, type)
    return is_users or issubclass(cls, (np.ndarray, *_HOLDERS))
