"""What one trace has read from outside: a guard for each place, and inputs in place of arrays."""

from collections.abc import Container
from types import MethodType
from typing import Any

import numpy as np

from fissile.ir.array import UNKNOWN, Input
from fissile.ir.guards import ABSENT, Fetch, Guard, Test, failing, fetched, same_items
from fissile.language.conversion import buffers, kinds
from fissile.language.interop.data import element_type
from fissile.language.mutation.borrowing import borrowed
from fissile.language.operands import WEAK_TYPES
from fissile.language.pytrees import flatten
from fissile.language.trace import scope
from fissile.language.trace.inputs import GuardedSource
from fissile.language.values import Exp, Traced

#: A longer container of immutable items has one guard, and its numbers stay constants.
_MOST_ITEMS = 64
#: Containers are followed this deep.
_DEEPEST = 32


class OuterValue:
    """A value from outside, and where it was found."""

    def __init__(self, value: Any, name: str, is_constant: bool = False) -> None:
        self.value, self.name = value, name
        #: Whether the arrays and numbers in it must be left as they are.
        self.is_constant = is_constant
        #: What the trace gets: an input, a copy that has inputs in it, or else `value`.
        self.shown = value
        #: What the guards of its parts fetch from: the object, or a guard if it may be replaced.
        self.holder = value
        #: For a container that has been read as a whole: the parts of `value` and of `shown`.
        self.parts: tuple[dict[Any, Any], dict[Any, Any]] | None = None


