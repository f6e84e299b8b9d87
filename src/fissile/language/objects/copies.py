"""Keeps the copies that a join makes of containers from ever showing.

    side = positive if v > 0 else other     # `side` is a new dict, with the items of one of them
    side["n"] += 1                          # so `positive` and `other` are now out of date
    return positive["n"]                    # and this read is refused

A program that goes on with only one of them, as `a, b = b, a` does, is exact.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fissile.ir.errors import Unsupported
from fissile.ir.guards import Fetch, same_items
from fissile.language.objects import kinds, ownership
from fissile.language.objects.proxies import Proxy
from fissile.language.trace.scope import mistake

_STALE = (
    "a branch or a loop has chosen between containers or objects, and one of them is used after "
    "another has changed: make the change inside the branch, or keep the values in an array"
)


@dataclass
class Opened:
    """An object of the user's as a record, so that its attributes can be joined."""

    cls: type
    attributes: dict[str, Any]


def is_changeable(value: Any) -> bool:
    if isinstance(value, Proxy | Opened) or ownership.is_ours(type(value)):
        return False
    if kinds.is_record(value):
        return not value.__dataclass_params__.frozen
    return type(value) in (list, dict) or (
        ownership.has_plain_state(type(value))
        and not kinds.is_constant(value)
        and not isinstance(value, tuple)
    )


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, list | dict | tuple):
        return kinds.parts(value)[1]
    return kinds.attributes(value) if is_changeable(value) or kinds.is_record(value) else {}


def _within(value: Any, seen: set[int]) -> Iterator[Any]:
    if type(value) not in kinds.ATOMS and id(value) not in seen:
        seen.add(id(value))
        if is_changeable(value) and type(value) is not list:  # `lists.joins` follows lists
            yield value
        for part in _parts(value).values():
            yield from _within(part, seen)


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """`value`, with `change` applied to all that its tuples, lists and dicts hold."""
    if type(value) is dict:
        new = {key: mapped(part, change) for key, part in value.items()}
        return value if same_items(new.values(), list(value.values())) else new
    if type(value) is list or isinstance(value, tuple):
        items = [mapped(part, change) for part in value]
        if same_items(items, value):
            return value
        return tuple.__new__(type(value), items) if isinstance(value, tuple) else items
    return change(value)


def closed(value: Any) -> Any:
    """`value`, with an object in place of each `Opened`."""

    def close(part: Any) -> Any:
        if not isinstance(part, Opened):
            return part
        made = ownership.library_base(part.cls).__new__(part.cls)
        for name, item in closed(part.attributes).items():
            kinds.put(made, Fetch.ATTRIBUTE, name, item)
        return made

    return mapped(value, close)


class Copies:
    def __init__(self) -> None:
        #: By the `id` of a container: itself, and each that it may be with that one's parts then.
        self._doubles: dict[int, tuple[Any, list[tuple[Any, dict[Any, Any]]]]] = {}
        self.stale: dict[int, Any] = {}
        self._reasons: dict[int, str] = {}
        #: Those whose doubles may still change. Others belong to closed branches.
        self.made: dict[int, Any] = {}

    def __bool__(self) -> bool:
        return bool(self._doubles)

    def link(self, copy: Any, originals: Sequence[Any]) -> None:
        """`copy` stands for one of `originals`."""
        olds = [each for original in originals for each in _within(original, set())]
        olds += [other for old in olds for other in self.doubles(old)]
        olds = list({id(old): old for old in olds}.values())
        for new in _within(copy, set(map(id, olds))):
            self.made[id(new)] = new
            for old in olds:
                if type(old) is type(new) or isinstance(old, type(new)):
                    self.pair(new, old)

    def pair(self, one: Any, other: Any) -> None:
        for mine, theirs in (one, other), (other, one):
            self._doubles.setdefault(id(mine), (mine, []))[1].append((theirs, _parts(theirs)))
        if id(other) in self.stale:
            self.stale[id(one)] = one

    def outdate(self, value: Any, reason: str) -> None:
        self._doubles.setdefault(id(value), (value, []))
        self.stale[id(value)], self._reasons[id(value)] = value, reason

    def doubles(self, value: Any) -> list[Any]:
        return [other for other, _ in self._doubles.get(id(value), (None, []))[1]]

    def _is_stale(self, value: Any) -> bool:
        if id(value) not in self.stale:
            for other, then in self._doubles[id(value)][1]:
                now = _parts(other)
                if list(now) != list(then) or not same_items(now.values(), list(then.values())):
                    self.stale[id(value)] = value
                    break
        return id(value) in self.stale

    def sweep(self) -> None:
        """Notes what is out of date, before a branch or a step is undone."""
        for value, _ in self._doubles.values():
            self._is_stale(value)

    def require_fresh(self, value: Any) -> None:
        if id(value) in self._doubles and self._is_stale(value):
            raise mistake(Unsupported, self._reasons.get(id(value), _STALE))


def shared(values: Sequence[Any]) -> list[tuple[int, int]]:
    """The pairs of `values`, by position, that hold a container in common."""
    holders: dict[int, int] = {}
    found = []
    for position, value in enumerate(values):
        for container in _within(value, set()):
            if (first := holders.setdefault(id(container), position)) != position:
                found.append((first, position))
    return list(dict.fromkeys(found))


def containers(value: Any) -> list[Any]:
    return list(_within(value, set()))
