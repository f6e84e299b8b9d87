"""Where fission begins: when `on` names several devices or a cluster, or a call does not fit."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fissile.ir.array import Program
from fissile.runtime import contexts
from fissile.runtime.bounded_cache import BoundedCache
from fissile.runtime.contexts import Context

if TYPE_CHECKING:
    from fissile.distribute.groups import Group

_groups: BoundedCache[Context] = BoundedCache(32)


def resolve(on: object) -> Context:
    if isinstance(on, list | tuple):
        return _group(on)
    if is_client(on):
        from fissile.distribute.cluster.groups import group_of

        return group_of(on)
    return contexts.resolve(on)


def is_client(on: object) -> bool:
    return "distributed" in sys.modules and isinstance(on, sys.modules["distributed"].Client)


def _group(members: Sequence[object]) -> Context:
    if not members:
        raise ValueError("the list of devices is empty: name at least one")
    if any(is_client(member) for member in members):
        raise TypeError("a Dask client cannot stand in a list of devices: pass it as `on` itself")
    if any(member is None for member in members):
        raise TypeError("None cannot stand in a list of devices: name each of them")
    found = tuple([contexts.resolve(member) for member in members])

    def make() -> Context:
        from fissile.distribute.groups import Group
        from fissile.distribute.members import Member

        distinct: dict[Context, None] = {}
        for member, context in zip(members, found):
            # A device that is named twice works on two pieces at once.
            again = context in distinct and member is not context
            distinct[Context(context.device) if again else context] = None
        return Group([Member(context) for context in distinct])

    return _groups.find(found, make)


def call(context: Context, program: Program, fast_math: bool, loaded: Any, args: list[Any]) -> Any:
    """`context.call`, in pieces if the program does not fit. `loaded` was made of `program`."""
    if program.written and context.memory_limit and not context.has_own_memory:
        # It would change its arguments as it went, and so cannot be tried whole first.
        return streamer(context, 0).call_once(program, fast_math, args)
    try:
        return context.call(loaded, args)
    except MemoryError:
        if not _may_stream(context):
            raise
    return streamer(context, 1).call_once(program, fast_math, args)


def run(context: Context, program: Program, args: Sequence[Any]) -> list[Any]:
    """`context.run`, in pieces if the program does not fit."""
    try:
        return context.run(program, args)
    except MemoryError:
        if not _may_stream(context):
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