class Watch:
    """Arrays become inputs, as do the numbers named in `varying`, unless named in `constant`."""

    def __init__(self, constant: Container[str], varying: Container[str]) -> None:
        self._constant, self._varying = constant, varying
        #: The names of the inputs, the one read last at the end.
        self.inputs: dict[str, None] = {}
        #: By the `id` of each value that may have parts, and of its copy.
        self.known: dict[int, OuterValue] = {}
        #: The `id` of each object whose code has been searched for what it reads.
        self.searched: set[tuple[int, ...]] = set()
        #: The function and its static arguments.
        self.given: list[OuterValue] = []
        self._guards: list[Guard] = []
        self._places: dict[tuple[Any, ...], tuple[Guard, OuterValue]] = {}
        self._reads: list[tuple[Any, Guard, OuterValue]] = []
        self._wholes: list[OuterValue] = []
        self._handles: dict[Guard, tuple[Traced, Input]] = {}
        self._has_assigned = False
        #: As `known`, for the containers that are constant.
        self._constants: dict[int, OuterValue] = {}

    def root(self, value: Any, name: str) -> OuterValue:
        """For an object that is the same at each call."""
        return self.known.setdefault(id(value), OuterValue(value, name))

    def read(
        self,
        owner: OuterValue,
        fetch: Fetch,
        key: Any,
        value: Any,
        name: str,
        is_constant: bool = False,
    ) -> OuterValue:
        """Notes that `value` was fetched from `owner`."""
        is_constant = is_constant or owner.is_constant
        where = id(owner.value), fetch, key, is_constant
        if where in self._places:
            guard, place = self._places[where]
            if place.value is value or (type(value) is MethodType and place.value == value):
                if name in self.inputs:
                    self.inputs[name] = self.inputs.pop(name)
                return place
            if kinds.number_type(value) is not None:  # a count that the trace itself keeps
                return OuterValue(value, name)
        place = OuterValue(value, name, is_constant)
        is_input = not is_constant and self._can_be_input(value, name)
        is_container = not is_input and kinds.is_container(value)
        check: kinds.Check = Test.TYPE, type(value), None
        if not is_container:
            check = kinds.as_input(value) if is_input else kinds.as_constant(value)
        guard = Guard(owner.holder, fetch, key, *check, name=name)
        self._guards.append(guard)
        self._reads.append((owner.value, guard, place))
        if is_input:
            place.shown = self._input(guard, value)
        elif is_container:
            place = self._container(guard, place)
        elif not is_constant and not kinds.is_immutable(value):
            self.known.setdefault(id(value), place)
        self._places[where] = guard, place
        if not is_container:
            self._take_members(place)
        return place

    def _take_members(self, place: OuterValue) -> None:
        for member in kinds.members(place.value):
            if not kinds.is_immutable(member) and not is_of_trace(member):
                own = self.root(member, f"an item of {place.name}")
                self.whole(self.read(own, Fetch.SELF, None, member, own.name, is_constant=True))

    def _can_be_input(self, value: Any, name: str) -> bool:
        if name in self._constant:
            return False
        if name in self._varying and kinds.number_type(value) is not None:
            return True
        return kinds.array_type(value) is not None and not buffers.is_own(value)

    def _input(self, guard: Guard, value: Any) -> Traced:
        kind = kinds.array_type(value)
        dtype, rank = kind or (np.asarray(value).dtype, 0)
        dtype = element_type(dtype)
        node = Input(GuardedSource(guard), dtype, (UNKNOWN,) * rank)
        with scope.rewound(1):
            handle = borrowed(node) if kind else Exp(node, weak=type(value) in WEAK_TYPES)
        self._handles[guard], self.inputs[guard.name] = (handle, node), None
        return handle

    def _container(self, guard: Guard, place: OuterValue) -> OuterValue:
        """Later reads know a container only by its `id`, so two names for one must stay so."""
        first = (self._constants if place.is_constant else self.known).setdefault(
            id(place.value), place
        )
        if first is place:
            place.holder = guard
        else:
            guard.test = Test.SAME if type(first.holder) is Guard else Test.IS
            guard.expected = first.holder
        return first

    def whole(self, place: OuterValue, depth: int = _DEEPEST) -> Any:
        """What stands for `place` where any part of it may be read."""
        container = place.value
        if place.parts is not None or not depth or not kinds.is_container(container):
            return place.shown
        fetch, parts = kinds.parts(container)
        place.parts = parts, parts
        self._wholes.append(place)
        self._take_members(place)
        is_long = fetch != Fetch.ATTRIBUTE and len(parts) > _MOST_ITEMS
        if is_long and all(map(kinds.is_immutable, parts.values())):
            self._check(place, kinds.as_table(container))
            return container
        if (outline := kinds.outline(container)) is not None:
            self._check(place, outline)
        shown = {}
        for key, part in parts.items():
            if is_of_trace(part):
                shown[key] = part
                continue
            found = self.read(place, fetch, key, part, part_name(place.name, fetch, key))
            # A method's object is read part by part, by the method.
            is_object = key == "__self__" and isinstance(container, MethodType)
            shown[key] = found.shown if is_object else self.whole(found, depth - 1)
        if not same_items(shown.values(), tuple(parts.values())):
            place.shown = kinds.with_parts(container, shown)
            place.parts = parts, kinds.parts(place.shown)[1]
            self.known[id(place.shown)] = place
        return place.shown

    def _check(self, place: OuterValue, check: kinds.Check) -> None:
        self._guards.append(Guard(place.holder, Fetch.SELF, None, *check, place.name))

    def finish(self) -> None:
        """The function has returned, and its scope is still open."""
        self._has_assigned = any(h.node is not node for h, node in self._handles.values())

    def undo_writes(self) -> bool:
        """Whether the trace has written to an input or a copy, or has left an input outside.

        Python's own state is then put back: the function must be traced again with constants.
        """
        found = self._has_assigned
        for holder, guard, place in reversed(self._reads if self.inputs else []):
            now = fetched(holder, guard.fetch, guard.key)
            if now is not place.value and (guard in self._handles or _holds_values(now)):
                found = True
                _put(holder, guard, place.value)
        for place in self._wholes if self.inputs else ():
            assert place.parts is not None
            pairs = zip((place.value, place.shown), place.parts, strict=True)
            if all(_has_parts(container, parts) for container, parts in pairs):
                continue
            if isinstance(place.value, list | dict) and _holds_values(place.value):
                found, old = True, place.parts[0]
                place.value.clear()
                is_list = isinstance(place.value, list)
                place.value.extend(old.values()) if is_list else place.value.update(old)  # type: ignore[union-attr]
            found |= place.shown is not place.value
        return found

    def guards(self) -> tuple[Guard, ...]:
        """What the trace itself has changed, such as a count of its runs, is not guarded."""
        dropped = {guard for guard, _ in failing(self._guards)}
        for guard in self._guards:
            if any(type(g) is Guard and g in dropped for g in (guard.holder, guard.expected)):
                dropped.add(guard)
        return tuple([guard for guard in self._guards if guard not in dropped])


def is_of_trace(value: Any) -> bool:
    return isinstance(value, Traced) and value._home is not None


def part_name(whole: str, fetch: Fetch, key: Any) -> str:
    return f"{whole}.{key}" if fetch == Fetch.ATTRIBUTE else f"{whole}[{key!r}]"


def _holds_values(value: Any) -> bool:
    return not isinstance(value, np.ndarray) and any(map(is_of_trace, flatten(value)[0]))


def _has_parts(container: Any, parts: dict[Any, Any]) -> bool:
    now = kinds.parts(container)[1]
    return now.keys() == parts.keys() and same_items(now.values(), tuple(parts.values()))


def _put(holder: Any, guard: Guard, value: Any) -> None:
    key = "cell_contents" if guard.fetch == Fetch.CELL else guard.key
    if guard.fetch in (Fetch.KEY, Fetch.INDEX):
        holder.pop(key) if value is ABSENT else holder.__setitem__(key, value)
    else:
        delattr(holder, key) if value is ABSENT else setattr(holder, key, value)
