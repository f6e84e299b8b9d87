"""Branches and loops on run-time values, for scalars and arrays alike."""

from collections.abc import Callable
from typing import Any

from fissile.ir.array import Lambda
from fissile.ir.array.build import ONE
from fissile.ir.array.node import Nodes
from fissile.language.calls import invoke
from fissile.language.indices import integer
from fissile.language.joins.type_join import capture
from fissile.language.numbers.integers import counted
from fissile.language.staging.branches import Side, join, pass_over, truth
from fissile.language.staging.loops import Loop, trips
from fissile.language.trace.scope import scopes

_RESULT = "the two branches"
_STATE = "the state before and after the loop's body"


def cond(p: Any, then_fn: Callable[[], Any], else_fn: Callable[[], Any]) -> Any:
    """`then_fn()` if `p`, or else `else_fn()`. Both are traced, but only the one taken runs.

    The results have the same structure and ranks, and take their promoted common types.
    """
    condition = truth(p)
    then = Side(condition, True, lambda: {_RESULT: capture(invoke(then_fn))})
    if not then.ends and scopes():
        pass_over(condition, then)
        return invoke(else_fn)
    otherwise = Side(condition, False, lambda: {_RESULT: capture(invoke(else_fn))})
    values = then.result or {}, otherwise.result or {}
    return join(condition, (then, otherwise), values, varying=True).get(_RESULT)


def _traced(state: Any, extents: Nodes, step: Callable[[Nodes, Any], Any]) -> tuple[Loop, Lambda]:
    first = capture(state)
    loop = Loop(lambda _: first, promotes=True)
    loop.vary(_STATE)
    return loop, loop.settle(extents, lambda at, now: {_STATE: capture(step(at, now[_STATE]))})


def while_loop(test: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    """Repeats `state = body(state)` while `test(state)`, and returns the last state.

    The state keeps its structure and ranks, and takes promoted types. Its extents may change.
    """
    loop, step = _traced(state, (), lambda _, current: invoke(body, current))
    return loop.repeat(lambda now: invoke(test, now[_STATE]), step)[_STATE]


def for_loop(lo: Any, hi: Any, body: Callable[[Any, Any], Any], state: Any) -> Any:
    """Repeats `state = body(i, state)` for each `i` in `range(lo, hi)`, as `while_loop` does."""
    start, stop = integer(lo, "a loop's bound"), integer(hi, "a loop's bound")

    def indexed(indices: Nodes, current: Any) -> Any:
        return invoke(body, counted(start, stop, ONE, indices[0]), current)

    loop, step = _traced(state, (trips(start, stop),), indexed)
    return loop.count(step)[_STATE]
