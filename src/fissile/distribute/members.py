"""One device of a group."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from fissile.backends.host.os import resources
from fissile.distribute import spilling
from fissile.distribute.arrays import Planned
from fissile.ir.array import Program
from fissile.ir.contents import Contents
from fissile.runtime import devices
from fissile.runtime.contexts import Context

#: The part of a device's memory that is taken to be free, if no limit is given.
_USABLE = 0.8
#: The interpreter's own speed is 0, which ranks it last.
_SLOWEST = 1e-3


class Member:
    #: In seconds: a first guess at a unit of `analysis.cost` on one core.
    CORE_PACE = 8e-11
    #: In bytes: no piece should be larger, though the device can hold many.
    largest = float("inf")
    #: In seconds: what it costs to hand it a piece and get the answer.
    overhead = 2e-4
    #: In bytes a second: a guess at the speed of copies to it.
    bandwidth = 8e9
    #: In seconds: what its work is timed by.
    clock = staticmethod(time.perf_counter)

    def __init__(self, context: Context) -> None:
        self.context, self.name = context, context.device.name
        self.is_host = not context.has_own_memory
        self._copiers: dict[Program, Any] = {}

    @cached_property
    def limit(self) -> float:
        """The bytes that one of its calls may hold."""
        if self.context.memory_limit is not None:
            return self.context.memory_limit
        return float("inf") if self.is_host else self.context.device.memory * _USABLE

    @cached_property
    def pace(self) -> float:
        """A guess at its seconds for each unit of work."""
        context, cores = self.context, resources.threads()
        if context.device is devices.CPU:
            return self.CORE_PACE / min(context.threads or cores, cores)
        return self.CORE_PACE / cores / max(context.device._speed, _SLOWEST)

    def can_keep(self, size: float) -> bool:
        """Whether results of `size` bytes have room somewhere, if they do not fit the device."""
        return spilling.can_keep(size)

    def holds(self, array: Contents) -> bool:
        if isinstance(array, Planned):
            return array.place is self or (self.is_host and getattr(array.place, "is_host", False))
        return array.host is not None if self.is_host else self.context.holds(array) > 0

    def copier(self, program: Program) -> Any:
        if program not in self._copiers:
            self._copiers[program] = self.context.load(program)
        return self._copiers[program]

    def copied(self, program: Program, args: Sequence[Any], shape: tuple[int, ...]) -> Contents:
        """The result of one of `passes.fission.joins`, which has the given `shape`."""
        (made,) = self.context.call(self.copier(program), list(args))
        return made if isinstance(made, Contents) else Contents.of(made)
