"""How a block was left, and what it leaves behind, as values that a branch or a loop can carry."""

import enum
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fissile.ir.array.build import prim
from fissile.ir.array.node import Node
from fissile.ir.errors import Unsupported, Untraceable
from fissile.language.compound.times import Times
from fissile.language.control import functions, identities
from fissile.language.interop.proxies import ChosenFunction, Handle, Proxy, Reference
from fissile.language.joins.type_join import Capture, Key, capture
from fissile.language.memory.slots import UNBOUND, Doubtful, Slot, variables_of
from fissile.language.mutation import buffers
from fissile.language.operands import node_of
from fissile.language.trace import speculation
from fissile.language.trace.scope import mistake
from fissile.language.trace.speculation import assumed
from fissile.language.trace.state import current
from fissile.language.values import Acc, weak_scalar

RESULT = "the results on different paths"
#: What may be assumed of one value of a join.
_BOXED, _ARRAYS_BOXED, _FUNCTIONS_CHOSEN = "boxed", "its arrays are boxed", "functions are chosen"
_ANY_BOXED = "some join is boxed"


class Exit(enum.IntEnum):
    ONWARD = 0
    CONTINUED = 1
    BROKEN = 2
    RETURNED = 3
    #: With an error that a handler will take: see `errors`.
    RAISED = 4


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

    def captured(self, ways: Iterable[Exit], assignments: "Assignments") -> dict[Key, Capture]:
        found: dict[Key, Capture] = {way: capture(self.ways.get(way, False)) for way in ways}
        if Exit.RETURNED in self.ways:
            found[RESULT] = assignments.capture(RESULT, self.value)
        return found


ONWARD, RAISED = Outcome({Exit.ONWARD: True}), Outcome({Exit.RAISED: True})


class Variables(NamedTuple):
    """The local variables that a statement assigns."""

    #: A function whose closure holds them.
    holder: Any = None
    #: For each `Exit`, the names of those that may be read afterwards. An error leads where a
    #: `return` does: what a handler reads is live all through its `try`.
    live: tuple[tuple[str, ...], ...] = ((),) * len(Exit)

    @property
    def slots(self) -> list[Slot]:
        return variables_of(self.holder) if self.holder else []

    def dead(self, ways: Iterable[Exit]) -> set[Slot]:
        live = {name for way in ways for name in self.live[min(way, Exit.RETURNED)]}
        return {slot for slot in self.slots if slot.key not in live}


class Part(NamedTuple):
    """The key of what a slot holds, or of whether it holds anything."""

    slot: Slot
    is_flag: bool = False

    def __str__(self) -> str:
        return f"the values of {self.slot} on different paths"


