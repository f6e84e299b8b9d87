"""The contexts that work in the host's memory. Each imports its back end when it first needs it."""

from __future__ import annotations

import functools
import time
import weakref
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from fissile.backends import cancellation
from fissile.backends.cpu import targets
from fissile.diagnostics import timeline
from fissile.ir.array import Program
from fissile.ir.contents import Contents, Lent
from fissile.ir.errors import Unsupported
from fissile.runtime.contexts import Context, Strategy

if TYPE_CHECKING:
    from fissile.backends.cpu.executable import Control, Executable

_ELSEWHERE = (Contents, Lent)
#: In seconds: how often closing looks at the calls that have bypassed Python.
_PATIENCE = 0.001


def on_host(args: list[Any]) -> list[Any]:
    return [arg.read() if isinstance(arg, _ELSEWHERE) else arg for arg in args]


class ReferenceContext(Context):
    """Interprets each program exactly as it was traced."""

    def _start(self) -> None:
        if self.memory_limit is not None:
            raise Unsupported("the reference interpreter has no memory limit: use another device")

    def load(self, program: Program, fast_math: bool = False) -> Program:
        return program

    def _execute(self, loaded: Program, args: list[Any]) -> list[Any]:
        from fissile.backends import reference
        from fissile.lower.plan import line_of

        call = timeline.Activity("call", "call", line_of(loaded) if timeline.listeners else None)
        with timeline.timed(timeline.here("reference"), call):
            return reference.run(loaded, on_host(args))

    def run(self, program: Program, args: Any, name: Hashable = None) -> list[Any]:
        return self.call(program, list(args))

    def strategy(self, program: Program, loaded: Any, args: list[Any]) -> Strategy:
        return Strategy(program, None, "reference", 0, 1)

    def _release(self) -> None:
        """It keeps nothing."""


class CpuContext(Context):
    def _start(self) -> None:
        self._executables: weakref.WeakSet[Executable] = weakref.WeakSet()

    @functools.cached_property
    def _control(self) -> Control:
        from fissile.backends.cpu.executable import Control

        return Control(self.threads, self.memory_limit).shared()

    def load(self, program: Program, fast_math: bool = False) -> Executable:
        from fissile.backends.cpu.executable import Executable

        executable = Executable(program, fast_math, targets.default())
        executable.control = self._control
        self._executables.add(executable)
        return executable

    def _execute(self, loaded: Executable, args: list[Any]) -> list[Any]:
        obeyed = cancellation.current()
        if obeyed is None:
            return loaded(on_host(args))
        from fissile.backends.cpu.executable import Control

        control = Control(self.threads, self.memory_limit)
        with obeyed.watched(control.cancel):
            return loaded(on_host(args), control)

    def _setting(self) -> Hashable:
        return targets.default()

    def strategy(self, program: Program, loaded: Any, args: list[Any]) -> Strategy:
        from fissile.backends.cpu.listings import listings

        plan, target = loaded.plan_for(on_host(args)), loaded.target
        machine = target.name, target.vector_bits, loaded.threads
        return Strategy(plan.program, plan, *machine, listings(plan, target))

    def _release(self) -> None:
        executables = list(self._executables)
        while executables and self._control.running:
            time.sleep(_PATIENCE)
        for executable in executables:
            executable.unload()
