"""`if`, and the expressions that choose: as Python runs them, or else as run-time branches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from fissile.ir.array.build import prim
from fissile.ir.errors import Unsupported
from fissile.language.conversion.exit_flags import (
    ONWARD,
    RESULT,
    Assignments,
    Exit,
    Outcome,
    Variables,
)
from fissile.language.conversion.snapshot import Slot, Snapshot
from fissile.language.operands import Sized
from fissile.language.pytrees import Choice
from fissile.language.trace import scope
from fissile.language.trace.branches import Side, join, pass_over, truth
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current
from fissile.language.trace.type_join import Capture, Key
from fissile.language.values import Traced, weak_scalar

#: A block returns None if it ran to its end. An empty one is itself None.
Block: TypeAlias = Callable[[], Outcome | None] | None

#: How often a run-time condition may be reached again from under itself.
MOST_REENTRIES = 16
NO_VARIABLES = Variables()


@contextmanager
def not_recursing() -> Iterator[None]:
    """Surrounds the tracing of a run-time branch or loop."""
    frame = scope.user_frame()
    place = frame and (id(frame.f_code), frame.f_lasti)
    if current.places.count(place) >= MOST_REENTRIES:
        raise mistake(
            Unsupported,
            "recursion under a run-time condition never ends while tracing: write a `while` loop, "
            "with an fs.local for a stack if it needs one, or make the depth `static`",
        )
    current.places.append(place)
    try:
        yield
    finally:
        current.places.pop()


def test(value: Any) -> Any:
    """The truth of `value`: a Python bool, unless only the running program can tell."""
    if value is True or value is False:
        return value
    return weak_scalar(truth(value)) if isinstance(value, Traced | Choice | Sized) else bool(value)


def negation(condition: Any) -> Any:
    return not condition if type(condition) is bool else weak_scalar(prim("invert", condition.node))


def run(block: Block) -> Outcome:
    return (block and block()) or ONWARD


def if_(condition: Any, then: Block, otherwise: Block, variables: Variables) -> Outcome:
    if type(condition) is bool:
        return run(then if condition else otherwise)
    node, snapshot = condition.node, Snapshot(then, otherwise, variables.holder)

    def traced(holds: bool, block: Block) -> Side:
        with not_recursing(), snapshot:
            return Side(node, holds, lambda: (run(block), snapshot.changes()))

    first = traced(True, then)
    if not first.ends:
        pass_over(node, first)
        return run(otherwise)
    sides = first, traced(False, otherwise)
    ending = [side for side in sides if side.ends]
    ways = sorted({way for side in ending for way in side.result[0].ways})
    slots = list({slot: None for side in ending for slot in side.result[1]})
    assignments = Assignments()
    values = [_left(side, ways, slots, variables, assignments, snapshot) for side in sides]
    joined = join(node, sides, values, on_mismatch=assignments.on_mismatch)
    assignments.store(slots, joined)
    return Outcome.of({way: joined[way] for way in ways}, joined.get(RESULT))


def _left(
    side: Side,
    ways: list[Exit],
    slots: list[Slot],
    variables: Variables,
    assignments: Assignments,
    snapshot: Snapshot,
) -> dict[Key, Capture]:
    """What `side` leaves for the code after it to read."""
    if not side.ends:
        return {}
    outcome: Outcome = side.result[0]
    changes: dict[Slot, Any] = side.result[1]

    def captured() -> dict[Key, Capture]:
        for slot, value in changes.items():
            slot.set(value)
        found, dead = outcome.captured(ways), variables.dead(outcome.ways)
        for slot in slots:
            if slot not in dead:
                found |= assignments.captured(slot, slot.get())
        return found

    with snapshot:
        return side.resume(captured)


def sequel(outcome: Outcome | None, rest: Block, variables: Variables) -> Outcome:
    """Runs `rest` wherever the statement before it went onward."""
    so_far = outcome or ONWARD
    left = so_far.without(Exit.ONWARD)
    return if_(so_far.ways.get(Exit.ONWARD, False), rest, lambda: left, variables)


def returning(value: Any) -> Outcome:
    return Outcome({Exit.RETURNED: True}, value)


def choose(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    if type(condition) is bool:
        return then() if condition else otherwise()
    sides = (lambda: returning(then())), (lambda: returning(otherwise()))
    return if_(condition, *sides, NO_VARIABLES).value


def both(left: Any, right: Callable[[], Any]) -> Any:
    return choose(test(left), right, lambda: left)


def either(left: Any, right: Callable[[], Any]) -> Any:
    return choose(test(left), lambda: left, right)


def chain(left: Any, *links: tuple[Callable[[], Any], Callable[[Any, Any], Any]]) -> Any:
    """`a < b < c`. Each link gives its right operand, and compares two."""
    (operand, compare), *rest = links
    right = operand()
    result = compare(left, right)
    return both(result, lambda: chain(right, *rest)) if rest else result
