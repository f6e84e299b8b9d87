"""One call of a program that has host calls, or that may have to be traced and run again."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any, Self

import numpy as np

from fissile.ir.guards import ABSENT, Fetch, fetched
from fissile.language.host.generators import Generators
from fissile.language.host.loans import Loans
from fissile.language.objects import kinds, ownership

#: A program's token is the number of its session, and in these bits its count of host calls.
COUNT_BITS = 40
#: Past this many bytes of recorded results, a call can no longer start again.
MOST_RECORDED = 1 << 29
#: About those of the largest state, a Mersenne Twister's.
_STATE_BYTES = 3000

_sessions: dict[int, "Session"] = {}
_numbers = itertools.count()


class Restart(Exception):
    """Ends a program whose trace must assume `value` for `key`."""

    def __init__(self, key: Hashable, value: Any) -> None:
        self.key, self.value = key, value


def of(token: int) -> "Session":
    return _sessions[token >> COUNT_BITS]


class Session:
    def __init__(self, convert: Any) -> None:
        self._number = next(_numbers) % (1 << (62 - COUNT_BITS))
        #: Makes what the user gets of an array that the program gives.
        self.convert = convert
        #: What the guards have found, and the objects that the program knows by their numbers.
        self.values: list[Any] = []
        self.table: list[Any] = []
        #: How often each host call with effects has been made, and reached by the present run.
        self._made: Counter[Hashable] = Counter()
        self._reached: Counter[Hashable] = Counter()
        #: What came of those that have given or changed anything.
        self.records: dict[tuple[Hashable, int], Any] | None = {}
        self._recorded = 0
        #: For each of them, and each argument that it has kept: see `kept.held`.
        self.kept: dict[Any, Any] = {}
        self.loans = Loans()
        #: What a host call has found at each place that the program has not changed since.
        self.seen: dict[tuple[Any, ...], Any] = {}
        #: By their names and lines, the seconds spent in host calls.
        self.seconds: dict[Any, float] = defaultdict(float)
        #: NumPy's generators that native code draws from, and their states after each host call.
        self.generators = Generators()
        self._states: dict[tuple[Hashable, int], dict[int, Any]] = {}
        self._saved: dict[tuple[Any, ...], list[Any]] = {}
        #: By `id`, the `__dict__` of each object in those, and the order to exchange for its own.
        self._orders: dict[int, tuple[dict[str, Any], list[str]]] = {}
        #: The orders that the last run had reached, which the present one has yet to catch up with.
        self._reached_orders: dict[int, tuple[dict[str, Any], list[str]]] = {}

    def __enter__(self) -> Self:
        _sessions[self._number] = self
        return self

    def __exit__(self, *error: object) -> None:
        del _sessions[self._number]
        self._catch_up()
        self.generators.release()

    @property
    def token(self) -> np.int64:
        return np.int64(self._number << COUNT_BITS)

    def reach(self, place: Hashable, token: int) -> tuple[Hashable, int]:
        """Names this time that the run has come to the host call at `place`."""
        if not token & ((1 << COUNT_BITS) - 1):
            self._reached.clear()
        self._reached[place] += 1
        return place, self._reached[place]

    def has_made(self, count: tuple[Hashable, int]) -> bool:
        """Whether an earlier run has made that call. If none has, the caller must make it now."""
        place, number = count
        made, self._made[place] = self._made[place], max(number, self._made[place])
        if number > made:
            self._catch_up()
        return number <= made

    def _catch_up(self) -> None:
        """What a host call has added stays through a restart, and so has come too early."""
        for state, names in self._reached_orders.values():
            _reorder(state, names)
        self._reached_orders.clear()

    @property
    def has_effects(self) -> bool:
        return bool(self._made)

    def record(self, count: tuple[Hashable, int], outcome: Any, size: int) -> None:
        self._recorded += size + 256
        if self._recorded > MOST_RECORDED:
            self.records = None
        if self.records is not None:
            self.records[count] = outcome

    def mark_generators(self, count: tuple[Hashable, int]) -> None:
        """Notes where the host call `count` has left the generators."""
        states = self.generators.states()
        self._recorded += _STATE_BYTES * len(states)
        if self._recorded > MOST_RECORDED:
            self.records = None
        if self.records is not None:
            self._states.setdefault(count, {}).update(states)

    def mark_retired(self) -> None:
        """Comes before a second run, which must leave each generator that it gives up as it is."""
        for address, count in self.generators.retired.items():
            self._states.setdefault(count, {})[address] = self.generators.bound[address].state()

    def rewind_generators(self, count: tuple[Hashable, int]) -> None:
        """For a run that skips that call."""
        if states := self._states.get(count):
            with self.generators.unlocked():
                self.generators.restore(states)

    def log(self, holder: Any, fetch: Fetch | None = None, key: Any = None) -> None:
        """Saves a place, or all of a container or an array, that is about to change."""
        self.seen.pop((id(holder), fetch, key), None)
        if (id(holder), fetch, key) not in self._saved:
            self.save(holder, fetch, key, _contents(holder, fetch, key))

    def save(self, holder: Any, fetch: Fetch | None, key: Any, old: Any) -> None:
        self._saved.setdefault((id(holder), fetch, key), [holder, fetch, key, old])
        is_new = fetch == Fetch.ATTRIBUTE and id(holder) not in self._orders
        if is_new and type(state := getattr(holder, "__dict__", None)) is dict:
            self._orders[id(holder)] = state, list(state)

    def has_changed(self, holder: Any, fetch: Fetch, key: Any) -> bool:
        return (id(holder), fetch, key) in self._saved or (id(holder), None, None) in self._saved

    def exchange(self, is_undoing: bool) -> None:
        """Undoes the changes that have been logged, or makes them again."""
        entries, orders = list(self._saved.values()), self._orders
        self._orders = {key: (state, list(state)) for key, (state, _) in orders.items()}
        for entry in reversed(entries) if is_undoing else entries:
            holder, fetch, key, old = entry
            entry[3] = _contents(holder, fetch, key)
            if fetch is not None:
                kinds.put(holder, fetch, key, old)
            elif isinstance(holder, np.ndarray):
                holder[...] = old
            else:
                kinds.fill(holder, old)
        for state, names in orders.values():
            _reorder(state, names)

    def forget(self) -> None:
        """Comes after an undoing, as the next run starts."""
        self._reached_orders = self._orders | self._reached_orders
        self._orders = {}
        self._saved.clear()
        self.seen.clear()


def _reorder(state: dict[str, Any], names: list[str]) -> None:
    """Puts `names` first in `state`, in that order."""
    wanted = [name for name in dict.fromkeys([*names, *state]) if name in state]
    for name in wanted if wanted != list(state) else ():
        state[name] = state.pop(name)


def _contents(holder: Any, fetch: Fetch | None, key: Any) -> Any:
    if fetch == Fetch.ATTRIBUTE and isinstance(holder, type):
        return vars(holder).get(key, ABSENT)
    if fetch == Fetch.ATTRIBUTE and ownership.has_plain_state(type(holder)):
        fetch = Fetch.OWN  # an undoing must not give it what it has only inherited
    if fetch is not None:
        return fetched(holder, fetch, key)
    return holder.copy() if isinstance(holder, np.ndarray) else kinds.parts(holder)[1]
