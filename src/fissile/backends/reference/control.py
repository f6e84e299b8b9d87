"""Branches, loops and outside code. A branch or a loop narrows the batch to the items it takes."""

from collections.abc import Callable, Sequence

import numpy as np

from fissile.backends.reference.frame import Frame
from fissile.backends.reference.values import (
    Column,
    Value,
    from_numpy,
    merge,
    pick,
    spread,
    take,
    to_numpy,
)
from fissile.ir.array import Cond, For, Foreign, ParallelFor, While
from fissile.ir.errors import call_foreign
from fissile.ir.types import I64

#: Takes the number of steps made, the items that are still in the loop, and their state.
_Step = Callable[[Column, Column, list[Value]], Sequence[Value]]
_Test = Callable[[Column, Column, list[Value]], Column]


def cond(frame: Frame, op: Cond) -> list[Value]:
    condition = spread(frame[op.condition], frame.size)
    sides = (op.then, np.flatnonzero(condition)), (op.otherwise, np.flatnonzero(~condition))
    return merge([(rows, frame.call(side, rows, ())) for side, rows in sides if len(rows)])


def _loop(frame: Frame, state: list[Value], test: _Test, step: _Step) -> list[Value]:
    finished = []
    count, rows = np.zeros(1, I64), np.arange(frame.size)
    while (going := test(count, rows, state)).any():
        if not going.all():
            stay, leave = np.flatnonzero(going), np.flatnonzero(~going)
            finished.append((rows[leave], [take(value, leave) for value in state]))
            rows, state = rows[stay], [take(value, stay) for value in state]
        count, state = count + 1, list(step(count, rows, state))
    return merge([*finished, (rows, state)])


def while_(frame: Frame, op: While) -> list[Value]:
    return _loop(
        frame,
        frame.each(op.init),
        lambda count, rows, state: frame.call(op.test, rows, state)[0],
        lambda count, rows, state: frame.call(op.body, rows, state),
    )


def for_(frame: Frame, op: For) -> list[Value]:
    (extent,) = frame.each(op.body.extents)
    return _loop(
        frame,
        frame.each(op.init),
        lambda count, rows, state: count < pick(extent, rows),
        lambda count, rows, state: frame.call(op.body, rows, [count, *state]),
    )


def parallel_for(frame: Frame, op: ParallelFor) -> list[Value]:
    """Backwards, which shows if its steps do depend on each other."""
    (extent,) = frame.each(op.body.extents)
    return _loop(
        frame,
        frame.each(op.init),
        lambda count, rows, state: count < pick(extent, rows),
        lambda count, rows, state: frame.call(
            op.body, rows, [pick(extent, rows) - 1 - count, *state]
        ),
    )


def foreign(frame: Frame, op: Foreign) -> list[Value]:
    args = frame.each(op.args)
    groups = []
    for row in range(frame.size):
        results = call_foreign(op.function, *[to_numpy(arg, row) for arg in args])
        # Copied, because outside code may reuse its buffers.
        values = [
            from_numpy(np.array(r), *type_) for r, type_ in zip(results, op.types, strict=True)
        ]
        groups.append((np.array([row]), values))
    return merge(groups)
