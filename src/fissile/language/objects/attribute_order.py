"""The order of an outside object's attributes, which `vars` shows.

New attributes are written back in the order in which the trace has first met them. If some path
may give another order, the trace starts again, and gives each attribute the time of its creation:

    if c: self.a = 1                if c: self.a = 1; clock += 1; time_a = clock
    self.b = self.a = 2      ->     ...
                                    after the write-back, the attributes are put in order of time
"""

from typing import Any

from fissile.language.memory.slots import UNBOUND, Doubtful, Stored
from fissile.language.trace import speculation
from fissile.language.trace.state import current

#: The assumption that an object's attributes have times.
_TIMED = "attributes have times"
#: The time of an attribute that is not there. One that is older than the call has 0.
_NEVER = -1


class _Time(Stored):
    """That of an attribute; or the object's clock, under the key None."""

    __slots__ = ()

    def __init__(self, holder: Any, name: str | None) -> None:
        super().__init__(holder, (_TIMED, name))

    def initial(self) -> Any:
        name = self.key[1]
        return 0 if name is None or name in vars(self.holder) else _NEVER


class AttributeOrder:
    def __init__(self, holder: Any, name: str) -> None:
        self._holder, self._key = holder, (_TIMED, name)
        self.is_timed = bool(speculation.assumed(self._key))
        #: Whether the trace depends on which attributes the object starts with.
        self.needs_names = self.is_timed
        #: Each that has been assigned or deleted, with whether it has been deleted.
        self.names: dict[str, bool] = {}

    def assigning(self, name: str, value: Any) -> None:
        """Comes before the store. `UNBOUND` deletes."""
        self.names[name] = self.names.get(name, False) or value is UNBOUND
        if self.is_timed:
            time, clock = _Time(self._holder, name), _Time(self._holder, None)
            clock.set(clock.get() + 1)
            old = time.get()
            time.set(_NEVER if value is UNBOUND else old + (old < 0) * (clock.get() - old))
        elif value is not UNBOUND and type(self._stored(name)) is Doubtful:
            self._creating(name)

    def _stored(self, name: str) -> Any:
        return current.stores.get(Stored(self._holder, name), UNBOUND)

    def _creating(self, name: str) -> None:
        order, present = list(self.names), vars(self._holder)
        later = [x for x in order[order.index(name) + 1 :] if self._stored(x) is not UNBOUND]
        self.needs_names |= bool(later)
        if self.names[name] or (name not in present and any(x not in present for x in later)):
            speculation.revise(self._key)

    def times(self) -> dict[str, Any]:
        return {name: _Time(self._holder, name).get() for name in self.names}


def reorder(holder: Any, times: dict[str, int]) -> None:
    """Moves the attributes that a call has created to the end, the oldest first."""
    held = vars(holder)
    for name in sorted(times, key=times.__getitem__):
        if times[name] > 0 and name in held:
            held[name] = held.pop(name)
