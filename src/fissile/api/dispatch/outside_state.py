"""Tells a stream whether its function would still read what it has read for an item ahead."""

import dis
import gc
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from fissile.ir.guards import Fetch, Guard, Test, fetched
from fissile.language.objects import kinds, ownership
from fissile.language.rewriting.sources import nested_codes

#: The search from a source stops after this many objects.
_MOST_OBJECTS = 20_000
_STORES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")


class OutsideState:
    """What the guards of a trace have found, but for the arguments from `position` on."""

    def __init__(
        self, guards: Sequence[Guard], values: Sequence[Any], position: int, arrays: dict[int, Any]
    ) -> None:
        """`arrays` keeps one copy of each array for the whole stream, by its `id`."""
        self._reads: list[tuple[Guard, Any, Any]] = []
        self._tests: list[tuple[Guard, Any]] = []
        self._values, self._arrays = values, arrays
        for guard, value in zip(guards, values, strict=True):
            argument = argument_of(guard)
            if guard.test == Test.ALL or (argument is not None and argument >= position):
                continue
            holder = values[guard.holder.number] if type(guard.holder) is Guard else guard.holder
            if guard.fetch not in (Fetch.SELF, Fetch.ARGUMENT, Fetch.CONTEXT):
                self._reads.append((guard, holder, value))
            if isinstance(value, np.ndarray) and id(value) not in arrays:
                arrays[id(value)] = value, value.copy()
            elif isinstance(value, kinds.MUTABLE) and guard.fetch == Fetch.SELF:
                self._tests.append((guard, (value, kinds.parts(value)[1])))

    @property
    def is_current(self) -> bool:
        for guard, holder, old in self._reads:
            new = fetched(holder, guard.fetch, guard.key)
            if new is not old and not (callable(old) and new == old) and not _is_equal(new, old):
                return False
        for _, (container, parts) in self._tests:
            now = kinds.parts(container)[1]
            if list(now) != list(parts) or any(now[key] is not x for key, x in parts.items()):
                return False
        return all(_has_same_bits(*pair) for pair in self._arrays.values())

    def may_be_changed_by(self, source: Any) -> bool:
        """Whether `source` leads to code of the user's that could change any of it."""
        reached, arrays, stored = _reach(source)
        if stored is None:
            return False
        names = {guard.name if guard.key is None else guard.key for guard, _, _ in self._reads}
        holders = [x for x in self._values if isinstance(x, kinds.MUTABLE)]
        own = [array for array, _ in self._arrays.values()]
        return (
            not stored.isdisjoint(name for name in names if isinstance(name, str))
            or any(id(holder) in reached for holder in holders)
            or any(np.may_share_memory(mine, theirs) for mine in own for theirs in arrays)
        )


def argument_of(guard: Guard) -> int | None:
    """The position of the argument in which `guard` finds its value."""
    while type(guard.holder) is Guard:
        guard = guard.holder
    return guard.key if guard.fetch == Fetch.ARGUMENT else None


def _is_equal(new: Any, old: Any) -> bool:
    return kinds.is_immutable(old) and kinds.typed(new) == kinds.typed(old)


def _has_same_bits(array: Any, copy: Any) -> bool:
    return (array.shape, array.dtype) == (
        copy.shape,
        copy.dtype,
    ) and array.tobytes() == copy.tobytes()


def _reach(source: Any) -> tuple[set[int], list[Any], set[str] | None]:
    """The `id` of each object that it leads to; the arrays; and the names that the user's code
    among those assigns, or None if there is no such code."""
    pending, seen, arrays, stored = [source], set[int](), [], None
    while pending and len(seen) < _MOST_OBJECTS:
        value = pending.pop()
        if type(value) in kinds.ATOMS or id(value) in seen or isinstance(value, ModuleType):
            continue
        seen.add(id(value))
        if isinstance(value, np.ndarray):
            arrays.append(value)
        elif isinstance(value, FunctionType):
            if ownership.is_users_function(value):
                codes = list(nested_codes(value.__code__))
                steps = [step for code in codes for step in dis.get_instructions(code)]
                stored = {x.argval for x in steps if x.opname in _STORES} | (stored or set())
                pending += [
                    value.__globals__.get(x.argval) for x in steps if x.opname == "LOAD_GLOBAL"
                ]
                pending += value.__closure__ or ()
        elif not isinstance(value, type) or ownership.is_users_class(value):
            pending += gc.get_referents(value)
    return seen, arrays, stored
