"""What is known of the lists that one expression makes, from one attempt at a trace to the next.

Lists that can end up in one variable or item are of one family, as in Steensgaard's points-to
analysis. Each fact about a family only ever grows more general, so tracing ends.
"""

import itertools
import sys
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NoReturn

from fissile.ir.array import build
from fissile.ir.array.node import Node
from fissile.ir.errors import Unsupported
from fissile.language.joins.type_join import JoinedType
from fissile.language.memory.slots import OPERATORS
from fissile.language.memory.storage import Moment
from fissile.language.trace import scope, speculation
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current
from fissile.language.values import Exp

_TABLE, _REVISION = "families of lists", "revision of the families of lists"
_TIMED = "each step's lists have identities of their own"
_tick = itertools.count().__next__


class Family:
    """A node of a union-find forest. Only the facts of a `root` hold."""

    def __init__(self) -> None:
        self._parent = self
        #: Whether its lists are run-time ones from birth, even where Python could make them.
        self.is_promoted = False
        #: Whether they lie in a heap, where each has a handle.
        self.is_pooled = False
        #: Whether its lists of arrays may be the rows of one array, which can be written.
        self.may_be_rows = True
        #: None while no item has been seen.
        self.item: JoinedType | None = None
        #: Why promotion was given up.
        self.obstacle: str | None = None
        #: Whether the host keeps its lists, since they hold strings and change their length.
        self.is_on_host = False
        #: For lists from outside: see `outside`. Whether one is stored only because that pays;
        #: is first read in a branch; is read at all; and may have its rows read all at once.
        self.is_optional = self.is_wanted_early = self.is_read = False
        self.may_be_table = True
        self.heap: Any = None
        #: The attempts that have last changed one of its lists, and had a host call keep one.
        self.written_in: Attempt | None = None
        self.kept_in: Attempt | None = None
        #: The attempts that have last relied on `item`, and on its not being pooled.
        self.typed_in: Attempt | None = None
        self.unpooled_in: Attempt | None = None

    @property
    def root(self) -> "Family":
        family = self
        while family._parent is not family:
            family._parent = family = family._parent._parent
        return family


class Birth:
    """The identity of one list while tracing."""

    __slots__ = (
        *("_family", "_step", "_token", "held", "home", "identity"),
        *("is_joined", "is_outside", "time"),
    )

    def __init__(self, held: Any, family: Family, is_joined: bool = False) -> None:
        self.held, self._family = held, family
        #: Whether it stands for one of several lists, after a branch or in a loop.
        self.is_joined = is_joined
        self.home, self.time = scope.innermost(), _tick()
        self.is_outside = False
        #: The step of a run-time loop that has made it: see `control.identities.Step`.
        self._step = current.copies.steps[-1] if current.copies.steps and not is_joined else None
        #: Tells it from the others that have gone into joins. For one that is joined, which it is.
        self.identity: Node | None = None
        self._token: Exp | None = None

    @property
    def family(self) -> Family:
        return self._family.root

    @property
    def is_open(self) -> bool:
        return self.home is None or self.home in scope.scopes()

    def _new_identity(self) -> Node:
        serial = len(attempt().met) + 1
        if self._step is None or self.is_outside or not speculation.assumed(_TIMED):
            return build.const(serial)
        timed: Node = self._step.identity(serial)
        return timed

    def tell_steps_apart(self) -> None:
        """Starts again, unless the lists that different steps make differ in their `identity`."""
        kin = [other for other in attempt().met.values() if other.family is self.family]
        if any(x._step and not x.is_outside for x in kin) and not speculation.assumed(_TIMED):
            speculation.revise(_TIMED)

    def token(self) -> Exp:
        """A value that comes out of a join unchanged only if this list went in on every path."""
        if self._token is None:
            self.identity = self.identity or self._new_identity()
            self._token = Exp(self.identity)
            self._token._home = self.home
            attempt().met[id(self._token)] = self
        return self._token

    def aliases(self) -> list["Birth"]:
        """The others that may be this very list. One that is made after a join is none of its."""
        if self._token is None:
            return []
        return [
            other
            for other in attempt().met.values()
            if other is not self
            and other.family is self.family
            and other.is_open
            and max(self, other, key=lambda birth: birth.time).is_joined
        ]


