"""All that the tracer keeps for one thread. Each field says which module gives it its meaning."""

import threading
from types import FrameType
from typing import TYPE_CHECKING, Any

from fissile.ir.array import TRUE
from fissile.ir.array.node import Node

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

        # `speculation`
        self.assumptions: dict[Any, Any] | None = None
        #: The frame under which the user's code runs.
        self.entry: FrameType | None = None

        # `facts`
        self.facts: Any = None

        # `numbers.checks`
        #: Where the arithmetic that is being traced can fail.
        self.predicate: Node = TRUE
        self.fast_math = False

        # `mutation.storage`
        self.journals: list[Any] = []
        #: The time of the last write, and the time at which new cells count as made.
        self.now = 0
        self.past: int | None = None

        # `raises`: for each `except` of each open `try`, a function that gives its classes.
        self.handlers: list[Any] = []

        # `conversion.buffers`: by the `id` of the array that owns the memory.
        self.buffers: dict[int, Any] | None = None
        self.any_lifted = False

        # `conversion.lists.families`
        self.lists: Any = None

        # `conversion.snapshot`
        self.snapshots: list[Any] = []

        # `conversion.branching`: the user's instructions whose run-time branch or loop is open.
        self.places: list[object] = []

        # `conversion.unrolling`: how many times the open Python loops repeat what is inside them.
        self.repeats = 1

        # `ops.derivatives`: how many derivatives are being taken of what is traced.
        self.derivatives = 0

        # `conversion.reads`
        self.watch: Any = None


current = TraceState()
