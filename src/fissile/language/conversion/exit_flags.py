"""How a block was left, and what it leaves behind, as values that a branch or a loop can carry."""

import enum
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from fissile.ir.array.build import prim
from fissile.ir.errors import Unsupported
from fissile.language.conversion.lists.joins import lifted
from fissile.language.conversion.reads import UNBOUND, Doubtful
from fissile.language.conversion.snapshot import Slot, variables_of
from fissile.language.operands import node_of
from fissile.language.trace.scope import mistake
from fissile.language.trace.type_join import Capture, Key, capture
from fissile.language.values import weak_scalar

RESULT = "the results on different paths"


class Exit(enum.IntEnum):
    ONWARD = 0
    CONTINUED = 1
    BROKEN = 2
    RETURNED = 3


def _by_reference(value: Any) -> Capture:
    return capture(lifted(value), by_reference=True)


class Outcome(NamedTuple):
    #: For each way out that may have been taken, whether it was. Exactly one was.
    ways: Mapping[Exit, Any]
    #: What was returned.
    value: Any = None

    @staticmethod
    def of(ways: Mapping[Exit, Any], value: Any = None) -> "Outcome":
        possible = {way: taken for way, taken in ways.items() if taken is not False}
        return Outcome(possible if len(possible) > 1 else dict.fromkeys(possible, True), value)

    def without(self, way: Exit) -> "Outcome":
        return Outcome.of({**self.ways, way: False}, self.value)

    def resumed(self, way: Exit) -> "Outcome":
        """The outcome where `way` leads: there it counts as going onward."""
        if way not in self.ways:
            return self
        taken = [node_of(self.ways.get(each, False)) for each in (way, Exit.ONWARD)]
        ways = {**self.ways, way: False, Exit.ONWARD: weak_scalar(prim("bitwise_or", *taken))}
        return Outcome.of(ways, self.value)

    def captured(self, ways: Iterable[Exit]) -> dict[Key, Capture]:
        found: dict[Key, Capture] = {way: capture(self.ways.get(way, False)) for way in ways}
        if Exit.RETURNED in self.ways:
            found[RESULT] = _by_reference(self.value)
        return found


ONWARD = Outcome({Exit.ONWARD: True})


class Variables(NamedTuple):
    """The local variables that a statement assigns."""

    #: A function whose closure holds them.
    holder: Any = None
    #: For each `Exit`, the names of those that may be read afterwards.
    live: tuple[tuple[str, ...], ...] = ((),) * len(Exit)

    @property
    def slots(self) -> list[Slot]:
        return variables_of(self.holder) if self.holder else []

    def dead(self, ways: Iterable[Exit]) -> set[Slot]:
        live = {name for way in ways for name in self.live[way]}
        return {slot for slot in self.slots if slot.key not in live}


class Part(NamedTuple):
    """The key of what a slot holds, or of whether it holds anything."""

    slot: Slot
    is_flag: bool = False

    def __str__(self) -> str:
        return f"the values of {self.slot} on different paths"


class Assignments:
    """Takes the values of slots apart, for a branch or a loop, and stores what comes of them."""

    def __init__(self, strict: bool = False) -> None:
        #: Whether values that cannot agree are an error even if nothing reads them.
        self._strict = strict
        self._problems: dict[Slot, str] = {}

    def captured(self, slot: Slot, value: Any) -> dict[Key, Capture]:
        bound = True
        if type(value) is Doubtful:
            if slot.kind != "variable":
                message = f"{slot} must have a value before a run-time branch or loop assigns it"
                raise mistake(Unsupported, message)
            if value.problem is not None:
                self._problems[slot] = value.problem
            bound, value = value.bound, value.value
        found: dict[Key, Capture] = {Part(slot, True): capture(bound)}
        if bound is not False:
            found[Part(slot)] = _by_reference(value)
        return found

    def on_mismatch(self, key: Key, error: Exception) -> None:
        if self._strict or not isinstance(key, Part) or key.slot.kind != "variable":
            raise error
        self._problems[key.slot] = str(error)

    def store(self, slots: Iterable[Slot], values: Mapping[Key, Any]) -> None:
        for slot in slots:
            bound, value = values.get(Part(slot, True), False), values.get(Part(slot), UNBOUND)
            if slot in self._problems:
                value = Doubtful(problem=self._problems[slot])
            elif bound is not True and value is not UNBOUND:
                value = Doubtful(bound, value)
            slot.set(value)
