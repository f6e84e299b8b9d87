"""Calls on arrays that are on the device, with the shapes and scalars of earlier ones.

The general way takes several times as long as a launch. So the second such call is recorded, and
later ones only take buffers and replay it.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np

from fissile.backends import cancellation
from fissile.backends.driver import DeviceArray, DeviceProgram, Replay
from fissile.diagnostics import timeline
from fissile.ir.contents import Contents
from fissile.runtime.memory import Lease, Memory

_MOST_KEYS = 32
_SCALARS = (int, float, complex, np.generic)
#: In place of a replay: such a call has been seen once, or is not to be recorded again.
_SEEN, _NEVER = False, None


class Replays:
    """Of one program. While `shut` is empty, its context takes calls."""

    def __init__(self, program: DeviceProgram, memory: Memory, shut: dict[bool, None]) -> None:
        self._program, self._memory, self._shut = program, memory, shut
        self._known: dict[Hashable, Any] = {}

    def replay(self, args: list[Any]) -> list[Any] | None:
        """None if the call must go the general way."""
        key = _key(args) if self._known else None
        replay: Replay | None = self._known.get(key)
        if not replay:
            return None
        lease = Lease(self._memory)
        try:
            buffers = lease.seize(args, replay.sizes)
            if buffers is None or self._shut:
                return None

            def keep(results: list[Any]) -> None:
                first = len(buffers) - len(replay.sizes)
                for place, number, (_, dtype, shape, strides) in replay.arrays:
                    array = DeviceArray(buffers[first + number], dtype, shape, strides)
                    results[place] = lease.result(array)

            results = replay.run(buffers, keep)
        finally:
            lease.__exit__()
        if results is None:
            self._known[key] = _NEVER
        return results

    def run(self, args: list[Any], placed: list[Any], lease: Lease) -> list[Any]:
        """The general way, for `args` that have been `placed` on the device."""
        key, known = _key(args), self._known
        if key is not None and known.get(key) is _SEEN:
            known[key] = _NEVER
            results, known[key] = self._program.record(placed, lease)
            return results
        results = self._program.run(placed, lease)
        if key is not None and key not in known:
            if len(known) >= _MOST_KEYS:
                known.pop(next(iter(known.copy()), None), None)
            known[key] = _SEEN
        return results


def _key(args: list[Any]) -> Hashable | None:
    """None for a call that is watched, or that has arrays from outside."""
    if timeline.listeners or cancellation.current() is not None:
        return None
    key: list[Any] = []
    for arg in args:
        if type(arg) is Contents:
            key.append(arg.shape)
        elif type(arg) is int:
            key.append(arg)
        elif isinstance(arg, _SCALARS):
            key.append(np.asarray(arg).tobytes())  # 0.0 equals -0.0, and NaN nothing
        else:
            return None
    return tuple(key)
