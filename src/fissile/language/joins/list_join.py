"""Lists in the variables that a branch or a loop carries.

The same list on every path stays that list. Different ones are joined by value, which is exact
until one of two names for a list is written and the other is read. The family is then given
handles, and it is the handle that is carried.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any

from fissile.ir.errors import Unsupported
from fissile.language.joins import families
from fissile.language.joins.families import Birth, Family, attempt
from fissile.language.mutation import buffers
from fissile.language.notation import METHODS
from fissile.language.operands import Deferred, Sized
from fissile.language.pytrees import Builder, Custom, flatten
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current

_UNSEEN = "this list was not made by the traced code"


class RunTimeSequence(Sized, Deferred):
    """The base of the `objects`."""

    birth: Birth

    def __getitem__(self, key: Any) -> Any:
        raise NotImplementedError

    def indexed(self) -> Any:
        raise NotImplementedError

    def carried(self) -> Custom:
        raise NotImplementedError

    @classmethod
    def rebuilt(cls, kind: "Kind", parts: Sequence[Any]) -> Any:
        raise NotImplementedError


class Kind(Builder):
    """What lists must have in common to be joined."""

    def __init__(
        self, family: Family, cls: type, length: int | None = None, is_pooled: bool = False
    ) -> None:
        #: Only Python's own list has a `length`.
        self._family, self.cls, self.length, self.is_pooled = family, cls, length, is_pooled

    @property
    def family(self) -> Family:
        return self._family.root

    def _key(self) -> tuple[Any, ...]:
        return self.family, self.cls, self.length, self.is_pooled

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kind) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self.cls)

    def __str__(self) -> str:
        name = getattr(self.cls, "cls", self.cls).__name__
        text = f"{name} of {'run-time length' if self.length is None else self.length}"
        return text if self.family.obstacle is None else f"{text} ({self.family.obstacle})"

    def meet(self, other: Builder) -> None:
        if not isinstance(other, Kind) or not attempt().may_promote:
            return
        # Each attempt gives an unseen list a new family, so a second one would learn nothing.
        is_known = _UNSEEN in (self.family.obstacle, other.family.obstacle) and all(
            each.family.obstacle is not None for each in (self, other)
        )
        is_outdated, family = (
            families.unify(self.family, other.family) and not is_known,
            self.family,
        )
        is_plain = self.length is not None or other.length is not None
        if is_plain and self != other and family.obstacle is None and not family.is_promoted:
            family.is_promoted = is_outdated = True
        if is_outdated:
            families.retrace()

    def build(self, parts: Sequence[Any]) -> Any:
        if (same := attempt().met.get(id(parts[0]))) is not None:
            return same.held
        if issubclass(self.cls, RunTimeSequence):
            return self.cls.rebuilt(self, parts)
        if not isinstance(parts[1], int | None):
            message = "the deques on different paths differ in their `maxlen`"
            raise mistake(Unsupported, f"{message}: make one deque, with the length that is chosen")
        made = list(parts[2:]) if self.cls is list else deque(parts[2:], parts[1])
        attempt().plain[id(made)] = birth = Birth(made, self.family, is_joined=True)
        birth.identity = parts[0].node
        birth.token()
        return made


def is_plain(value: Any) -> bool:
    return type(value) is list or type(value) is deque


def carried(value: Any, by_reference: bool) -> Any:
    """`value` as a branch or a loop takes it apart."""
    if current.lists is None:
        return value
    if isinstance(value, RunTimeSequence):
        return value.carried()
    if not (by_reference and is_plain(value)):
        return value
    if (birth := families.birth_of(value)) is None:
        attempt().plain[id(value)] = birth = Birth(value, Family())
        birth.home, birth.family.obstacle = None, _UNSEEN
    parts = birth.token(), getattr(value, "maxlen", None), *value
    return Custom(Kind(birth.family, type(value), len(value)), parts)


def lifted(value: Any) -> Any:
    """`value`, with an `Acc` for each NumPy array of the trace's own. Its lists stay themselves."""
    leaves, structure = flatten(value, is_leaf=is_plain)
    return structure.build(map(buffers.lifted, leaves))


METHODS["carried list"] = carried
