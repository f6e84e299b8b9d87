"""All that the tracer keeps for one thread. Each field says which module gives it its meaning."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TYPE_CHECKING, Any

from fissile.ir.array import TRUE
from fissile.ir.array.node import Node
from fissile.ir.errors import Line

if TYPE_CHECKING:
    from fissile.language.trace.scope import Scope


class TraceState(threading.local):
    def __init__(self) -> None:
        # `scope`
        self.scopes: list[Scope] = []
        #: Effects made outside every scope. They travel in the anchor of the next operation.
        self.loose: list[Any] = []
        #: Whether they stay for the operations after that: see `scope.one_operation`.
        self.holding = False
        #: The user's line, while what was recorded there is built: see `recording`.
        self.line: Line | None = None

        #: One of `ir.array.BACKENDS`, if the trace is sure to run on that alone.
        self.backend: str | None = None

        # `speculation`
        self.assumptions: dict[Any, Any] | None = None
        #: The frame under which the user's code runs.
        self.entry: FrameType | None = None

        # `limits`: the `Recursions` of a jitted function.
        self.recursions: Any = None

        # `checks`
        #: Where the arithmetic that is being traced can fail.
        self.predicate: Node = TRUE
        self.fast_math = False

        # `memory.storage`
        self.journals: list[Any] = []
        #: The time of the last write, and the time at which new cells count as made.
        self.now = 0
        self.past: int | None = None

        # `staging.loops`: what earlier attempts at the innermost open loop have shown.
        self.precedent: Any = None

        # `handlers`: the open `try` statements, and the errors that are being handled.
        self.handlers: list[Any] = []
        self.handling: list[BaseException] = []
        # `conversion.generators`: in a generator's body, how many `handlers` are outside it.
        self.outer_handlers: int | None = None

        # `objects`, `host` and `host.failures`. Each is None outside a jitted function.
        self.world: Any = None
        self.host: Any = None
        self.failures: Any = None
        #: The value of each `Stored` slot that has been assigned.
        self.stores: dict[Any, Any] = {}
        #: The containers that joins have copied: see `objects.copies`.
        self.copies: Any = None

        # `mutation.buffers`: by the `id` of the array that owns the memory.
        self.buffers: dict[int, Any] | None = None
        #: How many of them have been lifted.
        self.lifts = 0

        # `joins.families`
        self.lists: Any = None

        # `conversion.formatting`: whether Python is making a string for the user's program.
        self.is_formatting = False

        # `control.snapshot`
        self.snapshots: list[Any] = []

        # `control.branching`: the user's instructions whose run-time branch or loop is open.
        self.places: list[object] = []
        self.regions: list[Any] = []

        # `control.unrolling`: how many times the open Python loops repeat what is inside them.
        self.repeats = 1
        #: How many of the open run-time loops could be unrolled instead.
        self.trials = 0

        # `conversion.protocols`: whether `~` of Python's `bool` is `not` in a scalar function.
        self.has_masks = True

        # `derivatives`: how many derivatives are being taken of what is traced.
        self.derivatives = 0

    @contextmanager
    def given(self, **fields: Any) -> Iterator[None]:
        """Gives `fields` these values for a while."""
        before = {name: getattr(self, name) for name in fields}
        vars(self).update(fields)
        try:
            yield
        finally:
            vars(self).update(before)


current = TraceState()
