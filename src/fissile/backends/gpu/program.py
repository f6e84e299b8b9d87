"""A program on a GPU, with the variants of it that calls have needed so far."""

import threading
from collections.abc import Sequence
from typing import Any

from fissile.backends.driver import Call, DeviceProgram, Replay
from fissile.backends.gpu.loaded import Code, LoadedPlan
from fissile.backends.gpu.queue import GpuDriver
from fissile.backends.gpu.run import WrongVariant, run_plan
from fissile.diagnostics import timeline
from fissile.ir.array import Program
from fissile.ir.errors import WRONG_VARIANT, compiling
from fissile.lower.gpu import lower
from fissile.lower.plan import Listings, Plan, line_of
from fissile.passes.simplify.variants import Variant, candidates


class GpuProgram(DeviceProgram):
    def __init__(self, driver: GpuDriver, program: Program, fast_math: bool) -> None:
        self.driver, self.program, self.fast_math = driver, program, fast_math
        #: In the order in which they are tried. It is replaced, never changed.
        self._variants: dict[Variant, LoadedPlan] = {}
        self._compiling = threading.Lock()

    def run(self, args: Sequence[Any], call: Call) -> list[Any]:
        return self._run(args, call, False)[0]

    def record(self, args: Sequence[Any], call: Call) -> tuple[list[Any], Replay | None]:
        return self._run(args, call, True)

    def _run(
        self, args: Sequence[Any], call: Call, records: bool
    ) -> tuple[list[Any], Replay | None]:
        tried: list[LoadedPlan] = []
        while True:
            known = self._variants
            for loaded in known.values():
                if loaded not in tried:
                    try:
                        return run_plan(self.driver, self.program, loaded, args, call, records)
                    except WrongVariant:
                        tried.append(loaded)
            with self._compiling:
                if self._variants is known:  # else another thread has added one to try
                    self._compile(self._candidate(args, tuple(known)))

    def _compile(self, variant: Variant) -> None:
        activity = timeline.Activity("compile", self.driver.gpu.name, line_of(self.program))
        with timeline.timed(timeline.here(), activity), compiling(activity.line):
            loaded = LoadedPlan(self._lower(variant), self.program, self.driver)
        everything = {**self._variants, variant: loaded}
        self._variants = dict(sorted(everything.items(), key=lambda each: each[0].rank))

    def _candidate(self, args: Sequence[Any], compiled: Sequence[Variant]) -> Variant:
        for variant in candidates(self.program, args, compiled):
            return variant
        raise WRONG_VARIANT.error(())

    def _lower(self, variant: Variant) -> Plan:
        return lower(self.program, variant, self.fast_math, self.driver.gpu)

    def plan_for(self, args: Sequence[Any]) -> Plan:
        variant = self._candidate(args, ())
        return self._variants[variant].plan if variant in self._variants else self._lower(variant)

    def listings(self, plan: Plan) -> Listings:
        return Code(plan, self.driver.gpu).listings(self.driver)