class Attempt:
    """The lists of one attempt at a trace."""

    def __init__(self) -> None:
        assert current.assumptions is not None
        self.families: dict[Hashable, Family] = current.assumptions.setdefault(_TABLE, {})
        #: Python's own lists, by their `id`.
        self.plain: dict[int, Birth] = {}
        #: Those that have gone into a join or come out of one, by the `id` of their tokens.
        self.met: dict[int, Birth] = {}
        #: The start of each open function that runs apart from the others, and may have heaps.
        #: None is the element of a parallel comprehension, which has none.
        self.frames: list[Moment | None] = []
        self.may_promote = True


def attempt() -> Attempt:
    found: Attempt = current.lists
    return found


@contextmanager
def tracking(has_heaps: bool = True) -> Iterator[None]:
    """Surrounds a call of the user's code. The outermost one forgets its lists when it ends."""
    outer, home = current.lists, scope.innermost()
    current.lists = lists = outer or Attempt()
    depth = len(lists.frames)
    if outer is None or home is None or home.kind != "guarded":
        lists.frames.append(Moment() if has_heaps else None)
    try:
        yield
    finally:
        del lists.frames[depth:]
        current.lists = outer


@contextmanager
def unpromoted(applies: bool) -> Iterator[None]:
    """Surrounds a trial that is not worth a run-time list."""
    lists = attempt()
    before, lists.may_promote = lists.may_promote, lists.may_promote and not applies
    try:
        yield
    finally:
        lists.may_promote = before


def _here() -> tuple[int, ...]:
    """As `speculation.here`, but the converted functions of fissile's own count too."""
    found: list[int] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not current.entry:
        if OPERATORS in frame.f_code.co_freevars or scope.is_users(frame.f_code.co_filename):
            found += speculation.instruction(frame)
        frame = frame.f_back
    return tuple(found)


def family_here(part: Hashable = None) -> Family:
    """The family of the user's present expression. `part` tells several lists of it apart."""
    return family_named((_here(), part))


def family_named(site: Hashable) -> Family:
    families = attempt().families
    if site not in families:
        families[site] = Family()
    return families[site].root


def birth_of(plain: Any) -> Birth | None:
    """None for a list that the trace has not seen made."""
    return None if current.lists is None else attempt().plain.get(id(plain))


def retrace() -> NoReturn:
    speculation.revise(_REVISION, speculation.assumed(_REVISION, 0) + 1)


def forget() -> None:
    """The next attempt learns every family anew, since items will be taken apart otherwise."""
    assert current.assumptions is not None
    current.assumptions.pop(_TABLE, None)


def promotable(plain: Any) -> Family | None:
    birth = birth_of(plain)
    if birth is None or birth.family.obstacle is not None or not attempt().may_promote:
        return None
    return birth.family


def pool(family: Family) -> None:
    """Gives the lists of `family` handles, from the next attempt on if this one has any without."""
    family = family.root
    if not family.is_pooled:
        family.is_pooled = True
        if family.unpooled_in is attempt():
            retrace()


def unify(one: Family, other: Family) -> bool:
    """Makes two families one. Gives whether that outdates any list that has been traced."""
    one, other = one.root, other.root
    if one is other:
        return False
    is_traced = attempt() in (one.typed_in, other.typed_in)
    other._parent = one
    one.obstacle = one.obstacle or other.obstacle
    one.is_promoted = (one.is_promoted or other.is_promoted) and one.obstacle is None
    one.is_on_host |= other.is_on_host
    one.is_pooled |= other.is_pooled
    one.may_be_rows &= other.may_be_rows
    one.may_be_table &= other.may_be_table
    one.is_optional |= other.is_optional
    one.is_wanted_early |= other.is_wanted_early
    one.is_read |= other.is_read
    one.item = one.item or other.item
    return is_traced


def refuse(family: Family, message: str) -> NoReturn:
    """A list that was promoted is tried as Python's again, since its loop may yet be unrolled."""
    family = family.root
    if family.is_promoted or family.is_optional:
        family.is_promoted = family.is_optional = family.is_wanted_early = False
        family.obstacle = message
        retrace()
    raise mistake(Unsupported, message)
