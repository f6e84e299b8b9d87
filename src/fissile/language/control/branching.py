"""`if`, and the expressions that choose: as Python runs them, or else as run-time branches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from fissile.ir.array.build import prim
from fissile.ir.array.node import Node
from fissile.ir.errors import Unsupported
from fissile.language.control import errors
from fissile.language.control.exit_flags import (
    ONWARD,
    RAISED,
    Assignments,
    Exit,
    Outcome,
    Variables,
)
from fissile.language.control.snapshot import Snapshot
from fissile.language.interop.proxies import Proxy
from fissile.language.joins.type_join import Capture, Key
from fissile.language.memory.slots import Slot
from fissile.language.notation import METHODS
from fissile.language.objects import ownership
from fissile.language.objects.kinds import ATOMS
from fissile.language.operands import Sized
from fissile.language.pytrees import Choice
from fissile.language.staging import raises
from fissile.language.staging.branches import Side, join, pass_over, truth
from fissile.language.trace import handlers, scope
from fissile.language.trace.handlers import Handler
from fissile.language.trace.scope import mistake
from fissile.language.trace.speculation import Signal, Unreached, instruction
from fissile.language.trace.state import current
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
    place = frame and instruction(frame)
    if current.places.count(place) >= MOST_REENTRIES:
        if current.world is not None:
            current.world.fix_integers()
            current.world.fix_sizes()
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
    if isinstance(value, Choice) and _holds_object(value):
        _, present, payload = value._parts()
        return choose(test(present), lambda: test(payload), lambda: False)
    if isinstance(value, Traced | Choice | Sized):
        return weak_scalar(truth(value))
    return bool(value) if type(value) in ATOMS else METHODS["truth"](value)


def _holds_object(value: Choice) -> bool:
    _, present, payload = value._parts()
    is_array = getattr(payload, "ndim", 0) > 0 and not getattr(present, "ndim", 0)
    return is_array or isinstance(payload, Proxy) or ownership.is_users_class(type(payload))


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
            return Side(node, holds, lambda: (region(block, variables), snapshot.changes()))

    first = traced(True, then)
    if not first.ends:
        pass_over(node, first)
        return run(otherwise)
    if first.result[0] == RAISED:
        _fork(node, first)
        return run(otherwise)
    return rethrown(_joined(node, (first, traced(False, otherwise)), variables, snapshot))


def _joined(
    node: Node, sides: tuple[Side, Side], variables: Variables, snapshot: Snapshot
) -> Outcome:
    ending = [side for side in sides if side.ends]
    ways = sorted({way for side in ending for way in side.result[0].ways})
    slots = list({slot: None for side in ending for slot in side.result[1]})
    assignments = Assignments(snapshot.has_seen, condition=node)
    values = [_left(side, ways, slots, variables, assignments, snapshot) for side in sides]
    joined = join(node, sides, values, on_mismatch=assignments.on_mismatch)
    return Outcome.of({way: joined[way] for way in ways}, assignments.store(slots, joined))


class _Fork(NamedTuple):
    """A branch whose one side raises, and whose other is all the rest of a region."""

    condition: Node
    raising: Side
    rest: Side
    snapshot: Snapshot


class _Region(NamedTuple):
    roots: tuple[Any, ...]
    #: How many scopes were open at its start.
    depth: int
    forks: list[_Fork]


class _Propagating(Signal):
    """Leaves a region with an error that has been stored."""


def region(block: Block, variables: Variables, is_conditional: bool = True) -> Outcome:
    """Runs the whole body of a branch, a loop or a `try`. An error may end it at any point."""
    if is_conditional:
        scope.scopes()[-1].is_statement = True
    if not current.handlers:
        return run(block)
    here = _Region((block, variables.holder), len(scope.scopes()), [])
    current.regions.append(here)
    try:
        outcome = _until_error(block, here, is_conditional)
        while here.forks:
            fork = here.forks[-1]
            fork.rest.close(outcome is not None, outcome and (outcome, fork.snapshot.changes()))
            here.forks.pop().snapshot.__exit__()
            outcome = _joined(fork.condition, (fork.raising, fork.rest), variables, fork.snapshot)
        assert outcome is not None
        return outcome
    except BaseException as error:
        for fork in reversed(here.forks):
            fork.rest.contexts.__exit__(type(error), error, None)
            fork.snapshot.__exit__()
        raise
    finally:
        current.regions.pop()


def _until_error(block: Block, here: _Region, is_conditional: bool) -> Outcome | None:
    """None if the path ends the call."""
    try:
        return run(block)
    except _Propagating:
        return RAISED
    except Unreached:
        if not here.forks:
            raise
    except (Exception, SystemExit) as error:
        raises.vet(error, is_conditional or bool(here.forks))
        handler = handlers.taking(handlers.class_of(error))
        if handler is not None and handler.is_reachable:
            errors.store(error)
            return RAISED
        if not here.forks:
            raise
        raises.raise_when_reached(error)
    return None


def can_reach(handler: Handler) -> bool:
    """Whether a check that is made now can lead to `handler`."""
    here = current.regions[-1] if current.regions else None
    is_open = here is not None and len(scope.scopes()) == here.depth + len(here.forks)
    return is_open and handler.is_reachable


def _fork(condition: Node, raising: Side) -> None:
    here: _Region = current.regions[-1]
    snapshot = Snapshot(*here.roots).__enter__()
    here.forks.append(_Fork(condition, raising, Side(condition, False, None), snapshot))
    scope.scopes()[-1].is_statement = True


def throw_where(condition: Node, error: BaseException) -> None:
    """Raises `error` where `condition` holds. What is traced next runs only where it does not."""
    if_(weak_scalar(condition), lambda: handlers.throw(error), None, NO_VARIABLES)


def rethrown(outcome: Outcome) -> Outcome:
    """`outcome`, on the paths that have not raised. The others skip the rest of the region."""
    has_raised = outcome.ways.get(Exit.RAISED, False)
    if has_raised is True:
        raise _Propagating
    if has_raised is False:
        return outcome
    _fork(has_raised.node, Side(has_raised.node, True, lambda: (RAISED, {})))
    return outcome.without(Exit.RAISED)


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
        found, dead = outcome.captured(ways, assignments), variables.dead(outcome.ways)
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
