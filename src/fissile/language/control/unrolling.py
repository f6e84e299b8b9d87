"""When a loop of known length runs as Python's, and how far that may go."""

import graphlib
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import Any

from fissile.ir.array import Affine, After, Const, Generate, Index, Lambda, Op, Prim, Var, build
from fissile.ir.array.affine import difference
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of
from fissile.ir.errors import Unsupported
from fissile.ir.types import BOOL, I64
from fissile.language.broadcasting import read
from fissile.language.control.snapshot import require_fresh
from fissile.language.trace import scope
from fissile.language.trace.limits import MOST_STEPS, MOST_VALUES, values_so_far
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current

#: A longer loop becomes a run-time one, if it can; and so does one that takes its nest past this.
LONG, LONG_NEST = 32, 4096
#: From this length, a loop that only repeats a step on arrays becomes a run-time one too.
FEWEST_TIME_STEPS = 4
#: After this many steps, so does a `while` that makes host calls whose results must be learnt.
MOST_LEARNING_STEPS = 2
#: Up to this length, a loop that reaches no run-time value runs as Python's, and stays constant.
MOST_CONSTANT_STEPS = 1 << 16
#: Up to this length, Python's unbounded integers are preferred to `int64`, which wraps.
MOST_EXACT_STEPS = 2048
_FEWEST_VALUES_TO_SAVE = 16


def is_long(length: int) -> bool:
    return length > LONG or (length > 1 and length * current.repeats > LONG_NEST)


def may_be_time_steps(items: Any) -> bool:
    """In a scalar function, unrolling keeps small arrays in registers."""
    is_enough = isinstance(items, range) and len(items) >= FEWEST_TIME_STEPS
    return is_enough and not scope.in_scalar_function()


def is_time_step(body: Lambda) -> bool:
    """Whether `body` steps arrays, and its unrolled steps would not fuse into one pass anyway."""
    ops = [node for node in body_of(body) if isinstance(node, Op)]
    return any(node.rank for node in body.results) and not all(map(_is_broadcast, ops))


def _is_broadcast(op: Op) -> bool:
    match op:
        case Generate(_, Lambda(results=[Index(array) as item]) as element):
            return array.rank <= len(element.params) and (
                item is read(array, element.extents, element.params)
            )
    return False


@contextmanager
def repeating(times: int) -> Iterator[None]:
    outer = current.repeats
    current.repeats *= min(max(times, 1), LONG_NEST)
    try:
        yield
    finally:
        current.repeats = outer


class Unrolling:
    """Watches a Python loop of `length` steps, or of an unknown number."""

    def __init__(self, length: int | None) -> None:
        self._length = length if length is not None and length < 1 << 62 else None
        self._steps = self._traced = 0
        self._serial: int | None = None
        self._values_before = values_so_far()
        #: Why the loop could not be a run-time one.
        self.obstacle: Exception | None = None

    @property
    def is_too_long_for_python(self) -> bool:
        return (self._length or 0) > MOST_CONSTANT_STEPS

    @property
    def is_too_long_to_unroll(self) -> bool:
        return (self._length or 0) > MOST_STEPS

    @property
    def repays_a_new_trace(self) -> bool:
        """Whether its steps are most of the trace, so that all new traces take linear time."""
        made = values_so_far() - self._values_before
        return made > max(self._values_before, _FEWEST_VALUES_TO_SAVE)

    def step(self) -> bool:
        """Counts a step. True once, when the loop proves to be long and to trace operations."""
        if self._is_far_too_large():
            raise self._refusal(f"{MOST_VALUES:,} values") from self.obstacle
        self._steps += 1
        if self._steps % LONG != 1:
            return False
        before, self._serial = self._serial, build.token().serial
        if before is None or self._serial - before < LONG // 2:
            return False
        self._traced += LONG
        if self._traced > LONG and max(self._length or 0, self._traced) > MOST_STEPS:
            raise self._refusal(f"{MOST_STEPS:,} steps") from self.obstacle
        return self._traced == LONG

    def _is_far_too_large(self) -> bool:
        """Judged by its first steps, so that a nest of loops need not be traced up to the limit."""
        made = values_so_far() - self._values_before
        if made < MOST_VALUES // 20 or self._steps < 4:  # one step may be an attempt, or a start
            return False
        return made * (self._length or 0) > 2 * MOST_VALUES * self._steps

    def _refusal(self, limit: str) -> Exception:
        message = (
            f"this loop would be unrolled into more than {limit}. To make it a "
            "run-time loop, write a `for` statement over a range or an array, and keep only "
            "numbers, arrays and lists of them from step to step; or use fs.for_loop"
        )
        if self.obstacle is not None:
            cause = str(self.obstacle).partition("\n")[0]
            message += f". What prevents it: {type(self.obstacle).__name__}: {cause}"
        return mistake(Unsupported, message)


def unrolled(items: Iterable[Any]) -> Iterator[Any]:
    """`items`, for a comprehension, which is always Python's."""
    iterator = iter(items)
    if iterator is items:
        require_fresh(items)
    unrolling = Unrolling(len(items) if isinstance(items, Sized) else None)
    return (item for item in iterator if unrolling.step() or True)


def may_outgrow(body: Lambda) -> bool:
    """Whether integers that the loop makes from no data could grow exponentially."""
    state = [p for p in body.params if isinstance(p, Var)]
    own: set[Node] = {p for p in body.params if p.dtype == I64 and not p.rank}
    for node in body_of(body):
        if isinstance(node, Prim | Affine | After) and node.dtype == I64:
            operands = [node.value] if isinstance(node, After) else node.operands
            if all(x in own or isinstance(x, Const) or x.dtype == BOOL for x in operands):
                own.add(node)
                is_power = isinstance(node, Prim) and node.op in ("power", "left_shift")
                if is_power and not isinstance(node.operands[1], Const):
                    return True
    # Only what feeds back into itself, other than by being added to, can do so.
    feeds: dict[int, set[int]] = {}
    for old, new in zip(state, body.results, strict=True):
        if new in own:
            terms = difference(new, old)[0] if old.id in new.free else [new]
            feeds[old.id] = set().union(*[term.free for term in terms])
    try:
        graphlib.TopologicalSorter(feeds).prepare()
    except graphlib.CycleError:
        return True
    return False
