"""Calls that share written state run in the order in which they are submitted, or made."""

import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from fissile.backends import cancellation
from fissile.ir.guards import Guard
from fissile.language.objects import kinds, ownership
from fissile.language.trace.scope import tracing_threads
from fissile.language.tracing import Trace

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
    #: What its host calls may change too, as far as another submitted call is concerned.
    exposed: frozenset[int] = frozenset()

    @staticmethod
    def of(traced: Trace, values: Sequence[Any]) -> "Footprint":
        held = lambda x: id(values[x.number] if type(x) is Guard else x)
        holders = [guard.holder for guard in traced.guards if guard.holder is not None]
        reads, writes = set(map(held, holders)), set(map(held, traced.effects.changed))
        originals = traced.originals(values)
        written = [originals[at] for at in (*traced.program.written, *traced.effects.exposed)]
        exposed = frozenset([_OUTSIDE, *reads] if traced.effects.calls else ())
        writes.update(id(x) for x in values if exposed and _is_on_host(x))
        arrays = [x for x in values if isinstance(x, np.ndarray)]
        if traced.shares is None and traced.finish is not None:
            written += [x for x in arrays if not x.ndim]
        reads |= writes | exposed
        return Footprint(frozenset(reads), frozenset(writes), arrays, written, exposed=exposed)

    @property
    def changes_anything(self) -> bool:
        return bool(self.writes or self.exposed or self.written_arrays) or self.is_unknown

    def _disturbs(self, other: "Footprint") -> bool:
        if self.is_unknown or (other.is_unknown and self.changes_anything):
            return True
        pairs = ((mine, theirs) for mine in self.written_arrays for theirs in other.arrays)
        overlaps = (isinstance(a, np.ndarray) and np.may_share_memory(a, b) for a, b in pairs)
        return not self.writes.isdisjoint(other.reads) or any(overlaps)

    def shares_state_with(self, other: "Footprint") -> bool:
        return self._disturbs(other) or other._disturbs(self)

    def conflicts_with(self, other: "Footprint") -> bool:
        is_exposed = bool(self.exposed & other.reads or other.exposed & self.reads)
        return is_exposed or self.shares_state_with(other)


def _is_on_host(value: Any) -> bool:
    """Whether it is a library's object. A call may be meant to wait for another through a queue."""
    cls = type(value)
    is_followed = kinds.is_constant(value) or kinds.is_container(value)
    return not (is_followed or ownership.has_plain_state(cls) or ownership.synchronises(cls))


class Turn:
    """A submitted call's place in the order."""

    def __init__(self) -> None:
        self._done = threading.Event()
        self.footprint = Footprint(is_unknown=True)
        self.earlier: list[Turn] = []
        with _lock:
            #: Taken before the call is traced, since any of them may end meanwhile.
            self.pending = list(pending)

    def take(self, footprint: Footprint) -> bool:
        """Gives whether the call must wait, and read its state when it starts."""
        self.footprint = footprint
        self.earlier = [each for each in self.pending if each.footprint.conflicts_with(footprint)]
        self.pending = []
        with _lock:
            pending[self] = None
            if footprint.changes_anything:  # this turns every native path off
                tracing_threads[-id(self)] = None
        return bool(self.earlier)

    def run(self, work: Callable[[], Any]) -> Any:
        token = _is_in_turn.set(True)
        try:
            return work()
        finally:
            _is_in_turn.reset(token)

    def wait(self) -> None:
        while self.earlier:
            if self.earlier[-1]._done.wait(0.05):
                self.earlier.pop()
            if (running := cancellation.current()) is not None:
                running.check()

    def end(self, future: object = None) -> None:
        with _lock:
            pending.pop(self, None)
            tracing_threads.pop(-id(self), None)
        self.footprint = self.footprint._replace(
            arrays=(),
            written_arrays=(),
            is_unknown=bool(self.footprint.written_arrays) or self.footprint.is_unknown,
        )
        self._done.set()


def has_waited(footprint: Footprint) -> bool:
    """Has a direct call wait for the submitted ones that share state with it, if there are any."""
    turn = Turn()
    if not _is_in_turn.get():
        turn.earlier = [x for x in turn.pending if x.footprint.shares_state_with(footprint)]
    must_wait = bool(turn.earlier)
    turn.wait()
    return must_wait


_lock = threading.Lock()
#: The submitted calls that have not ended.
pending: dict[Turn, None] = {}
#: A submitted call may lead to a direct one, through a host call.
_is_in_turn = ContextVar("is in turn", default=False)
