"""Dicts, sets and the user's objects in the variables that a branch or a loop carries.

One goes through a join in the first of these forms that fits every path:

    kept      it is the same object, and older than the join
    chosen    its number among the objects of its class that are older than every open branch
    opened    its identity and its parts, from which the join makes a copy: see `objects.copies`
"""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fissile.ir.array import build
from fissile.ir.array.node import Node
from fissile.ir.errors import Unsupported
from fissile.ir.guards import Fetch
from fissile.language.interop.proxies import Chosen
from fissile.language.joins.list_join import is_plain
from fissile.language.memory.slots import Stored
from fissile.language.notation import METHODS
from fissile.language.objects import kinds, ownership
from fissile.language.objects.copies import LEAVES_LISTS, WRITES_THROUGH, Member
from fissile.language.operands import node_of
from fissile.language.pytrees import Builder, Choice, Custom
from fissile.language.trace import scope, speculation
from fissile.language.trace.scope import mistake
from fissile.language.trace.speculation import assumed
from fissile.language.trace.state import current
from fissile.language.values import Exp

#: What may be assumed of a class.
_CHOSEN, _OPENED = "its objects are chosen", "its objects are opened"
#: An identity is the sum of a serial number, which is less than this, and the time of a step.
_TICK = 1 << 22
_LEFT_BEHIND = (
    "this object was made in a branch or a loop, and has left it in a way that cannot be followed: "
    "keep it in a variable, a tuple, a list or a dict"
)


def _about(cls: type, assumption: str) -> Hashable:
    """A class that the traced code defines is a new one in each attempt, so its name must do."""
    is_new = current.world is not None and id(cls) in current.world.made
    return assumption, cls.__qualname__ if is_new else cls


class _Clock(Stored):
    """Counts the steps that have made an object, so that each step's has an identity of its own."""

    __slots__ = ()

    def initial(self) -> Any:
        return np.int64(0)


_CLOCK = _Clock(_Clock, None)


class Step:
    """One step of a run-time loop, while it is traced."""

    def __init__(self, is_older: Callable[[Any], bool]) -> None:
        self.is_older, self.scope = is_older, scope.innermost()
        self.time, self.is_timed = node_of(_CLOCK.get()), False

    def identity(self, serial: int) -> Node:
        """For something that this step has made."""
        self.is_timed = True
        return build.prim("add", self.time, build.const(serial))

    def tick(self) -> Stored:
        _CLOCK.set(Exp(build.prim("add", node_of(_CLOCK.get()), build.const(_TICK))))
        return _CLOCK


@contextmanager
def stepping(is_older: Callable[[Any], bool]) -> Iterator[Step]:
    step = Step(is_older)
    current.copies.steps.append(step)
    try:
        yield step
    finally:
        current.copies.steps.pop()


@contextmanager
def timing() -> Iterator[None]:
    """Surrounds a run-time loop. Only a loop round it, in the same function, needs its clock."""
    before, scopes = current.stores.get(_CLOCK), scope.scopes()
    yield
    steps = current.copies.steps
    if not steps or any(x.kind == "element" for x in scopes[scopes.index(steps[-1].scope) :]):
        current.stores.pop(_CLOCK, None)
        current.stores.update({} if before is None else {_CLOCK: before})


def _is_object(value: Any) -> bool:
    return ownership.has_plain_state(type(value)) and not (
        kinds.is_constant(value) or isinstance(value, (BaseException, tuple, *kinds.MUTABLE))
    )


def _has_identity(value: Any) -> bool:
    """`joins.list_join` follows Python's own lists and deques."""
    return (isinstance(value, kinds.MUTABLE) and not is_plain(value)) or _is_object(value)


class _Form(Builder):
    def __init__(self, cls: type, detail: Hashable = None) -> None:
        self.cls, self._detail = cls, detail

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, _Form) and type(other) is type(self) and other.cls is self.cls
        return is_alike and self._detail == other._detail  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash(self.cls)

    def __str__(self) -> str:
        return self.cls.__name__

    def meet(self, other: Builder) -> None:
        if not isinstance(other, _Form) or other.cls is not self.cls or self == other:
            return
        if isinstance(self, _Opened) and isinstance(other, _Opened):
            return self.require_one_order(other)
        if (
            isinstance(self, _Kept)
            and isinstance(other, _Kept)
            and not assumed(_about(self.cls, _CHOSEN))
        ):
            speculation.revise(_about(self.cls, _CHOSEN))
        if not assumed(_about(self.cls, _OPENED)):
            speculation.revise_all([_about(self.cls, _OPENED), WRITES_THROUGH])


class _Kept(_Form):
    def __init__(self, value: Any) -> None:
        super().__init__(type(value), id(value))
        self._value = value

    def build(self, parts: Sequence[Any]) -> Any:
        return self._value


class _Numbered(_Form):
    def __str__(self) -> str:
        return f"an older {self.cls.__name__}"

    def build(self, parts: Sequence[Any]) -> Any:
        (number,) = parts
        is_known = not isinstance(number, Exp)
        return current.copies.candidates[number] if is_known else Chosen(number, self.cls)


