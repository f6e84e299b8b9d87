"""The containers and objects that have been through a branch or a loop, and which may be one.

    side = positive if v > 0 else other     # `side` is a copy, with the identity of one of them
    side["n"] += 1                          # so its *doubles* `positive` and `other` are stale

A program that goes on with only one of them, as `a, b = b, a` does, pays nothing more. The first
use of a stale one starts the trace again, and each assignment is then written through to the
doubles, where their identities agree.
"""

import gc
import itertools
from collections.abc import Callable, Hashable, Iterable
from types import FunctionType, GeneratorType, ModuleType
from typing import Any, NoReturn

from fissile.ir.array.node import Node
from fissile.ir.errors import Unsupported
from fissile.language.joins import families
from fissile.language.objects import ownership
from fissile.language.trace import scope, speculation
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current

WRITES_THROUGH = "assignments are written through to doubles"
#: What may be assumed of a frozen dataclass: that lists hold its outside objects by their numbers.
LEAVES_LISTS = "its objects leave the call from lists"

_STALE = (
    "a branch or a loop has chosen between containers or objects, and one of them is used after "
    "another has gained or lost a key, or changed its structure: make that change inside the branch"
)


class Member:
    def __init__(self, value: Any, identity: Node, kind: Hashable, is_copy: bool) -> None:
        self.value, self.is_copy = value, is_copy
        #: An integer that is equal for two members just where they are one object.
        self.identity = identity
        #: Only members of one kind can be one object.
        self.kind = kind
        #: A scope that it outlives.
        self.home = scope.innermost()
        self.doubles: dict[Member, None] = {}

    @property
    def is_alive(self) -> bool:
        return self.home is None or self.home in scope.scopes()


class Copies:
    def __init__(self) -> None:
        #: By the `id` of their values.
        self.members: dict[int, Member] = {}
        #: By its `id`, each that must not be used any more; and why, unless a double has changed.
        self.stale: dict[int, tuple[Any, str | None]] = {}
        self._has_outdated = False
        #: The objects that a `Chosen` may be, by its number.
        self.candidates: tuple[Any, ...] = ()
        #: The open steps of run-time loops: see `identities.Step`.
        self.steps: list[Any] = []
        #: The members whose changes are being written through.
        self.followed: list[Any] = []
        #: By the `id` of a view's place: that, and its identity.
        self.views: dict[int, tuple[Any, Node]] = {}
        #: The frozen dataclasses of which a run-time list has copied an object from outside.
        self.unpacked: set[type] = set()
        self.serial = itertools.count(1).__next__

    def __bool__(self) -> bool:
        return bool(self.members or self.stale)

    @property
    def roots(self) -> list[Any]:
        """What a block may change, though no variable of its own leads there."""
        members = self.members.values() if speculation.assumed(WRITES_THROUGH) else ()
        return [*self.candidates, *[x.value for x in members if x.doubles and x.is_alive]]

    def is_copy(self, value: Any) -> bool:
        return id(value) in self.members and self.members[id(value)].is_copy

    def link(self, copy: Member, others: Iterable[Member]) -> None:
        """`copy` may be any of `others`."""
        for other in others:
            if other is not copy and other.kind == copy.kind:
                copy.doubles[other] = other.doubles[copy] = None

    def doubles(self, value: Any) -> list[Any]:
        member = self.members.get(id(value))
        return [other.value for other in member.doubles if other.is_alive] if member else []

    def outdate(self, value: Any, reason: str | None = None) -> None:
        if current.world is not None and id(value) in current.world.known:
            _refuse(reason)  # it outlives the call, which is a use
        self.stale[id(value)], self._has_outdated = (value, reason), True

    def changing(self, value: Any) -> None:
        """`value` is about to change."""
        if not any(value is each for each in self.followed):
            for double in self.doubles(value):
                self.outdate(double)

    def require_fresh(self, value: Any) -> None:
        if id(value) in self.stale:
            _refuse(self.stale[id(value)][1])
        pending, seen = [value] * self._has_outdated, set()
        while pending:
            if _reads_unseen(part := pending.pop()) and id(part) not in seen:
                seen.add(id(part))
                pending += gc.get_referents(part)
            if id(part) in self.stale and self.stale[id(part)][1] is None:
                _refuse(None)

    def leaving(self, cls: type) -> None:
        """Hears that a new object of `cls` outlives the call. It must not stand for an old one."""
        if cls in self.unpacked:
            families.forget()
            speculation.revise((LEAVES_LISTS, cls))

    def shows(self, value: Any, is_seen: Callable[[Any], bool]) -> list[Any]:
        """The doubles of `value` that exist outside the call, or that `is_seen` picks."""
        known = current.world.known if current.world else {}
        return [other for other in self.doubles(value) if id(other) in known or is_seen(other)]


def _reads_unseen(holder: Any) -> bool:
    """Whether Python's own code reads what it holds, as for a tuple, a view or a `partial`."""
    is_code = isinstance(holder, FunctionType | GeneratorType | ModuleType | type)
    return not is_code and type(holder).__module__ in ownership.STRUCTURAL


def require_writing_through() -> None:
    if not speculation.assumed(WRITES_THROUGH):
        speculation.revise(WRITES_THROUGH)


def _refuse(reason: str | None) -> NoReturn:
    if reason is None:
        require_writing_through()
    raise mistake(Unsupported, reason or _STALE)
