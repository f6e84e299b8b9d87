"""A bounded table of things that are costly to make, shared between threads."""

import os
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_tables: "weakref.WeakSet[BoundedCache[Any]]" = weakref.WeakSet()


class BoundedCache(Generic[T]):
    """Holds at most `capacity` entries, and drops one that has not been used lately.

    Finding an entry takes no lock and reorders nothing: eviction is by second chance.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: dict[Hashable, _Entry[T]] = {}
        #: Held while an entry is made or changed, so that racing threads do the work once.
        self.lock = threading.RLock()
        _tables.add(self)

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable) -> T | None:
        if (entry := self._entries.get(key)) is None:
            return None
        entry.used = True
        return entry.value

    def find(self, key: Hashable, make: Callable[[], T]) -> T:
        """The entry for `key`, from `make` if there is none."""
        entry = self._entries.get(key)
        if entry is not None:
            entry.used = True
            return entry.value
        with self.lock:
            entry = self._entries.get(key)
            if entry is None:
                entry = _Entry(make())
                self._make_room()
                self._entries[key] = entry
        return entry.value

    def clear(self) -> None:
        with self.lock:
            self._entries.clear()

    def _make_room(self) -> None:
        while len(self._entries) >= self._capacity:
            key = next(iter(self._entries))
            oldest = self._entries.pop(key)
            if oldest.used:
                oldest.used = False
                self._entries[key] = oldest


class _Entry(Generic[T]):
    __slots__ = ("used", "value")

    def __init__(self, value: T) -> None:
        self.value = value
        self.used = False


def _renew_locks() -> None:
    """The thread that held a lock at the fork does not exist in the child."""
    for table in _tables:
        table.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
