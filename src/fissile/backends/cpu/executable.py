"""A program that runs on the CPU, with the variants of it that calls have needed so far."""

import bisect
import functools
import os
import sys
import weakref
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from fissile.backends.cpu import linkage, llvm, manifests, slots, targets
from fissile.backends.cpu.loaded import LoadedPlan
from fissile.backends.host.layouts import CONTROL, Miss, NativeProgram
from fissile.diagnostics import debug, progress, timeline
from fissile.ir.array import Program
from fissile.ir.array.serialise import Serialised, serialise
from fissile.ir.errors import WRONG_VARIANT, compiling
from fissile.lower.plan import Plan, line_of
from fissile.schedule.cpu.target import Target

_shared_controls: "weakref.WeakSet[Control]" = weakref.WeakSet()


class Control:
    """Limits on calls, and the means to stop them. Any number of calls may share one."""

    def __init__(self, threads: int | None = None, memory_limit: int | None = None) -> None:
        """`memory_limit` caps the bytes that each call holds at one time, results included."""
        if threads is not None and threads < 1:
            raise ValueError(f"threads must be at least 1, not {threads}")
        fields = CONTROL.pack(
            threads=sys.maxsize if threads is None else min(threads, sys.maxsize),
            memory_limit=sys.maxsize if memory_limit is None else min(memory_limit, sys.maxsize),
        )
        self.native = np.frombuffer(fields, np.int64).copy()

    def cancel(self) -> None:
        """From any thread: calls under this control, now or later, raise `CancelledError`."""
        self._set("cancelled", 1)
        if linkage.has_started():
            linkage.runtime().cancel(self.native.ctypes.data)

    @property
    def running(self) -> int:
        """The calls that are under it now."""
        return max(0, CONTROL.peek(self.native.ctypes.data, "running"))

    def shared(self) -> Self:
        """Keeps `running` true in a child process, which lacks the parent's other threads."""
        _shared_controls.add(self)
        return self

    def _set(self, field: str, value: int) -> None:
        self.native[CONTROL.offsets[field] // self.native.itemsize] = value


def _forget_running_calls() -> None:
    for control in _shared_controls:
        control._set("running", 0)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_running_calls)


class Executable:
    """Takes a value for each of the program's inputs, and gives the list of its results."""

    def __init__(
        self, program: Program, fast_math: bool, target: Target, threads: int | None = None
    ) -> None:
        self.program, self.fast_math, self.target = program, fast_math, target
        self.control = Control(threads)
        self.native = NativeProgram(slots.signature(program), [])
        #: In the order of `native.variants`.
        self._compiled: list[Any] = []
        self._plans: dict[Any, Plan] = {}
        #: Whether the first variant is the only one, and lacks some sides: see `pruning`.
        self._is_pruned = False

    @functools.cached_property
    def _run(self) -> Any:
        return linkage.runtime().method("fs_run", self.native)

    def unload(self) -> None:
        """Frees its code. No call may be running."""
        with llvm.LOCK:
            for compiled in (self.native.variants, self._compiled, self._plans):
                compiled.clear()
            self._is_pruned = False

    @property
    def threads(self) -> int:
        """The most threads that a call uses."""
        cap = CONTROL.peek(self.control.native.ctypes.data, "threads")
        return min(cap, linkage.runtime().threads)

    def __call__(self, args: Sequence[Any], control: Control | None = None) -> list[Any]:
        limits = (control or self.control).native
        if debug.GUARDED:
            from fissile.backends.cpu.guard_pages import call_fenced

            call = functools.partial(self._call, limits)
            return call_fenced(call, self._converted(args), self.program.written)
        return self._call(limits, args)

    def _call(self, limits: Any, args: Sequence[Any]) -> list[Any]:
        if not linkage.has_started():
            with llvm.LOCK, llvm.uncollected(), linkage.runtime_under_way():
                if not self._compiled:
                    self._compile_next(self._converted(args))
        while True:
            known = len(self._compiled)
            outcome: list[Any] | int = self._run(limits, *args)
            if outcome == Miss.ARGUMENTS:
                args = self._converted(args)
                outcome = self._run(limits, *args)
            if isinstance(outcome, list):
                return outcome
            with llvm.LOCK:
                if len(self._compiled) == known:  # else another thread has added one to try
                    self._compile_next(args)

    def plan_for(self, args: Sequence[Any]) -> Plan:
        """The plan of the best variant for `args`. Nothing is compiled or run."""
        variant = self._candidate(args, ())
        return self._plans.get(variant) or self._lower(variant)

    def _compile_next(self, args: Sequence[Any]) -> None:
        if not targets.runs_here(self.target):
            raise ValueError(f"code for {self.target.name} cannot run on {targets.host().name}")
        # It is made whole before any other is added, so no call goes to another in its stead.
        known = tuple(self._compiled)
        variant = known[0] if self._is_pruned else self._candidate(args, known)
        activity = timeline.Activity("compile", self.target.name, line_of(self.program))
        span = timeline.timed(timeline.here(), activity)
        with span, progress.watched(), compiling(activity.line), llvm.uncollected():
            loaded = self._load(variant, None if known else args)
        place = bisect.bisect(self._compiled, variant.rank, key=lambda each: each.rank)
        # The pruned one stays behind the whole, since other threads may still be running it.
        place -= self._is_pruned
        self.native.variants.insert(place, loaded.native())
        self._compiled.insert(place, variant)
        self._is_pruned = loaded.manifest.is_pruned

    def _load(self, variant: Any, args: Sequence[Any] | None) -> LoadedPlan:
        """With `args`, it may lack what they cannot reach."""
        key = manifests.key_for(self._serialised, variant, self.fast_math, self.target)
        manifest = None if key is None else manifests.load(key, self._serialised)
        is_enough = manifest is not None and (args is not None or not manifest.is_pruned)
        if manifest and is_enough and (library := linkage.link_stored(manifest.code)) is not None:
            return LoadedPlan(manifest, library)
        plan = self._plans[variant] = self._plans.get(variant) or self._lower(variant)
        if args is not None:
            from fissile.backends.cpu.pruning import pruned

            plan = pruned(plan, self.program.inputs, args) or plan
        loaded = LoadedPlan.compiled(plan, self.target)
        if key is not None:
            manifests.save(key, loaded.manifest, self._serialised)
        return loaded

    @functools.cached_property
    def _serialised(self) -> Serialised:
        return serialise(self.program)

    def _candidate(self, args: Sequence[Any], compiled: Sequence[Any]) -> Any:
        from fissile.passes.simplify.variants import candidates

        for variant in candidates(self.program, args, compiled):
            return variant
        raise WRONG_VARIANT.error(())

    def _lower(self, variant: Any) -> Plan:
        from fissile.lower.cpu import lower

        return lower(self.program, variant, self.fast_math, self.target)

    def _converted(self, args: Sequence[Any]) -> list[Any]:
        """`args` as objects that the native entry takes, or an error."""
        inputs = self.program.inputs
        if len(args) != len(inputs):
            raise TypeError(f"the program takes {len(inputs)} arguments, not {len(args)}")
        converted = []
        for number, (node, arg) in enumerate(zip(inputs, args)):
            array = np.asarray(arg, node.dtype if node.rank == 0 else None)
            if (array.dtype, array.ndim) != (node.dtype, node.rank) or not array.flags.aligned:
                raise TypeError(
                    f"argument {number} must be an aligned {node.dtype} array of rank {node.rank}"
                )
            if number in self.program.written and not array.flags.writeable:
                raise ValueError(f"argument {number} is assigned to, but is read-only")
            converted.append(array)
        return converted
