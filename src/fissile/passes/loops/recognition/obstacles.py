"""Why a loop runs its steps in turn, in the user's terms, with what to write instead."""

from typing import NamedTuple

from fissile.analysis.dependence.arrays import Conflict
from fissile.analysis.dependence.scalars import Recurrences
from fissile.ir.array import Foreign
from fissile.ir.array.node import Node
from fissile.ir.errors import Line


class Obstacle(NamedTuple):
    #: "flow", "anti" or "output" for items of arrays; else "rounding", "recurrence", "replaced",
    #: "host call", "raise" or "while".
    kind: str
    #: The statements that are tied: for items, that of the earlier step first.
    lines: tuple[Line, ...] = ()

    @property
    def reason(self) -> str:
        return _REASONS[self.kind]


class SerialLoop(NamedTuple):
    """A loop that `fs.explain` reports."""

    line: Line | None
    kind: str
    reason: str
    lines: tuple[Line, ...]


_REASONS = {
    "flow": (
        "a step may read an item that an earlier step has written. If it should see the old "
        "values, read from a copy; if the array is scratch space, make it inside the loop"
    ),
    "anti": (
        "a step may overwrite an item that an earlier step has read: write into another array, "
        "or read from a copy"
    ),
    "output": (
        "two steps may write one item. Index it by the loop's variable, or combine with `+=`; if "
        "the array is scratch space, make it inside the loop"
    ),
    "rounding": (
        "its steps add up floats, which would round differently in another order: write "
        "fs.prange for range, or pass fast_math=True"
    ),
    "recurrence": (
        "each step needs a number from the step before. If that is a running total, use cumsum "
        "or fs.scan"
    ),
    "replaced": "each step makes a whole array from the one before, and that work runs in parallel",
    "host call": "it calls Python, which must happen in order: make the call after the loop",
    "raise": "the first step to raise must be found: test the data before the loop, with any()",
    "while": "the number of steps is known only as they run: `while`, `break` or `return` ends it",
}


def _known(*lines: Line | None) -> tuple[Line, ...]:
    return tuple(dict.fromkeys(filter(None, lines)))


def of_effect(node: Node) -> Obstacle:
    if isinstance(node, Foreign):
        return Obstacle("host call", _known(node.line))
    return Obstacle("raise", _known(getattr(node, "site", node).line))


def of_conflict(recurrences: Recurrences, position: int, conflict: Conflict) -> Obstacle:
    earlier, later = conflict
    lines = _known(*map(recurrences.step.line_of, conflict))
    if (total := recurrences.accumulation(position)) and not total.is_read:
        return Obstacle("rounding", lines)
    return Obstacle(
        "anti" if not earlier.is_write else "output" if later.is_write else "flow", lines
    )


def of_scalar(recurrences: Recurrences, position: int) -> Obstacle:
    step, total = recurrences.step, recurrences.accumulation(position)
    own = [node for node in step.body if recurrences.sources(node) >> position & 1]
    lines = _known(*[node.line for node in own])
    kind = "rounding" if total and not total.is_read else "recurrence"
    return Obstacle(kind, _known(*lines[:1], step.function.results[position].line))
