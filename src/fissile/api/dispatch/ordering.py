"""Submitted calls that share written state run in the order of their submission."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from fissile.backends import cancellation
from fissile.ir.guards import Guard
from fissile.language.trace.tracing import Trace

#: Stands for all that host calls do outside Python's objects, such as to print.
_OUTSIDE = 0


class Footprint(NamedTuple):
    """The objects, by their `id`, and the arrays that a call reads and writes."""

    reads: frozenset[int] = frozenset()
    writes: frozenset[int] = frozenset()
    arrays: Sequence[Any] = ()
    written_arrays: Sequence[Any] = ()
    #: Whether it has not been traced yet, so that it may touch anything.
    is_unknown: bool = False

    @staticmethod
    def of(traced: Trace, values: Sequence[Any]) -> "Footprint":
        held = lambda x: id(values[x.number] if type(x) is Guard else x)
        holders = [guard.holder for guard in traced.guards if guard.holder is not None]
        reads, writes = set(map(held, holders)), set(map(held, traced.effects.changed))
        originals = traced.originals(values)
        written = [originals[at] for at in (*traced.program.written, *traced.effects.exposed)]
        if traced.effects.calls:
            writes |= {_OUTSIDE, *reads}
        arrays = [x for x in values if isinstance(x, np.ndarray)]
        if traced.shares is None and traced.finish is not None:
            written += [x for x in arrays if not x.ndim]
        return Footprint(frozenset(reads | writes), frozenset(writes), arrays, written)

    @property
    def changes_anything(self) -> bool:
        return bool(self.writes or self.written_arrays) or self.is_unknown

    def _disturbs(self, other: "Footprint") -> bool:
        if self.is_unknown or (other.is_unknown and self.changes_anything):
            return True
        pairs = ((mine, theirs) for mine in self.written_arrays for theirs in other.arrays)
        overlaps = (isinstance(a, np.ndarray) and np.may_share_memory(a, b) for a, b in pairs)
        return not self.writes.isdisjoint(other.reads) or any(overlaps)

    def conflicts_with(self, other: "Footprint") -> bool:
        return self._disturbs(other) or other._disturbs(self)


class Turn:
    """A submitted call's place in the order."""

    def __init__(self) -> None:
        self._done = threading.Event()
        self.footprint = Footprint(is_unknown=True)
        self.earlier: list[Turn] = []
        with _lock:
            #: Taken before the call is traced, since any of them may end meanwhile.
            self.pending = list(_pending)

    def take(self, footprint: Footprint) -> bool:
        """Gives whether the call must wait, and read its state when it starts."""
        self.footprint = footprint
        self.earlier = [each for each in self.pending if each.footprint.conflicts_with(footprint)]
        self.pending = []
        with _lock:
            _pending[self] = None
        return bool(self.earlier)

    def wait(self) -> None:
        while self.earlier:
            if self.earlier[-1]._done.wait(0.05):
                self.earlier.pop()
            if (running := cancellation.current()) is not None:
                running.check()

    def end(self, future: Future[Any] | None = None) -> None:
        with _lock:
            _pending.pop(self, None)
        self.footprint = self.footprint._replace(
            arrays=(),
            written_arrays=(),
            is_unknown=bool(self.footprint.written_arrays) or self.footprint.is_unknown,
        )
        self._done.set()


_lock = threading.Lock()
_pending: dict[Turn, None] = {}