class Assignments:
    """Takes the values of slots apart, for a branch or a loop, and stores what comes of them.

    Strings and the host's objects that differ between paths are *boxed*: each becomes a handle.
    So is an array or a dict that meets one on the host. Functions become a `ChosenFunction`.
    """

    def __init__(
        self, is_older: Callable[[Any], bool], strict: bool = False, condition: Node | None = None
    ) -> None:
        """`is_older` tells an object from before the loop, or the branch on `condition`."""
        self._condition = condition
        #: Whether values that cannot agree are an error even if nothing reads them.
        self._strict = strict
        self.objects = identities.Join(is_older)
        self.functions = functions.Join(is_older, is_loop=condition is None)
        self._problems: dict[Slot, Callable[[], NoReturn]] = {}
        self._place = speculation.here() if assumed(_ANY_BOXED) else None
        #: For each value, the assumptions that might let its paths agree.
        self._remedies: dict[Key, set[str]] = defaultdict(set)
        #: For each value, the dicts in it: the trace's own, and the host's.
        self._dicts: dict[Key, list[Any]] = defaultdict(list)

    def _assumes(self, remedy: str, key: Key) -> bool:
        return bool(self._place is not None and assumed((remedy, self._place, str(key))))

    def capture(self, key: Key, value: Any) -> Capture:
        as_object, remedies = self.objects.swap(key), self._remedies[key]
        positions = itertools.count()

        def swap(part: Any) -> Any:
            if (part.cls if isinstance(part, Handle | Reference) else type(part)) is dict:
                self._dicts[key].append(part)
            if self.functions.can_choose(part):
                remedies.add(_FUNCTIONS_CHOSEN)
                if self._assumes(_FUNCTIONS_CHOSEN, key):
                    return self.functions.numbered(part, (key, next(positions)))
            part = as_object(buffers.lifted(part))
            if _needs_handle(part):
                remedies.add(_BOXED)
                if isinstance(part, Handle) and part.cls is np.ndarray:
                    remedies.add(_ARRAYS_BOXED)
                return current.host.handle(part) if self._assumes(_BOXED, key) else part
            is_boxed = isinstance(part, Acc) and part.ndim and self._assumes(_ARRAYS_BOXED, key)
            return current.host.handle(part) if is_boxed else part

        try:
            return capture(value, by_reference=True, swap=swap)
        except ValueError as error:
            message = f"{key} cannot be joined, since an object among them leads back to itself"
            raise mistake(Unsupported, f"{message}: refer to it by a position") from error

    def captured(self, slot: Slot, value: Any) -> dict[Key, Capture]:
        bound = True
        if type(value) is Doubtful:
            if slot.kind not in ("variable", "stored"):
                message = f"{slot} must have a value before a run-time branch or loop assigns it"
                raise mistake(Unsupported, message)
            if value.problem is not None:
                self._problems[slot] = value.problem
            bound, value = value.bound, value.value
        found: dict[Key, Capture] = {Part(slot, True): capture(bound)}
        if bound is not False:
            found[Part(slot)] = self.capture(Part(slot), value)
        return found

    def on_mismatch(self, key: Key, error: Exception) -> None:
        if self._strict:
            raise error
        if any(isinstance(each, Proxy) for each in self._dicts[key]):
            for each in self._dicts[key]:
                current.world.make_on_host(each)
        remedies = {each: (each, speculation.here(), str(key)) for each in self._remedies[key]}
        if not isinstance(key, Part) or key.slot.kind != "variable":
            _refuse(remedies, self._condition, str(error))
        self._problems[key.slot] = functools.partial(
            _refuse, remedies, self._condition, str(error), is_read=True
        )

    def store(self, slots: Iterable[Slot], values: Mapping[Key, Any]) -> Any:
        """Gives the value that has been returned, if one has."""
        made = {key: x for key, x in values.items() if key is RESULT or isinstance(key, Part)}
        for slot in slots:
            bound, value = made.get(Part(slot, True), False), made.get(Part(slot), UNBOUND)
            if slot in self._problems:
                value = Doubtful(problem=self._problems[slot])
            elif bound is not True and value is not UNBOUND:
                value = Doubtful(bound, value)
            slot.set(value)
        self.objects.link(made)
        return made.get(RESULT)


def _needs_handle(value: Any) -> bool:
    is_hosted = isinstance(value, str | bytes | enum.Enum | Proxy) and not isinstance(value, Times)
    return is_hosted and not isinstance(value, ChosenFunction) and current.host is not None


def _refuse(
    remedies: Mapping[str, Hashable], condition: Node | None, message: str, is_read: bool = False
) -> NoReturn:
    def attempt(remedy: str) -> None:
        if remedy in remedies and not assumed(remedies[remedy]):
            speculation.revise_all([remedies[remedy], _ANY_BOXED])

    attempt(_BOXED)
    if condition is not None and current.world is not None:
        current.world.fix_options(condition)
    if current.world is not None and not current.trials:
        attempt(_FUNCTIONS_CHOSEN)
        attempt(_ARRAYS_BOXED)
    raise mistake(Untraceable, f"{message}\nand it is read") if is_read else Untraceable(message)