class _Opened(_Form):
    def __init__(
        self, join: "Join", value: Any, keys: tuple[Any, ...], names: tuple[str, ...]
    ) -> None:
        self._join, self._blank, self._keys, self._names = join, kinds.blank(value), keys, names
        factory = id(value.default_factory) if isinstance(value, defaultdict) else None
        settings = factory, value.maxlen if isinstance(value, deque) else None
        super().__init__(type(value), (kinds.typed(keys), names, *settings))

    def __str__(self) -> str:
        return f"{self.cls.__name__}({', '.join(map(str, (*self._keys, *self._names)))})"

    @property
    def kind(self) -> Hashable:
        """An object may gain an attribute on one path only, which a dict cannot do with a key."""
        return self.cls, frozenset(self._keys)

    def require_one_order(self, other: "_Opened") -> None:
        if issubclass(self.cls, dict) and self._keys != other._keys and self.kind == other.kind:
            if current.world is not None:
                current.world.make_all_on_host([self._keys, other._keys])
            message = "the values on different paths are dicts with their keys in different orders"
            raise mistake(Unsupported, f"{message}: write them in one order")
        if self._names != other._names and set(self._names) == set(other._names):
            message = f"each path gives the attributes of this {self.cls.__name__} another order"
            raise mistake(Unsupported, f"{message}: assign them in one order")

    def build(self, parts: Sequence[Any]) -> Any:
        token, *rest = parts
        if (same := self._join.holder_of(token)) is not None:
            return same
        made, items = kinds.blank(self._blank), iter(rest)
        if isinstance(made, kinds.MUTABLE):
            kinds.fill(made, dict(zip(self._keys, items)))
        for name, item in zip(self._names, items, strict=True):
            kinds.put(made, Fetch.ATTRIBUTE, name, item)
        self._join.built[id(made)] = Member(made, token.node, self.kind, is_copy=True)
        return made


def _is_global(value: Any) -> bool:
    return all(snapshot.has_seen(value) for snapshot in current.snapshots)


def _numbered(value: Any) -> Custom:
    if isinstance(value, Chosen):
        return Custom(_Numbered(value.cls), [value.number])
    known = current.copies.candidates
    if not any(value is each for each in known):
        current.copies.candidates = known = (*known, value)
    number = next(at for at, each in enumerate(known) if each is value)
    return Custom(_Numbered(type(value)), [number])


def as_item(value: Any) -> Any:
    """`value` as a list of run-time length takes it apart. Such a list can hold no copies."""
    if isinstance(value, Chosen):
        return _numbered(value)
    cls: Any = type(value)
    if isinstance(value, tuple):
        kinds.require_only_parts(value)
    if kinds.is_record(value) and value.__dataclass_params__.frozen:
        kinds.require_only_parts(value)
        return _as_frozen_item(value)
    if not (_is_object(value) and _is_global(value)) or assumed(_about(cls, _OPENED)):
        return value
    if not assumed(_about(cls, _CHOSEN)):
        speculation.revise(_about(cls, _CHOSEN))
    return _numbered(value)


def _as_frozen_item(value: Any) -> Any:
    """Its fields will do, unless it may be from outside and is seen again after the call."""
    cls: Any = type(value)
    copies = current.copies
    is_outside = current.world is not None and id(value) in current.world.known
    if not (is_outside or copies.shows(value, lambda _: False)):
        return value
    if not assumed((LEAVES_LISTS, cls)):
        copies.unpacked.add(cls)
        return value
    if not assumed(_about(cls, _CHOSEN)):
        speculation.revise(_about(cls, _CHOSEN))
    if not is_outside or assumed(_about(cls, _OPENED)):
        message = f"a list of run-time length would return a copy of this {cls.__name__}"
        raise mistake(Unsupported, f"{message}: put `dataclasses.replace(item)` in the list")
    return _numbered(value)


