"""Counts the calls on a context, so that closing can wait for them and refuse later ones."""

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_gates: "weakref.WeakSet[InFlight]" = weakref.WeakSet()
_shared: ContextVar[tuple["Ticket", ...]] = ContextVar("tickets", default=())


class InFlight:
    def __init__(self, name: str) -> None:
        self._name = name
        #: Empty while it is open. Native code can see that of a dictionary.
        self.shut: dict[bool, None] = {}
        self._renew_lock()
        self._tickets: set[Ticket] = set()
        _gates.add(self)

    def _renew_lock(self) -> None:
        #: `with` takes the bare lock: Ctrl-C can land inside a condition's own methods.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)

    def admit(self) -> "Ticket":
        """A call that has been admitted may make further ones, even while the gate is closing."""
        return self._enter(Ticket(self))

    def through(self, function: Callable[..., T], *args: Any) -> T:
        """As `with self.admit()`, but leaves no moment at which Ctrl-C would lose the ticket."""
        ticket = Ticket(self)
        ticket.thread = threading.get_ident()
        try:
            self._enter(ticket)
            return function(*args)
        finally:
            with self._lock:
                self._tickets.discard(ticket)
                if self.shut:
                    self._changed.notify_all()

    def _enter(self, ticket: "Ticket") -> "Ticket":
        with self._lock:
            if self.shut and not self._is_inside():
                raise RuntimeError(
                    f"the context on {self._name} is closed: make a new fs.Context, "
                    "or move this call inside its `with` block"
                )
            self._tickets.add(ticket)
        return ticket

    def close(self) -> None:
        with self._lock:
            if self._is_inside():
                raise RuntimeError("a context cannot be closed from inside one of its own calls")
            self.shut[True] = None
            self._changed.wait_for(lambda: not self._tickets)

    def _is_inside(self) -> bool:
        thread, shared = threading.get_ident(), _shared.get()
        return any(ticket.thread == thread or ticket in shared for ticket in self._tickets)


class Ticket:
    """Keeps the context from closing until it is returned, as it is at the end of `with`."""

    __slots__ = ("_gate", "thread")

    def __init__(self, gate: InFlight) -> None:
        self._gate = gate
        self.thread: int | None = None

    def __enter__(self) -> None:
        self.thread = threading.get_ident()

    def __exit__(self, *details: object) -> None:
        self.give_back()

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Lets this thread make calls during the block, and is not returned after it."""
        self.thread = threading.get_ident()
        try:
            yield
        finally:
            self.thread = None

    def give_back(self) -> None:
        gate = self._gate
        with gate._lock:
            gate._tickets.discard(self)
            if gate.shut:
                gate._changed.notify_all()


@contextmanager
def sharing(tickets: Iterable[Ticket]) -> Iterator[None]:
    """Returns `tickets` after the block. Until then they admit its calls, and those of its jobs."""
    held: list[Ticket] = []
    try:
        held.extend(tickets)
        token = _shared.set((*_shared.get(), *held))
        try:
            yield
        finally:
            _shared.reset(token)
    finally:
        for ticket in held:
            ticket.give_back()


def _forget_other_threads() -> None:
    for gate in _gates:
        gate._renew_lock()
        gate._tickets = {each for each in gate._tickets if each.thread == threading.get_ident()}


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
