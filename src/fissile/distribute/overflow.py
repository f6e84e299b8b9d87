"""Runs a call whole on one device, and streams it through in pieces if it does not fit."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from fissile.ir.array import Program
from fissile.ir.errors import is_shortage
from fissile.runtime.contexts import Context

if TYPE_CHECKING:
    from fissile.distribute.groups import Group


def call(
    context: Context,
    program: Program,
    fast_math: bool,
    loaded: Any,
    args: list[Any],
    queued: bool = False,
) -> Any:
    """`context.call`, in pieces if the program does not fit. `loaded` was made of `program`."""
    if program.written and context.memory_limit and not context.has_own_memory:
        # It would change its arguments as it went, and so cannot be tried whole first.
        return streamer(context, 0).call_once(program, fast_math, args)
    try:
        return context.enqueue(loaded, args) if queued else context.call(loaded, args)
    except MemoryError as error:
        if not (is_shortage(error) and _may_stream(context)):
            raise
    return streamer(context, 1).call_once(program, fast_math, args)


def run(
    context: Context, program: Program, args: Sequence[Any], name: Hashable = None
) -> list[Any]:
    """`context.run`, in pieces if the program does not fit."""
    try:
        return context.run(program, args, name)
    except MemoryError as error:
        if not (is_shortage(error) and _may_stream(context)):
            raise
    return streamer(context, 1).run(program, args)


def _may_stream(context: Context) -> bool:
    return context.memory_limit is not None or (
        context.has_own_memory and context.device.memory > 0
    )


def streamer(context: Context, depth: int) -> "Group":
    from fissile.distribute.groups import Group
    from fissile.distribute.members import Member

    if depth not in context.streamers:
        context.streamers[depth] = Group([Member(context)], depth=depth)
    group: Group = context.streamers[depth]
    return group