class Join:
    """The objects that go into one branch or loop, and the copies that come out."""

    def __init__(self, is_older: Callable[[Any], bool]) -> None:
        self._is_older = is_older
        #: By the `id` of an older object, a value that survives the join if every path has it.
        self._tokens: dict[int, tuple[Any, Exp]] = {}
        #: By the scope at whose end they were taken, what has been opened for each key.
        self._opened: dict[Any, dict[Hashable, list[Member]]] = {}
        #: The copies that have not been linked yet, by their `id`.
        self.built: dict[int, Member] = {}
        self._linked: Any = None

    def swap(self, key: Hashable) -> Callable[[Any], Any]:
        """Gives what `flatten` takes apart in place of each part of the value `key`."""
        opened = self._opened.setdefault(scope.innermost(), {})[key] = []

        def swapped(value: Any) -> Any:
            if isinstance(value, Chosen):
                return _numbered(value)
            if isinstance(value, tuple):
                kinds.require_only_parts(value)
            if not _has_identity(value):
                return value
            cls: Any = type(value)
            if _is_object(value) and self._is_older(value) and not assumed(_about(cls, _OPENED)):
                is_chosen = assumed(_about(cls, _CHOSEN)) and not current.copies.is_copy(value)
                if is_chosen and _is_global(value):
                    return _numbered(value)
                if not kinds.is_record(value):
                    return Custom(_Kept(value), ())
            return self._open(value, opened)

        return swapped

    def _open(self, value: Any, opened: list[Member]) -> Custom:
        if current.world is not None and (place := current.world.known.get(id(value))):
            value = current.world.whole(place)
        items = kinds.parts(value)[1] if isinstance(value, kinds.MUTABLE) else {}
        state = METHODS["attributes"](value) if ownership.has_plain_state(type(value)) else {}
        form, member = _Opened(self, value, tuple(items), tuple(state)), member_for(value)
        member.kind = form.kind
        opened.append(member)
        token = Exp(member.identity)
        if self._is_older(value):
            token._home = None
            token = self._tokens.setdefault(id(value), (value, token))[1]
        return Custom(form, (token, *items.values(), *state.values()))

    def holder_of(self, token: Any) -> Any:
        return next((value for value, own in self._tokens.values() if own is token), None)

    def _ties(self) -> tuple[dict[Hashable, list[Member]], set[tuple[Hashable, Hashable]]]:
        """The older members that each key may hold, and the pairs of keys that may hold one."""
        older: dict[Hashable, dict[Member, None]] = {}
        pairs = set()
        for given in self._opened.values():
            entries = [(key, x) for key, members in given.items() for x in members]
            holders: dict[Member, list[Hashable]] = {}
            for key, member in entries:
                holders.setdefault(member, []).append(key)
            for key, member in entries:
                found = [x for x in (member, *member.doubles) if self._is_older(x.value)]
                older.setdefault(key, {}).update(dict.fromkeys(found))
                others = [other for x in member.doubles for other in holders.get(x, ())]
                pairs |= {(key, other) for other in others}
                pairs |= set(itertools.permutations(holders[member], 2))
        return {key: list(found) for key, found in older.items() if found}, pairs

    @property
    def has_grown(self) -> bool:
        """Whether the copies that were linked last may be anything more than they were told."""
        return self._linked not in (None, (*self._ties(), *self._facts()))

    def _facts(self) -> tuple[int, set[Hashable]]:
        """The number of candidates, and the keys that may hold what a host call has kept."""
        given = [pair for each in self._opened.values() for pair in each.items()]
        has_kept = current.host.has_kept if current.host else lambda _: False
        kept = {key for key, members in given if any(has_kept(x.value) for x in members)}
        return len(current.copies.candidates), kept

    def link(self, made: dict[Any, Any]) -> None:
        """`made` is what has come out of the join, by key."""
        copies, (older, pairs) = current.copies, self._ties()
        self._linked = older, pairs, *self._facts()
        new = {key: list(self._copies_in(value)) for key, value in made.items() if self.built}
        for member in itertools.chain(*older.values()):
            member.home = member.home if member.is_alive else scope.innermost()
        for key, members in new.items():
            given = [x for each in self._opened.values() for x in each.get(key, ())]
            stale = [x for x in given if id(x.value) in copies.stale]
            for member in members:
                copies.members[id(member.value)], member.home = member, scope.innermost()
                copies.link(member, older.get(key, ()))
                copies.link(member, [x for old in older.get(key, ()) for x in old.doubles])
                copies.link(member, [x for at in new if (key, at) in pairs for x in new[at]])
                if current.host and any(
                    x.kind == member.kind and current.host.has_kept(x.value) for x in given
                ):
                    current.host.keep(member.value)
                for old in stale:
                    if old.kind == member.kind and copies.stale[id(old.value)][1] != _LEFT_BEHIND:
                        copies.outdate(member.value, copies.stale[id(old.value)][1])
        for opened in self._opened.values():
            for member in itertools.chain(*opened.values()):
                if not self._is_older(member.value):
                    copies.stale.setdefault(id(member.value), (member.value, _LEFT_BEHIND))
        self.built.clear()

    def _copies_in(self, value: Any) -> Iterator[Member]:
        parts: Any = ()
        if id(value) in self.built:
            yield self.built[id(value)]
            parts = kinds.parts(value)[1].values() if isinstance(value, kinds.MUTABLE) else ()
            parts = (*parts, *kinds.attributes(value).values())
        elif isinstance(value, Choice):
            parts = value._parts()[2:]
        elif isinstance(value, tuple) or (is_plain(value) and not self._is_older(value)):
            parts = value
        elif kinds.is_record(value) and ownership.is_ours(type(value)):
            parts = kinds.parts(value)[1].values()
        for part in parts:
            yield from self._copies_in(part)


def member_for(value: Any) -> Member:
    copies = current.copies
    if id(value) not in copies.members:
        steps = copies.steps if assumed(WRITES_THROUGH) else ()
        step = next((step for step in reversed(steps) if not step.is_older(value)), None)
        identity = build.const(copies.serial()) if step is None else step.identity(copies.serial())
        copies.members[id(value)] = Member(value, identity, None, is_copy=False)
    member: Member = copies.members[id(value)]
    return member


METHODS["identity of object"] = lambda value: member_for(value).identity


METHODS["require only parts"] = kinds.require_only_parts
