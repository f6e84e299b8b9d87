"""A program on a GPU, with the variants of it that calls have needed so far."""

import bisect
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fissile.backends.cpu import manifests, targets
from fissile.backends.cpu.slots import signature
from fissile.backends.driver import Call, DeviceArray, DeviceProgram, Residency
from fissile.backends.gpu import compiled
from fissile.backends.gpu.driver import GpuDriver
from fissile.backends.gpu.loaded import LoadedPlan
from fissile.backends.gpu.native.layouts import ATTRIBUTES, DirectProgram, Home, NativePlan
from fissile.backends.gpu.run import Journal, Run
from fissile.backends.host.layouts import Form
from fissile.diagnostics import progress, timeline
from fissile.ir.array import Foreign, Fourier, Program
from fissile.ir.array.serialise import serialise
from fissile.ir.array.walk import postorder
from fissile.ir.contents import Contents
from fissile.ir.errors import WRONG_VARIANT, compiling
from fissile.lower.plan import Listings, Plan, line_of
from fissile.passes.simplify.backends import for_backend
from fissile.passes.simplify.variants import Variant, candidates


class GpuProgram(DeviceProgram):
    def __init__(self, driver: GpuDriver, program: Program, fast_math: bool) -> None:
        self.driver, self.program, self.fast_math = driver, program, fast_math
        #: In the order in which they are tried. It is replaced, never changed.
        self._variants: dict[Variant, LoadedPlan] = {}
        #: The same, for direct calls.
        self._native: list[NativePlan] = []
        #: Of the variants that this process has lowered.
        self._plans: dict[Variant, Plan] = {}
        self._compiling = threading.Lock()

    def run(self, args: Sequence[Any], call: Call) -> list[Any]:
        self.driver.require_same_process()
        given = [
            (int(arg.buffer), *arg.shape, *arg.strides)  # type: ignore[call-overload]
            if type(arg) is DeviceArray
            else np.asarray(arg, node.dtype)
            for arg, node in zip(args, self.program.inputs, strict=True)
        ]
        tried: list[LoadedPlan] = []
        journal: Journal = defaultdict(list)
        while True:
            known = self._variants
            for loaded in known.values():
                if loaded not in tried:
                    results = Run(self.driver, loaded, call, journal).results(given)
                    if results is not None:
                        return results
                    tried.append(loaded)
            with self._compiling:
                if self._variants is known:  # else another thread has added one to try
                    self._compile(self._candidate(args, tuple(known)))

    def prepare(self, args: Sequence[Any]) -> None:
        with self._compiling:
            if (variant := self._candidate(args, ())) not in self._variants:
                self._compile(variant)

    def direct(
        self, residency: Residency, wrapper: type | None, form: Form
    ) -> Callable[..., Any] | None:
        program, queue = self.program, self.driver.queue
        nodes = postorder(for_backend(program, self.driver.gpu.backend).roots)
        calls = [node for node in nodes if isinstance(node, Foreign)]
        if program.written or not all(isinstance(call.native, Fourier) for call in calls):
            return None
        home = Home(
            queue.address, queue, ATTRIBUTES, Contents, threading.Lock, np.asarray, *residency
        )
        bury = queue.runtime.method("fs_bury", home)
        table = DirectProgram(signature(program), self._native, home, bury, wrapper, int(form))
        return queue.runtime.method("fs_direct", table)

    def _compile(self, variant: Variant) -> None:
        activity = timeline.Activity("compile", self.driver.gpu.name, line_of(self.program))
        with (
            timeline.timed(timeline.here(), activity),
            progress.watched(),
            compiling(activity.line),
        ):
            loaded = LoadedPlan(self._code(variant), self.program, self.driver)
        ordered = list(self._variants.items())
        place = bisect.bisect(ordered, variant.rank, key=lambda each: each[0].rank)
        ordered.insert(place, (variant, loaded))
        self._native.insert(place, loaded.native)
        self._variants = dict(ordered)

    def _code(self, variant: Variant) -> compiled.Compiled:
        program, device = serialise(self.program), (self.driver.gpu, self.driver.toolchain)
        key = manifests.key_for(program, variant, self.fast_math, targets.host(), *device)
        if key is not None and (stored := compiled.load(key, program)) is not None:
            return stored
        from fissile.backends.gpu.code import Code

        self._plans[variant] = plan = self._lower(variant)
        made = Code(plan, self.driver.gpu).compiled(self.driver)
        if key is not None:
            compiled.save(key, made, program)
        return made

    def _candidate(self, args: Sequence[Any], known: Sequence[Variant]) -> Variant:
        for variant in candidates(self.program, args, known):
            return variant
        raise WRONG_VARIANT.error(())

    def _lower(self, variant: Variant) -> Plan:
        from fissile.lower.gpu import (
            lower,
        )  # a process that finds its plans stored needs none of it

        return lower(self.program, variant, self.fast_math, self.driver.gpu)

    def plan_for(self, args: Sequence[Any]) -> Plan:
        variant = self._candidate(args, ())
        return self._plans.get(variant) or self._lower(variant)

    def listings(self, plan: Plan) -> Listings:
        from fissile.backends.gpu.code import Code

        return Code(plan, self.driver.gpu).listings(self.driver)
